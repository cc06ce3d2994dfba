"""Reverse-mode differentiation of the ONNX nodes that the converters make."""

from graphopt.io.paddle.gradients import elementwise, layers, movement
from graphopt.io.paddle.gradients.backward import backpropagate

__all__ = ["backpropagate", "elementwise", "layers", "movement"]

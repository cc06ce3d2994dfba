"""Reverse-mode differentiation of the ONNX nodes that the converters make."""

from graphopt.paddle.gradients import elementwise, layers, movement
from graphopt.paddle.gradients.backward import backpropagate

__all__ = ["backpropagate", "elementwise", "layers", "movement"]

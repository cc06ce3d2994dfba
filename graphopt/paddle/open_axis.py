"""Works along an axis that is known only at run time, which ONNX's operators don't allow."""

from graphopt.ir.graph import Value
from graphopt.paddle.emitter import Emitter, rank


class OpenAxis:
    """Folds tensors to [before, axis, after], so that the work is along axis 1."""

    def __init__(self, b: Emitter, x: Value, axis: Value) -> None:
        self.b, self.rank, self.axis = b, rank(x), b.Mod(axis, rank(x))
        self.before = b.cut(b.Shape(x), 0, self.axis)
        self.after = b.cut(b.Shape(x), b.Add(self.axis, 1))

    def fold(self, x: Value) -> Value:
        b = self.b
        before, after = (b.ReduceProd(sizes) for sizes in (self.before, self.after))
        return b.reshape(x, before, b.Gather(b.Shape(x), self.axis), after)

    def unfold(self, y: Value, keeps_axis: bool = True) -> Value:
        b = self.b
        middle = [b.size(y, 1)] * keeps_axis
        unfolded = b.reshape(y, self.before, *middle, self.after)
        return b.assume(unfolded, y.dtype, [None] * (self.rank - 1 + keeps_axis))

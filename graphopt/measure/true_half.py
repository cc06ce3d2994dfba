"""Makes onnxruntime's CPU provider round each float16 value, as a device that has the type does.

That provider computes most float16 nodes in float32, and hands the result on to the next one as it
is. It does have an Identity for float16. One alone between other nodes is widened too, but a pair
is not, so what passes through a pair is rounded.
"""

from graphopt.io.packing import Packed, pack, unpack
from graphopt.ir import dtypes
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Model
from graphopt.ir.proto import ModelProto


def truly_rounded(model: Model) -> Packed:
    """A copy with the same names. Open it in `Mode.PLAIN`, or the runtime takes the pairs out."""
    packed = pack(model)
    copy = unpack(ModelProto.FromString(packed.message), packed.folder)
    build = Builder(copy, copy.graph)
    copy.sort()
    build.analysis.run()
    for node in list(copy.walk()):
        build.graph, build.position = node.graph, node.position
        for value in node.outputs:
            if value.name and value.dtype == dtypes.FLOAT16 and value.tensor is None:
                users, rounded = list(value.uses), build.Identity(build.Identity(value))
                for user in users:
                    user.substitute(value, rounded)
                rounded.name, value.name = value.name, rounded.name
    return pack(copy)

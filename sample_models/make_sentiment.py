"""Writes sentiment/: a Paddle program that scores a ragged batch of texts, and one run of it.

It needs paddlepaddle 2.6.
"""

from pathlib import Path

import numpy as np
import paddle
from paddle import static

FOLDER = Path(__file__).with_name("sentiment")

paddle.enable_static()
paddle.seed(0)
words = static.data("words", [-1, 1], "int64", lod_level=1)
rows = static.nn.embedding(words, [50, 8], padding_idx=0, param_attr="vocabulary")
pooled = static.nn.sequence_pool(rows, "average")
scores = static.nn.fc(paddle.flatten(pooled, 1), 2, activation="softmax")

executor = static.Executor("cpu")
executor.run(static.default_startup_program())
static.save_inference_model(str(FOLDER / "model"), [words], [scores], executor)

program, _, (fetch,) = static.load_inference_model(str(FOLDER / "model"), executor)
for operator in program.global_block().ops:
    operator.desc.remove_attr("op_callstack")  # it holds the author's paths
(FOLDER / "model.pdmodel").write_bytes(program.desc.serialize_to_string())

ids, offsets = np.int64([[4], [17], [9], [0], [31]]), np.int64([0, 2, 5])
batch = paddle.base.create_lod_tensor(ids, [np.diff(offsets).tolist()], paddle.CPUPlace())
(result,) = executor.run(program, {"words": batch}, [fetch])
np.savez(FOLDER / "inputs.npz", **{"words": ids, "words.lod0": offsets})
np.savez(FOLDER / "outputs.npz", **{fetch.name: result})

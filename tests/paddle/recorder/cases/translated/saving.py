"""Programs that come from Python's control flow, or from the earlier format."""

import json
import tarfile
from pathlib import Path

import paddle
from paddle import nn

EARLIER = Path(__file__).parents[3] / "recordings" / "core2"


def traced(make, *_feeds):
    """As paddle.jit.save writes the layer that `make` gives."""

    def save(path, feeds):
        spec = paddle.static.InputSpec
        specs = [spec(list(feed.shape), feed.dtype, feed.name) for feed in feeds]
        paddle.disable_static()
        layer = make()
        layer.eval()
        paddle.jit.save(paddle.jit.to_static(layer, specs, full_graph=True), path)
        paddle.enable_static()

    return save


def translated(start, *_feeds):
    """The first recorded program of Paddle 2 that starts so, as Paddle 3 translates it."""

    def save(path, _):
        cases = json.loads(EARLIER.with_suffix(".json").read_text())["cases"]
        key = next(key for key, text in cases.items() if text.startswith(start))
        with tarfile.open(EARLIER.with_suffix(".tar.xz")) as archive:
            old = paddle.base.core.ProgramDesc(archive.extractfile(f"{key}/model.pdmodel").read())
        paddle.base.core.serialize_pir_program(paddle.pir.translate_to_pir(old), path + ".json")

    return save


class Weighted(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)


class Branches(Weighted):
    def forward(self, x, k):
        if k > 1:
            y, z = self.linear(x), x.sum(0)
        elif k > 0:
            y, z = x * 2, x[0]
        else:
            y, z = paddle.concat([x, x]), x.max(0)
        return y + 1, z


class OneSided(Weighted):
    def forward(self, x, k):
        if k > 0 and paddle.shape(x)[0] > 1:
            x = self.linear(x)
        return x


class EarlyReturn(Weighted):
    def forward(self, x, k):
        if k > 0:
            return self.linear(x)
        x = x * 2
        if x.sum() > 0:
            return -x
        return x


class Numbers(Weighted):
    def forward(self, x, k):
        factor, flips = 1, False
        if k > 0:
            factor, flips = 3, True
        x = self.linear(x) * factor
        return -x if flips else x


class Asserts(Weighted):
    def forward(self, x, k):
        assert k < 9
        return self.linear(x) * k.astype("float32")


class Breaks(Weighted):
    def forward(self, x, k):
        for index in range(paddle.shape(x)[0]):
            if index > k:
                break
            x = paddle.tanh(self.linear(x))
        return x


class Collects(Weighted):
    def forward(self, x, k):
        rows = []
        for index in range(paddle.shape(x)[0]):
            if index != k:
                rows.append(self.linear(x[index]))
        return paddle.stack(rows)


class Assigns(Weighted):
    def forward(self, x, k):
        y = self.linear(x)
        if k > 0:
            y[0] = 1.0
        else:
            y[y < 0] = 0.5
        return y


class Stacked(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.GRU(3, 2), nn.LSTM(2, 2, time_major=True)

    def forward(self, x):
        return self.second(self.first(x)[0])[0]

"""How much faster a result ran than its original."""

from dataclasses import asdict, dataclass
from typing import Any

ENOUGH_RUNS = 6
_NOISE = 0.02  # two sessions of one file differ by as much, as their weights lie elsewhere
_NOISE_OF_FEW_RUNS = 0.1
_FELT_SLOWDOWN, _FELT_SECONDS = 0.95, 20e-6


@dataclass(frozen=True)
class Speed:
    runtime: str
    speedup: float  # `seconds_before` over `seconds_after`, which are medians on one thread
    low: float  # the range that the true speed-up is likely in
    high: float
    runs: int
    seconds_before: float
    seconds_after: float
    shapes: dict[str, list[int]]
    made_up_sizes: bool
    prompt: "Speed | None" = None  # of a decoder, whose other figures are for one token

    @property
    def within_noise(self) -> bool:
        margin = _NOISE if self.runs >= ENOUGH_RUNS else _NOISE_OF_FEW_RUNS
        return self.low <= 1 + margin and self.high >= 1 - margin

    @property
    def is_slowdown(self) -> bool:
        is_felt = self.seconds_after - self.seconds_before > _FELT_SECONDS
        return self.runs >= ENOUGH_RUNS and self.high < _FELT_SLOWDOWN and is_felt

    def to_json(self) -> dict[str, Any]:
        prompt = None if self.prompt is None else self.prompt.to_json()
        return asdict(self) | {"within_noise": self.within_noise, "prompt": prompt}

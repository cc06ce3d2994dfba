from dataclasses import asdict, dataclass


@dataclass
class Verification:
    status: str
    reason: str = ""

    def to_json(self):
        return asdict(self)

    def describe(self):
        return [f"{self.status} {self.reason}"]


class Verifier:
    def __init__(self, original, options):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def check(self, candidate):
        return Verification("unverified", "no verifier")

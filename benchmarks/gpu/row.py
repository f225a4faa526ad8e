"""One line of the results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    what: str
    value: float
    detail: str
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.least is not None and not self.value >= self.least
        return not too_low and (self.most is None or self.value <= self.most)

    def __str__(self) -> str:
        bounds = ((">=", self.least), ("<=", self.most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        verdict = ("met" if self.met else "MISSED") if target else ""
        return f"{self.what:52} {self.value:7.3f} {target:16} {verdict:7}{self.detail}"

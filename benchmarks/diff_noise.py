"""The false alarms of `commval diff`, and the losses that it finds, on simulated racks.

A judged rack of 72 GPUs gives the cases. Each figure then gets noise from a published range between
healthy hosts, all of which is taken to change from run to run. No figure was found for how much
is common, so a third of the variance is the figure's own, a third the rack's and a third the run's.
"""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from commval.api.model import Backend
from commval.diff.compare import compare
from commval.diff.figures import Case, Rack, Run, run_of
from commval.diff.model import State
from commval.judge import build_report, judge_group
from commval.loading.loader import parse_spec
from commval.units import MIB
from lab.simulated_rack import rack_evidence, rack_plan

# The range of ten normal values is this many standard deviations.
_RANGE_OF_TEN = 3.08
_TRIALS = {1: 2000, 2: 2000, 4: 2000, 30: 1000, 300: 300}
_FALSE_ALARM_TARGET, _FOUND_TARGET = 0.01, 0.99
LOSS = 0.06
# Each two in turn average 6%.
_UNEVEN = (0.055, 0.065, 0.025, 0.095, 0.035, 0.085, 0.045, 0.075)
_MUST_BE_FOUND = ("6% in every rack", "2.5% to 9.5%, by rack")


@dataclass(frozen=True)
class Noise:
    """The standard deviation of one run's figure."""

    pair: float = 0.007 / _RANGE_OF_TEN
    """The cells of an NVSwitch matrix span up to 0.7%."""
    large: float = 0.015 / _RANGE_OF_TEN
    """Ten H100 hosts span 1.5% at 16 GiB."""
    alltoall: float = 0.067 / _RANGE_OF_TEN
    """They span 6.7% in alltoall at 512 MiB. Medium sizes have no figure, and get this one."""
    latency: float = 0.3 / _RANGE_OF_TEN
    """Healthy hosts scatter by 30%."""
    heavy_tails: bool = False

    def of(self, case: Case) -> float:
        if _is_latency(case):
            return self.latency
        if _is_copy(case):
            return self.pair
        return (
            self.alltoall if "alltoall" in case.title or case.size_bytes < 512 * MIB else self.large
        )


PUBLISHED = Noise()
# Two GB200 racks on different images were 3.1%, 1.1% and 0.7% apart in three collectives.
_TWO_IMAGES = Noise(large=math.hypot(0.031, 0.011, 0.007) / math.sqrt(6))

Loss = Callable[[int, Case, str | None], float]
"""The share of speed that is lost, by a rack's number, a case, and for one GPU its node."""


def _is_latency(case: Case) -> bool:
    return case.size_bytes < 16 * MIB


def _is_copy(case: Case) -> bool:
    return case.title.startswith("mnnvl-bandwidth")


LOSSES: dict[str, Loss] = {
    "6% in every rack": lambda rack, case, node: LOSS,
    "6% in every other rack": lambda rack, case, node: LOSS * (rack % 2 == 0),
    "6% in one rack": lambda rack, case, node: LOSS * (rack == 0),
    "6% in one tray's copies": lambda rack, case, node: LOSS * (rack == 0 and node == "tray-07"),
    "2.5% to 9.5%, by rack": lambda rack, case, node: _UNEVEN[rack % len(_UNEVEN)],
    "3% in every rack": lambda rack, case, node: LOSS / 2,
    "6% in every rack, but not in copies": lambda rack, case, node: LOSS * (not _is_copy(case)),
    "6% in one rack, but not in copies": lambda rack, case, node: (
        LOSS * (rack == 0 and not _is_copy(case))
    ),
    "twice the latency in every rack": lambda rack, case, node: 0.5 * _is_latency(case),
}


@cache
def _template(profile: str) -> Run:
    plan = rack_plan(parse_spec({"profile": profile}))
    report = build_report([judge_group(plan, rack_evidence(plan))], backend=Backend.CUDA)
    return run_of(report, profile)


def simulated_run(
    random: np.random.Generator, racks: int, profile: str, noise: Noise, loss: Loss | None = None
) -> Run:
    def draw(count: int) -> list[float]:
        # Student's t with 5 degrees of freedom has a variance of 5/3.
        heavy = noise.heavy_tails
        values = random.standard_t(5, count) * 0.6**0.5 if heavy else random.standard_normal(count)
        return list((values / math.sqrt(3)).tolist())

    def rack(number: int, common: float) -> Rack:
        def figure(value: float, case: Case, own: float, node: str | None = None) -> float:
            speed = math.exp(spread[case] * (common + own))
            speed *= 1 - loss(number, case, node) if loss else 1
            return value / speed if _is_latency(case) else value * speed

        cases = zip(healthy.figures.items(), draw(len(healthy.figures)), strict=True)
        figures = {case: figure(value, case, own) for (case, value), own in cases}
        gpu_figures = {
            case: {
                gpu: figure(value, case, own, gpu.node)
                for (gpu, value), own in zip(gpus.items(), draw(len(gpus)), strict=True)
            }
            for case, gpus in healthy.gpu_figures.items()
        }
        name = f"rack-{number}"
        nodes = frozenset([name])
        return replace(healthy, name=name, nodes=nodes, figures=figures, gpu_figures=gpu_figures)

    template = _template(profile)
    healthy = template.racks[0]
    spread = {case: noise.of(case) for case in healthy.figures}
    of_run, *of_racks = draw(racks + 1)
    return Run(template.source, [rack(n, of_run + own) for n, own in enumerate(of_racks)])


def outcomes(
    racks: int, trials: int, profile: str, noise: Noise = PUBLISHED, loss: Loss | None = None
) -> list[State]:
    random = np.random.default_rng([1, racks])
    run = partial(simulated_run, random, racks, profile, noise)
    return [compare(run(), run(loss)).state for _ in range(trials)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=["quick", "standard"], default="standard")
    parser.add_argument("--half", action="store_true", help="run half of the trials")
    arguments = parser.parse_args()
    profile, met = arguments.profile, True
    noises = {
        "published noise": PUBLISHED,
        "the noise between two images": _TWO_IMAGES,
        "heavy tails": Noise(heavy_tails=True),
    }
    for racks, most in _TRIALS.items():
        trials = most // 2 if arguments.half else most
        print(f"{racks} racks, {profile}")
        for name, noise in noises.items():
            runs = trials if noise is PUBLISHED else trials // 5
            alarms = runs - outcomes(racks, runs, profile, noise).count(State.UNCHANGED)
            print(f"  healthy runs that differ, with {name}: {alarms} of {runs}", flush=True)
            met &= noise is not PUBLISHED or alarms < _FALSE_ALARM_TARGET * runs
        for name, loss in LOSSES.items():
            runs = trials // 10
            found = outcomes(racks, runs, profile, loss=loss).count(State.REGRESSED)
            print(f"  found {name}: {found} of {runs}", flush=True)
            met &= name not in _MUST_BE_FOUND or found >= _FOUND_TARGET * runs
    sys.exit(not met)


if __name__ == "__main__":
    main()

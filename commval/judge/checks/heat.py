"""The matrix products: a GPU that gets them wrong, or that heat slows down."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_high

from commval.evidence.model import CaseResult, GpuFigure
from commval.judge.advice.heat import check_cooling, is_too_hot
from commval.judge.advice.next_steps import REPORT_A_BUG, pull
from commval.judge.model.candidate import NOBODY, CandidateFinding, CaseKey, blameless, finding
from commval.judge.model.measurement import measurement
from commval.judge.model.observation import Measured, Note, Observation
from commval.judge.model.roster import subject
from commval.judge.model.run import GroupRun
from commval.judge.words import counted, figure
from commval.report.model import FindingKind

# At their power limit, healthy GPUs of one model settle on clocks several percent apart.
_SLOW_SHARE = 0.85
_FEWEST_IN_A_PATTERN = 2


def check_heat(run: GroupRun) -> Iterator[Observation]:
    yield from _wrong_products(run)
    for planned in (each for each in run.cases.values() if each.key in run.heat_keys):
        if not planned.results:
            continue
        shown = measurement(planned)
        shown.gpus = min(planned.results, key=_slowest).gpus
        yield Measured(planned.key, shown)
        if run.has_own_gpus:
            yield from _slowed(run, planned.key, planned.results)


def _slowest(result: CaseResult) -> float:
    return min((gpu.tflops or 0 for gpu in result.gpus), default=0)


def _wrong_products(run: GroupRun) -> Iterator[CandidateFinding]:
    wrong: Counter[int] = Counter()
    keys = set(run.heat_keys)
    for key, results in run.results.items():
        for result in (each for each in results if each.wrong_products):
            wrong.update(result.wrong_products)
            keys = keys or {key}
    if len(wrong) >= run.roster.size >= _FEWEST_IN_A_PATTERN or run.roster.is_widespread(wrong):
        message = (
            f"Matrix products were wrong on {run.roster.extent(wrong)}. So many GPUs do not fail "
            "at once, so this is not held against the hardware."
        )
        next_step = f"Look for a setting or library that changes cuBLAS's sums. {REPORT_A_BUG}"
        yield blameless(FindingKind.NOT_TESTED, message, next_step, *keys)
        return
    for blame, ranks in run.roster.parts(wrong):
        count = counted(sum(wrong[rank] for rank in ranks), "wrong matrix product")
        message = f"{subject(blame, ranks, run.roster)} silently computed {count} under heat."
        found = finding(FindingKind.GPU_FAULT, message, pull(blame), blame)
        yield CandidateFinding(found, set(keys), topic="wrong products")


def _slowed(run: GroupRun, key: CaseKey, rounds: list[CaseResult]) -> Iterator[Observation]:
    roster = run.roster
    overheated: dict[int, tuple[GpuFigure, float]] = {}
    warm, slow = set(), set()
    for result in rounds:
        gpus = [gpu for gpu in result.gpus if gpu.rank in roster.ranks and gpu.tflops]
        medians = {
            model: median_high(gpu.tflops or 0 for gpu in gpus if roster.model(gpu.rank) == model)
            for model in {roster.model(gpu.rank) for gpu in gpus}
        }
        for gpu in gpus:
            usual = medians[roster.model(gpu.rank)]
            is_slow = (gpu.tflops or 0) < _SLOW_SHARE * usual
            if gpu.conditions and is_too_hot(gpu.conditions):
                # The hardware halves the clocks or worse, which shows even if all GPUs suffer it.
                if is_slow or "hw-thermal" in (gpu.conditions.throttle_reasons or ()):
                    overheated[gpu.rank] = gpu, usual
                else:
                    warm.add(gpu.rank)
            elif is_slow:
                slow.add(gpu.rank)
    everywhere = roster.is_widespread(overheated)
    parts = [(NOBODY, sorted(overheated))] if everywhere else roster.parts(overheated)
    for blame, ranks in parts:
        gpu, usual = min((overheated[rank] for rank in ranks), key=lambda each: each[0].tflops or 0)
        assert gpu.conditions
        message = (
            f"Heat slowed down {roster.names(ranks)}: at {gpu.conditions.temperature_c} °C and "
            f"{gpu.conditions.sm_clock_mhz} MHz, matrix products ran at {figure(gpu.tflops or 0)} "
            f"TFLOP/s, where the group's median is {figure(usual)}."
        )
        next_step = check_cooling(["the whole rack"] if everywhere else roster.nodes_of(ranks))
        found = finding(FindingKind.GPU_FAULT, message, next_step, blame)
        yield CandidateFinding(found, {key}, topic="too hot")
    if warm := warm - overheated.keys():
        yield Note(
            f"Heat lowered the clocks of {roster.names(warm)}, with no great loss against the "
            "other GPUs. Check the cooling."
        )
    if slow := slow - overheated.keys():
        yield Note(
            f"Matrix products were over {1 - _SLOW_SHARE:.0%} slower on {roster.names(slow)} than "
            f"on the other GPUs, and not from heat. Compare power limits and clocks."
        )

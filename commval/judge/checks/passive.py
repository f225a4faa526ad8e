"""What a passive reading leaves open: GPUs that it did not see, and links that may yet come up."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from commval.catalogue.plan import Plan
from commval.evidence.model import Evidence
from commval.judge.model.fact import fact
from commval.judge.model.observation import Observation, Untested
from commval.judge.model.parts import UNNUMBERED
from commval.judge.model.run import GroupRun


def without_shifted_numbers(plan: Plan, evidence: Evidence) -> Evidence:
    """NVML numbers only the GPUs that it lists, so where one is missing no number is known."""
    listed = Counter(each.node for each in evidence.health_after)
    readings = [
        each.model_copy(update={"gpu": gpu.model_copy(update={"index": UNNUMBERED - gpu.index})})
        if (gpu := each.gpu) and gpu.index >= 0 and listed[each.node] < plan.ranks_per_node
        else each
        for each in evidence.health_after
    ]
    return evidence.model_copy(update={"health_after": readings})


def check_passive(run: GroupRun) -> Iterator[Observation]:
    if not run.plan.is_passive:
        return
    explained = {node for fault in run.all_faults for node in fault.nodes}
    shown = {node: len(run.roster.gpus_of.get(node, ())) for node in run.plan.nodes}
    short = {node: count for node, count in shown.items() if count < run.plan.ranks_per_node}
    if short:
        yield from (Untested(key, "not every GPU was read") for key in run.health_keys)
    if found := [f"{count} on {node}" for node, count in short.items() if node not in explained]:
        yield fact("gpus-unseen", run.health_keys, count=run.plan.ranks_per_node, found=found)
    alike = defaultdict(list)
    for gpu, problem in run.unsettled.items():
        alike[problem].append(gpu)
    for problem, gpus in alike.items():
        yield fact(problem, run.health_keys, run.roster.shared(gpus))

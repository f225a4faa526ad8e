"""What a passive reading leaves open: GPUs that it did not see, and links that may yet come up."""

from collections import defaultdict
from collections.abc import Iterator

from commval.judge.checks.fabric import unsettled
from commval.judge.model.fact import fact
from commval.judge.model.observation import Observation, Untested
from commval.judge.model.run import GroupRun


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
    for gpu, problem in unsettled(run).items():
        alike[problem].append(gpu)
    for problem, gpus in alike.items():
        yield fact(problem, run.health_keys, run.roster.shared(gpus))

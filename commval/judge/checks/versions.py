"""Notes a node whose VBIOS or libraries are not those of the others."""

from collections.abc import Iterator

from commval.judge.model.observation import Note, Observation
from commval.judge.model.run import GroupRun
from commval.report.versions import versions_of
from commval.versions import odd_ones_out

# The fabric check makes a finding of these.
_MUST_MATCH = ("driver", "NCCL")


def check_versions(run: GroupRun) -> Iterator[Observation]:
    by_node = {}
    for node, ranks in run.roster.by_node.items():
        versions = versions_of(run.roster.ranks[rank] for rank in ranks)
        by_node[node] = {name: each for name, each in versions.items() if name not in _MUST_MATCH}
    yield from map(Note, odd_ones_out(by_node))

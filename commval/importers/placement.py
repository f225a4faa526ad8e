"""Divides a file into groups: runs by their GPUs, and logs and dumps by their hosts."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from commval.evidence.model import Fault
from commval.hosts import short_host
from commval.importers import copies
from commval.importers.groups import Contents, Group, is_nameless
from commval.importers.input.host_labels import unfolded
from commval.importers.logs.failures import NOT_READ
from commval.importers.model import caveats
from commval.importers.model.runs import ToolRun
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST
from commval.importers.status.gpu_lists import Longest, longest, missing_gpus
from commval.judge import recognised
from commval.judge.advice.signatures import signatures

_REST = -1


class Placement:
    def __init__(self, contents: Contents, most_gpus: Longest | None = None) -> None:
        """`most_gpus`: what like hosts list, if some of them are not in `contents`."""
        self.tables = tables = _gather(contents)
        self._all_read = not any(each.cause == NOT_READ for each in contents.failures)
        self._ran_in: dict[str, list[int]] = {}
        self._spellings: dict[str, set[str]] = {}
        for place, group in enumerate(tables):
            for host in group.nodes:
                self._ran_in.setdefault(host, []).append(place)
                self._spellings.setdefault(short_host(host), set()).add(host)
        ended = [all(run.ended for run in group.runs) for group in tables]
        self._unknown = [place for place, whole in enumerate(ended) if all(ended) or not whole]
        """The tables that an unknown host speaks of: those that were cut off, or else all."""
        self.rest = Group(machines=contents.machines, xids=contents.xids)
        """The dumps and Xids, and what hosts outside every table said about their own hardware."""
        for machine in contents.machines:
            machine.host = self._name(machine.host)
            # dcgmi does not say what a GPU is, which decides how many links it should have.
            for place in self._ran_in.get(machine.host, [])[:1]:
                model = next(e.name for e in tables[place].devices if e.host == machine.host)
                for gpu in machine.gpus.values():
                    gpu.name = gpu.name or model
        for xid in contents.xids:
            xid.node = self._name(xid.node or UNNAMED_HOST)
        self.rest.bystanders = list(self._ran_in) if contents.xids else []
        hosts = [*self.rest.nodes, *(xid.node or "" for xid in contents.xids)]
        self.homes = {host: self._homes(host) for host in hosts}
        for failure in (*contents.failures, *self._missing_gpus(contents, most_gpus)):
            self._place(recognised(failure))
        (tables[0] if tables else self.rest).log = contents.log
        for group in (*tables, self.rest):
            group.pods = contents.pods
        for group in tables or [self.rest]:
            group.notes += contents.notes

    def _missing_gpus(self, contents: Contents, most: Longest | None) -> Iterator[Fault]:
        tested: Counter[str] = Counter()
        for table in self.tables:
            tested |= Counter(host for host, _ in {(e.host, e.gpu) for e in table.devices})
        lists = [
            (self._name(host), each)
            for label, each in contents.gpu_lists
            for host in unfolded(label) or [UNNAMED_HOST]
        ]
        return missing_gpus(lists, tested, most or longest(each for _, each in lists))

    def _name(self, host: str) -> str:
        """As the tables spell it. A short name stands for a full one, but two full ones differ."""
        if is_nameless(host):
            is_alone = len(self.tables) == len(self._ran_in) == 1 and self._all_read
            return next(iter(self._ran_in)) if is_alone else host
        spellings = self._spellings.get(short_host(host), set())
        fit = [name for name in spellings if short_host(host) in (name, host)]
        return fit[0] if len(fit) == 1 and host not in spellings else host

    def _homes(self, host: str) -> list[int]:
        return self._ran_in.get(host) or (self._unknown if is_nameless(host) else [])

    def _place(self, failure: Fault) -> None:
        cause = signatures().get(failure.cause or "")
        by_table: dict[int, list[str]] = {}
        # A fault of an unknown host must not be put down to each table's only one.
        unknown = (
            self._name(UNNAMED_HOST) if self.tables and cause and cause.points_at_reporter else ""
        )
        for host in list(map(self._name, failure.nodes)) or [unknown]:
            for place in self._homes(host) or [_REST]:
                by_table.setdefault(place, []).extend([host] if host else [])
        if self.tables and not (cause and cause.points_at_reporter and not cause.echo):
            # A launcher, or a pod with a name of its own, complains about the job that it ran.
            strangers = by_table.pop(_REST, [])
            by_table = by_table or dict.fromkeys(self._unknown, strangers)
        for place, nodes in by_table.items():
            group = self.rest if place == _REST else self.tables[place]
            group.failures.append(failure.model_copy(update={"nodes": nodes}))


def _gather(contents: Contents) -> list[Group]:
    by_gpus: dict[object, Group] = {}

    def group_of(run: ToolRun) -> Group:
        return by_gpus.setdefault(tuple((each.host, each.gpu) for each in run.devices), Group())

    if not contents.apart and caveats.ran_alone(contents.sweeps):
        # These runs were meant to be one, so they get one verdict.
        by_gpus["alone"] = Group(contents.sweeps, ran_alone=True)
    else:
        for sweep in contents.sweeps:
            group_of(sweep).sweeps.append(sweep)
        for sweep in chain.from_iterable(caveats.lone_hosts(contents.sweeps)):
            group_of(sweep).notes.append(caveats.EACH_HOST_ALONE)
    for run in contents.copy_runs:
        copies.name_every_gpu(run)
        group_of(run).copy_runs.append(run)
    return list(by_gpus.values())

"""Validations that want the same node take turns, first come first served.

A node holds one ComputeDomain channel. Validations are served oldest first, and one with a free
slot keeps its place on every node that it waits for, so a later one cannot starve it. One that
is at maxParallelGroups keeps no place, so a fleet-wide run does not block a repair for hours.
Those with a queue come last, as they may have to wait for days, and make way while they do.
A run that waits for somebody's job has no node meanwhile: that job may be waiting for a gate.
A passive reading takes no node, and waits for none.
"""

from collections.abc import Iterable

from commval.api.findings import Verdict
from commval_operator.model.snapshot import Meta, Validation
from commval_operator.model.stored import Result


def in_order_of_arrival(validations: Iterable[Validation]) -> list[Validation]:
    return sorted(validations, key=lambda v: (v.meta.created_at, v.meta.namespace, v.meta.name))


def in_order_of_service(arrived: Iterable[Validation]) -> list[Validation]:
    return sorted(arrived, key=lambda validation: bool(validation.spec.queue_name))


class Reservations:
    """Who has, or is next for, each node. It fills up as one pass goes down the line."""

    def __init__(self, validations: Iterable[Validation]) -> None:
        self._owners: dict[str, Meta] = {}
        self._next: dict[str, Meta] = {}
        self.closed_by: Meta | None = None
        """An earlier validation that has yet to say which nodes it wants."""
        self._failure_in_commit = False
        for validation in validations:
            for group in validation.groups.values():
                if group.run and not (group.run.waits_for_jobs or validation.spec.is_passive):
                    self.keep(group.run.nodes, validation.meta)
                if group.acting and group.result and not group.result.settled:
                    self.may_commit(group.result)

    def __contains__(self, node: object) -> bool:
        return node in self._owners

    def keep(self, nodes: Iterable[str], validation: Meta) -> None:
        for node in nodes:
            if self._owners.setdefault(node, validation).uid != validation.uid:
                self._next.setdefault(node, validation)

    def next_for(self, nodes: Iterable[str]) -> Meta | None:
        """A validation further up the line that waits for one of these nodes."""
        return next((self._next[node] for node in nodes if node in self._next), None)

    def may_commit(self, result: Result) -> bool:
        """Whether it is this result's turn. Two failures could both take a cap's last place."""
        if result.verdict is not Verdict.FAILED:
            return True
        is_free, self._failure_in_commit = not self._failure_in_commit, True
        return is_free

    def wait_for(self, nodes: Iterable[str]) -> str | None:
        """Why a group that needs these nodes must wait, if it must."""
        for node in nodes:
            if node in self._owners:
                return f"Waiting for its turn: {self._owners[node]} is ahead on node {node}"
        return None

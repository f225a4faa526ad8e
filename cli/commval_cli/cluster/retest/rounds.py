"""Which nodes a retest takes next, so that a rack needs as few validations as it can."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from commval.errors import InputError
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.retest.planning import Need, needs_of, plan_retest
from commval_operator.kube.client import Client, Json, tolerating
from commval_operator.kube.fleet import with_usage
from commval_operator.model.snapshot import Fleet
from commval_operator.policy.health.fleet import FleetHealth


class Rounds:
    """Gives one validation after another, and tries each need of a node once."""

    def __init__(self, client: Client, operator: Operator, nodes: Sequence[str]) -> None:
        self._client, self._operator, self._nodes = client, operator, nodes
        self._tried: set[tuple[str, str]] = set()
        self.refusals: dict[str, InputError] = {}
        """By node, why the latest round could plan no run for it."""

    def first(self, health: FleetHealth) -> Json:
        """Nodes that need nothing are tested anyway. Raises InputError if no run can start."""
        needs = self._needs(health) or dict.fromkeys(self._nodes, Need(""))
        if manifest := self._plan(health, needs):
            return manifest
        raise next(iter(self.refusals.values()))

    def following(self, health: FleetHealth) -> Json | None:
        """The validation after one that passed, if any is left to try."""
        needs = self._needs(health) or {n: Need("") for n in self._left_out}
        return self._plan(health, needs)

    @property
    def _left_out(self) -> list[str]:
        """Where the nodes needed nothing, those that have yet to run."""
        done = {name for name, key in self._tried if not key}
        return [name for name in self._nodes if name not in done] if done else []

    def _needs(self, health: FleetHealth) -> dict[str, Need]:
        """The first of each node's, unless a pass has left it standing."""
        first = {name: needs[0] for name in self._nodes if (needs := needs_of(health, name))}
        return {name: need for name, need in first.items() if (name, need.key) not in self._tried}

    def _plan(self, health: FleetHealth, needs: dict[str, Need]) -> Json | None:
        self.refusals, fleet = {}, Fleet(health.nodes, datetime.now(UTC))
        if needs:
            with tolerating(403):  # The operator still takes only idle peers.
                fleet = with_usage(self._client, fleet, self._operator.namespaces)

        def attempt(names: Iterable[str]) -> Json | InputError:
            batch = {name: needs[name] for name in names}
            try:
                return plan_retest(self._client, self._operator, health, fleet, batch)
            except InputError as error:
                return error

        for batch in _batches(needs, fleet):
            if isinstance(planned := attempt(batch), InputError):
                # A tray that cannot run must not stop the others.
                alone = {name: attempt([name]) if batch[1:] else planned for name in batch}
                self.refusals |= {n: why for n, why in alone.items() if isinstance(why, InputError)}
                if not (batch := [name for name in batch if name not in self.refusals]):
                    continue
                if isinstance(planned := attempt(batch), InputError):
                    batch, planned = batch[:1], alone[batch[0]]
            self._tried.update((name, needs[name].key) for name in batch)
            assert not isinstance(planned, InputError)
            return planned
        return None


def _batches(needs: dict[str, Need], fleet: Fleet) -> Iterable[list[str]]:
    """The nodes that can share a run, in the order in which they should."""

    def turn(name: str) -> tuple[bool, ...]:
        # A run waits for a busy node, and a failed node is no peer for those after it.
        need = needs[name]
        is_busy = bool(need.key) and name in (fleet.busy or ())
        return is_busy, not need.failures, all(each.blames_a_part for each in need.failures)

    batches: dict[object, list[str]] = {}
    for name in sorted(needs, key=turn):
        node, is_busy = fleet.nodes[name], turn(name)[0]
        key = is_busy, needs[name].key, node.clique, node.machine.driver
        batches.setdefault(key, []).append(name)
    return batches.values()

"""Which nodes a retest takes next, so that a rack needs as few validations as it can."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from commval.errors import InputError
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.retest.planning import A_PASS, Need, needs_of, plan_retest
from commval_operator.kube.client import Client, Json, tolerating
from commval_operator.kube.fleet import with_usage
from commval_operator.model.snapshot import Fleet
from commval_operator.policy.health.fleet import FleetHealth


class Rounds:
    """Gives one validation after another, and tries each need of a node once."""

    def __init__(
        self, client: Client, operator: Operator, nodes: Sequence[str], *, by_rack: bool = False
    ) -> None:
        self._client, self._operator, self.nodes, self._by_rack = client, operator, nodes, by_rack
        self._tried: set[tuple[str, str]] = set()
        self.refusals: dict[str, InputError] = {}
        """By node, why the latest round could plan no run for it."""
        self.busy: list[str] = []
        """The untested trays that the latest round left to their jobs."""

    def first(self, health: FleetHealth) -> Json | None:
        """Nodes that need nothing are tested anyway. None if only busy trays are left to test.

        Raises InputError if no run can start for another reason.
        """
        needs = self._needs(health) or dict.fromkeys(self.nodes, Need(""))
        if (manifest := self._plan(health, needs)) or not self.refusals:
            return manifest
        raise next(iter(self.refusals.values()))

    def following(self, health: FleetHealth) -> Json | None:
        """The validation after one that passed, if any is left to try."""
        needs = self._needs(health) or {n: Need("") for n in self._left_out}
        return self._plan(health, needs)

    @property
    def taken(self) -> set[str]:
        """The nodes for which a run was planned."""
        return {name for name, _ in self._tried}

    @property
    def _left_out(self) -> list[str]:
        """Where the nodes needed nothing, those that have yet to run."""
        done = {name for name, key in self._tried if not key}
        return [name for name in self.nodes if name not in done] if done else []

    def _needs(self, health: FleetHealth) -> dict[str, Need]:
        """The first of each node's, unless a pass has left it standing."""
        first = {name: A_PASS for name in self.nodes if self._is_untested(health, name)}
        first |= {name: needs[0] for name in self.nodes if (needs := needs_of(health, name))}
        return {name: need for name, need in first.items() if (name, need.key) not in self._tried}

    def _is_untested(self, health: FleetHealth, name: str) -> bool:
        """Whether a rack's tray has not passed since the rack failed, or since its own waiver."""
        entry = health.entry(name)
        was_waived = entry.failed_at and not entry.is_sound and entry.unreadable is None
        lacks_pass = bool(was_waived or health.is_in_doubt(name))
        return self._by_rack and lacks_pass and not health.failures_of(name)

    def _plan(self, health: FleetHealth, needs: dict[str, Need]) -> Json | None:
        self.refusals, fleet = {}, Fleet(health.nodes, datetime.now(UTC))
        if needs:
            with tolerating(403):  # The operator still takes only idle peers.
                fleet = with_usage(self._client, fleet, self._operator.namespaces)
        untested = [name for name in needs if self._is_untested(health, name)]
        self.busy = [name for name in untested if name in (fleet.busy or ())]
        needs = {name: need for name, need in needs.items() if name not in self.busy}
        idle = [name for name in untested if name in needs and fleet.busy is not None]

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
            # If this run leaves them a need, they get one of their own.
            mates = [name for name in idle if _may_join(name, batch[0], needs[batch[0]], fleet)]
            together = attempt(batch + mates) if mates else planned
            return planned if isinstance(together, InputError) else together
        return None


def _may_join(name: str, failed: str, need: Need, fleet: Fleet) -> bool:
    """Whether an untested tray can share the run for its rack's failure."""
    # Only a group of the same size meets the bound that it missed.
    any_size = all(each.is_of_rack and not each.requirement.speeds for each in need.failures)
    one, other = fleet.nodes[name], fleet.nodes[failed]
    alike = (one.clique, one.machine.driver) == (other.clique, other.machine.driver)
    return bool(need.failures) and any_size and alike and failed not in (fleet.busy or ())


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

"""What the NICs' ports say. NCCL passes over a port that is down or slow, and says nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from commval.evidence.network import Port
from commval.judge.checks.nic_faults import Symptom, on_nics
from commval.judge.model.fact import CaseKey, Figures, fact, phrase
from commval.judge.model.nics import Nics
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.model.run import GroupRun
from commval.report.model import FindingKind
from commval.words import listed

# The link was lost or retrained. The other counters also grow a little on healthy links.
_FAILING = {
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "carrier_down_count",
}
_BITS = 8


def check_ports(run: GroupRun, key: CaseKey, nics: Nics) -> Iterator[Observation]:
    down: dict[int, Symptom] = {}
    erring: dict[int, Symptom] = {}
    slight = []
    for rank in nics.names:
        for port in nics.ports_of(rank):
            suspect = nics.suspect(rank)
            gains = listed(f"{name} by {gain:,}" for name, gain in port.errors.items())
            if fault := _fault(nics, rank, port):
                down[rank] = fault
            if _FAILING & port.errors.keys():
                erring[rank] = Symptom(suspect, phrase("port-errors", gains=gains))
            elif port.errors:
                slight.append(f"{suspect} ({gains})")
    if run.has_own_gpus:
        yield from _passed_over(key, nics, down)
    yield from on_nics(nics, key, FindingKind.LINK_DOWN, down)
    yield from on_nics(nics, key, FindingKind.LINK_ERRORS, erring)
    if slight:
        yield Note(f"Error counters grew, with no loss of the link, on {listed(slight)}.")


def _fault(nics: Nics, rank: int, port: Port, *, used: bool = True) -> Symptom | None:
    suspect = nics.suspect(rank, None if used else port.name)
    instead = "" if used else phrase("passed-over")
    rate, nominal = port.rate_gbps, nics.nominal_gbps(port)
    if not port.active:
        return Symptom(suspect, phrase("port-down", instead=instead))
    if rate and 0 < rate < nominal:
        what = phrase("port-slow", rate=rate * _BITS, nominal=nominal * _BITS, instead=instead)
        return Symptom(
            suspect, what, Figures(rate, nominal, "GB/s", "the other ports of its model")
        )
    return None


def _passed_over(key: CaseKey, nics: Nics, down: dict[int, Symptom]) -> Iterator[Observation]:
    """Adds to `down` the ports that explain why a node used fewer NICs than the others."""
    by_node = nics.roster.by_node
    used = {
        node: {name for rank in ranks for name in nics.names.get(rank, ())}
        for node, ranks in by_node.items()
    }
    most = max(map(len, used.values()), default=0)
    rails: dict[str, Counter[int]] = defaultdict(Counter)
    for node in (node for node in used if len(used[node]) == most):
        for rail, rank in enumerate(by_node[node]):
            for name in nics.names.get(rank, ()):
                rails[name][rail] += 1
    short = []
    for node, ranks in by_node.items():
        idle = [port for name, port in nics.ports[node].items() if name not in used[node]]
        if len(used[node]) < most:
            owners = [(p, rails[p.name].most_common(1)[0][0]) for p in idle if p.name in rails]
            faults = {
                ranks[rail]: fault
                for port, rail in owners
                if rail < len(ranks) and (fault := _fault(nics, ranks[rail], port, used=False))
            }
            down |= faults
            short += [] if faults else [f"{node} used {len(used[node])} of {most}"]
        elif most < len(ranks):
            # No node shows which NIC is missing, and a port may be unplugged by design.
            unfit = [p for p in idle if nics.nominal_gbps(p) and _fault(nics, ranks[0], p)]
            short += [f"{node} has {port.name} down or slow" for port in unfit]
    if short:
        yield Untested(key, "some GPUs had no NIC of their own")
        yield fact("nics-missing", [key], short=short)
    elif any(most < len(ranks) for ranks in by_node.values()):
        yield Note("The nodes have fewer NICs than GPUs, so some GPUs tested the same one.")

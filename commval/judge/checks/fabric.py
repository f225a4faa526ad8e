"""What NVML says about the fabric: registration, cliques, health flags and IMEX."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from commval.api.model import HandleType
from commval.evidence.model import Aspect, GpuHealth
from commval.judge.advice.signatures import match_signature, signatures
from commval.judge.checks.faults import known_cause
from commval.judge.checks.switch_side import on_several_trays, spares_no_witness, switch_side
from commval.judge.model.fabric_state import (
    COMPLETED,
    DEGRADED,
    RECOVERING,
    UNFINISHED,
    cluster_of,
    flags_of,
    shows_fabric,
)
from commval.judge.model.fact import Fact, Role, fact, phrase
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.model.parts import Part
from commval.judge.model.run import GroupRun
from commval.words import listed, sentence

_Readings = list[tuple[Part, GpuHealth]]


def check_fabric(run: GroupRun) -> Iterator[Observation]:
    yield from _unread(run)
    yield from _lost(run)
    yield from _mixed_versions(run)
    if nodes := nodes_without_imex(run):
        seen = phrase("imex-missing", hosts=nodes)
        no_channel = known_cause(signatures()["no-imex-channel"], seen, run.health_keys)
        yield no_channel.excusing(run.everything)
    joined = {gpu for gpu, each in run.after.items() if each.fabric_state == COMPLETED}
    late = {gpu for gpu, each in run.before.items() if each.fabric_state in UNFINISHED} & joined
    if late:
        yield from started_late(run, late, "Fabric registration had not finished")
    if (starting := still_starting(run)) and not run.plan.is_passive:
        seen = phrase("none-joined", hosts=run.roster.nodes_of(starting))
        yield known_cause(signatures()["no-fabric-manager"], seen, run.health_keys)
    readings = [
        (gpu, each)
        for gpu, read in run.readings.items()
        for each in (read[1:] if gpu in late else read)
        if gpu not in starting and shows_fabric(each)
    ]
    if readings and (mistake := _set_up_mistake(run, [each for _, each in readings])):
        # Nothing that ran on such a group says anything about its hardware.
        yield mistake.excusing(run.everything)
    else:
        yield from _unhealthy(run, readings)


def still_starting(run: GroupRun) -> set[Part]:
    """The GPUs of hosts where none has registered yet, if nobody waited for them.

    One GPU that lags behind its host's others is a fault, and so is any after a live run's wait.
    """
    if run.shows(Aspect.ALL_READINGS):
        return set(run.unsettled)
    waiting = {gpu for gpu, each in run.after.items() if each.fabric_state in UNFINISHED}
    return {gpu for gpus in run.roster.gpus_of.values() if waiting.issuperset(gpus) for gpu in gpus}


def started_late(run: GroupRun, gpus: Collection[Part], state: str) -> Iterator[Observation]:
    """GPUs that were only not ready yet have no fault."""
    yield Note(f"{state} on {run.roster.names(gpus)} when the run began.")
    yield fact(
        "started-late", (), run.roster.shared(gpus), role=Role.EXCUSE, slows=True, state=state
    )


def nodes_without_imex(run: GroupRun) -> list[str]:
    if not run.needs_fabric and run.plan.handle_type is not HandleType.FABRIC:
        return []
    return run.roster.nodes_of(gpu for gpu, e in run.before.items() if e.imex_channel is False)


def _unhealthy(run: GroupRun, readings: _Readings) -> Iterator[Fact]:
    roster, keys = run.roster, run.health_keys
    own: dict[str, set[Part]] = defaultdict(set)
    flagged = ((gpu, flag) for gpu, reading in readings for flag in flags_of(reading))
    for gpu, flag in (*flagged, *_outside_the_clique(run, readings)):
        own[flag].add(gpu)

    def is_shared(flag: str) -> bool:
        gpus = own[flag] | {gpu for gpu in run.unsettled if flag in flags_of(run.after[gpu])}
        is_far_end = flag in DEGRADED and on_several_trays(run, gpus)
        return is_far_end or roster.is_widespread(gpus) or spares_no_witness(run, gpus)

    if shared := {flag: own.pop(flag) for flag in list(own) if is_shared(flag)}:
        blame = switch_side(run, {gpu: set() for gpus in shared.values() for gpu in gpus})
        role = Role.ECHO if shared.keys() <= RECOVERING else Role.CAUSE
        yield fact(
            "shared-unhealthy-fabric", keys, blame, role=role, flags=[*shared], verb="report"
        )
    failing = {gpu for flag in own.keys() - RECOVERING for gpu in own[flag]}
    recovering = set[Part]().union(*own.values()) - failing
    for gpus, role in ((failing, Role.CAUSE), (recovering, Role.ECHO)):
        for blame in roster.split(gpus):
            flags = [flag for flag in own if not own[flag].isdisjoint(blame.gpus)]
            problem = "unhealthy-fabric" if blame.parts else "shared-unhealthy-fabric"
            found = fact(problem, keys, blame, role=role, flags=flags, verb="reports")
            yield replace(found, follows_links=DEGRADED.issuperset(flags))


def _unread(run: GroupRun) -> Iterator[Observation]:
    everyone = run.roster.gpus(range(run.roster.size)) if run.health_keys else ()
    moments = [("before", run.before), ("after", run.after)]
    if run.plan.is_passive:
        everyone, moments = run.roster.gpus(run.after), moments[1:]
    for when, readings in moments:
        errors = {gpu: each.error for gpu, each in readings.items() if each.error is not None}
        if not (unread := [gpu for gpu in everyone if gpu in errors or gpu not in readings]):
            continue
        gap = "on every GPU" if run.plan.is_passive else f"{when} the workloads"
        yield from (Untested(key, f"NVML was not read {gap}") for key in run.health_keys)
        if errors:
            blame, said = run.roster.shared(errors), sentence(next(iter(errors.values())))
            yield fact(
                "nvml-failed", run.health_keys, blame, role=Role.UNREAD, unread=unread, said=said
            )
        elif run.evidence.complete and not run.interrupted:
            yield fact("nvml-unread", when=when)
        return


def _lost(run: GroupRun) -> Iterator[Fact]:
    gone = signatures()["gpu-lost"]
    errors = ((gpu, each.error) for gpu, read in run.readings.items() for each in read)
    for blame in run.roster.split(gpu for gpu, e in errors if e and match_signature(e) is gone):
        yield known_cause(gone, phrase("nvml-lost"), run.health_keys, blame)


def _mixed_versions(run: GroupRun) -> Iterator[Fact]:
    copies = {each.index for each in run.plan.workloads if each.traits.pairwise}
    for software, unaffected in (("driver", set()), ("nccl", copies)):
        nodes: dict[str, list[str]] = defaultdict(list)
        for info in run.roster.ranks.values():
            if version := info.versions.get(software):
                nodes[version].append(info.node)
        if len(nodes) > 1:
            rarest_first = sorted(nodes, key=lambda version: len(nodes[version]))[:4]
            spread = [f"{each} on {listed(nodes[each])}" for each in rarest_first]
            mixed = fact("mixed-versions", run.health_keys, software=software, spread=spread)
            yield mixed.excusing(key for key in run.everything if key[0] not in unaffected)


def _set_up_mistake(run: GroupRun, readings: list[GpuHealth]) -> Fact | None:
    if all(reading.fabric_state in UNFINISHED for reading in readings):
        return known_cause(signatures()["no-fabric-manager"], "", run.health_keys)
    clusters = {cluster_of(reading) for reading in readings} - {None}
    if not run.needs_fabric or len(clusters) == 1:
        return None
    if clusters:
        return fact("several-domains", run.health_keys, count=len(clusters))
    return None if any(map(flags_of, readings)) else fact("no-domain", run.health_keys)


def _outside_the_clique(run: GroupRun, readings: _Readings) -> Iterator[tuple[Part, str]]:
    cliques = Counter(reading.clique_id for _, reading in readings if cluster_of(reading))
    if not run.needs_fabric or not cliques:
        return
    (largest, members), *rest = cliques.most_common()
    evenly_split = bool(rest) and rest[0][1] == members
    for gpu, reading in readings:
        if evenly_split:
            yield gpu, f"the group is split into {len(cliques)} cliques"
        elif not cluster_of(reading):
            yield gpu, "it is in no clique"
        elif reading.clique_id != largest:
            yield gpu, f"it is in clique {reading.clique_id}, the others in {largest}"

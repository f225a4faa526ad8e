"""What NVML says about the fabric: registration, cliques, health flags and IMEX."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from commval.api.model import HandleType
from commval.evidence.model import Aspect, GpuHealth
from commval.judge.advice.signatures import match_signature, signatures
from commval.judge.checks.faults import known_cause
from commval.judge.checks.switch_side import on_several_trays, switch_side
from commval.judge.model.fact import Fact, Role, fact, phrase
from commval.judge.model.observation import Note, Observation, Untested
from commval.judge.model.parts import Part
from commval.judge.model.run import GroupRun
from commval.words import listed, sentence

_UNFINISHED = {1: "registration has not started", 2: "registration has not finished"}
_COMPLETED = 3
# A driver in a container loads minutes after the boot, and links train after that.
_BOOTING_SECONDS = 15 * 60
_TRUE, _FALSE = 1, 2
# (shift, the value that is bad, what it means) for the two-bit fields of the health mask.
_MASK_FLAGS = (
    (0, _TRUE, "bandwidth is degraded"),
    (2, _TRUE, "routes are being recovered"),
    (4, _TRUE, "a route is unhealthy"),
    (6, _TRUE, "an access timeout is being recovered"),
    (12, _FALSE, "no partition is assigned"),
    (14, _FALSE, "the fabric manager is not connected"),
)
# Healthy GPUs show these while the fabric works round a peer that failed.
_RECOVERING = {meaning for shift, _, meaning in _MASK_FLAGS if shift in (2, 6)}
_SUMMARIES = {2: "its summary is unhealthy", 3: "its summary is limited capacity"}
# A switch that is out, or a cable to it, causes these on every GPU that it serves.
_DEGRADED = {meaning for shift, _, meaning in _MASK_FLAGS if shift in (0, 4)} | {_SUMMARIES[3]}

_Readings = list[tuple[Part, GpuHealth]]


def check_fabric(run: GroupRun) -> Iterator[Observation]:
    yield from _unread(run)
    yield from _lost(run)
    yield from _mixed_versions(run)
    if nodes := nodes_without_imex(run):
        seen = phrase("imex-missing", hosts=nodes)
        no_channel = known_cause(signatures()["no-imex-channel"], seen, run.health_keys)
        yield no_channel.excusing(run.everything)
    joined = {gpu for gpu, each in run.after.items() if each.fabric_state == _COMPLETED}
    late = {gpu for gpu, each in run.before.items() if each.fabric_state in _UNFINISHED} & joined
    if late:
        yield from started_late(run, late, "Fabric registration had not finished")
    if (starting := still_starting(run)) and not run.plan.is_passive:
        seen = phrase("none-joined", hosts=run.roster.nodes_of(starting))
        yield known_cause(signatures()["no-fabric-manager"], seen, run.health_keys)
    readings = [
        (gpu, each)
        for gpu, read in run.readings.items()
        for each in (read[1:] if gpu in late else read)
        if gpu not in starting and (each.error is None or each.fabric_state is not None)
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
        return set(unsettled(run))
    waiting = {gpu for gpu, each in run.after.items() if each.fabric_state in _UNFINISHED}
    return {gpu for gpus in run.roster.gpus_of.values() if waiting.issuperset(gpus) for gpu in gpus}


def unsettled(run: GroupRun) -> dict[Part, str]:
    """In a passive reading, the GPUs whose links and fabric cannot be judged, each with why."""
    if not run.plan.is_passive:
        return {}
    # Without a switch, a GPU in MIG mode also takes down its peers' links to it.
    with_mig, found = {gpu.node for gpu, each in run.after.items() if each.has_mig}, {}
    for gpu, each in run.after.items():
        is_short = not all(link.active for link in each.links)
        is_new = each.uptime_seconds is not None and each.uptime_seconds < _BOOTING_SECONDS
        if each.fabric_state in _UNFINISHED or (is_new and (is_short or _problems(each))):
            found[gpu] = "still-starting"
        elif is_short and gpu.node in with_mig:
            found[gpu] = "links-under-mig"
    return found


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
    flagged = ((gpu, flag) for gpu, reading in readings for flag in _problems(reading))
    for gpu, flag in (*flagged, *_outside_the_clique(run, readings)):
        own[flag].add(gpu)
    if shared := {
        flag: own.pop(flag)
        for flag, gpus in list(own.items())
        if roster.is_widespread(gpus) or (flag in _DEGRADED and on_several_trays(run, gpus))
    }:
        blame = switch_side(run, {gpu: set() for gpus in shared.values() for gpu in gpus})
        role = Role.ECHO if shared.keys() <= _RECOVERING else Role.CAUSE
        yield fact(
            "shared-unhealthy-fabric", keys, blame, role=role, flags=[*shared], verb="report"
        )
    failing = {gpu for flag in own.keys() - _RECOVERING for gpu in own[flag]}
    recovering = set[Part]().union(*own.values()) - failing
    for gpus, role in ((failing, Role.CAUSE), (recovering, Role.ECHO)):
        for blame in roster.split(gpus):
            flags = [flag for flag in own if not own[flag].isdisjoint(blame.gpus)]
            problem = "unhealthy-fabric" if blame.parts else "shared-unhealthy-fabric"
            found = fact(problem, keys, blame, role=role, flags=flags, verb="reports")
            yield replace(found, follows_links=_DEGRADED.issuperset(flags))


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
    if all(reading.fabric_state in _UNFINISHED for reading in readings):
        return known_cause(signatures()["no-fabric-manager"], "", run.health_keys)
    clusters = {_cluster(reading) for reading in readings} - {None}
    if not run.needs_fabric or len(clusters) == 1:
        return None
    if clusters:
        return fact("several-domains", run.health_keys, count=len(clusters))
    return None if any(map(_problems, readings)) else fact("no-domain", run.health_keys)


def _cluster(reading: GpuHealth) -> str | None:
    return reading.domain if reading.fabric_state == _COMPLETED else None


def _problems(reading: GpuHealth) -> list[str]:
    if reading.fabric_state in _UNFINISHED:
        return [_UNFINISHED[reading.fabric_state]]
    if reading.fabric_state != _COMPLETED:
        return []
    mask = reading.health_mask or 0
    problems = [meaning for shift, bad, meaning in _MASK_FLAGS if mask >> shift & 3 == bad]
    if (misconfiguration := mask >> 8 & 15) >= 2:
        problems.append(f"it is misconfigured (code {misconfiguration})")
    if reading.fabric_status:
        status = reading.fabric_status_text or reading.fabric_status
        problems.append(f"registration failed with status {status}")
    if not problems and reading.health_summary in _SUMMARIES:
        problems.append(_SUMMARIES[reading.health_summary])
    return problems


def _outside_the_clique(run: GroupRun, readings: _Readings) -> Iterator[tuple[Part, str]]:
    cliques = Counter(reading.clique_id for _, reading in readings if _cluster(reading))
    if not run.needs_fabric or not cliques:
        return
    (largest, members), *rest = cliques.most_common()
    evenly_split = bool(rest) and rest[0][1] == members
    for gpu, reading in readings:
        if evenly_split:
            yield gpu, f"the group is split into {len(cliques)} cliques"
        elif not _cluster(reading):
            yield gpu, "it is in no clique"
        elif reading.clique_id != largest:
            yield gpu, f"it is in clique {reading.clique_id}, the others in {largest}"

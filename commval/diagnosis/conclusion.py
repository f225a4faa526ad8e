"""Joins the ranks that held a job up with what the judge found, to say whose fault it is."""

from collections.abc import Iterable, Sequence
from ipaddress import ip_address

from commval.api.findings import FindingKind, Suspect, Verdict
from commval.evidence.job import Job, Place
from commval.importers.groups import Contents, is_nameless
from commval.judge.advice.signatures import signatures
from commval.judge.checks.faults import known_cause
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.words import doing, ranks_in_words
from commval.judge.model.fact import SLOWNESS
from commval.judge.model.roster import same_device
from commval.judge.wording import worded
from commval.report.diagnosis import Cause, Diagnosis, RankDetail
from commval.report.model import Finding
from commval.words import sentence

_CODE_ALONE = (Reason.MISMATCH, Reason.DEADLOCK)
_STOPS_NO_JOB = (*SLOWNESS, FindingKind.TRANSPORT_FALLBACK)
_BLAMELESS = (FindingKind.CRASH, FindingKind.NOT_TESTED)
_NOTHING_YET = (
    "The logs show no timeout and no error, as when a job runs, or has not waited long enough.",
    "Ask NCCL with `echo VERBOSE STATUS | nc localhost 28028` in one of its pods, twice, and give "
    "commval diagnose both answers. Or wait for PyTorch's timeout, and give it the dumps.",
)


def conclude(
    contents: Contents, hang: Hang | None, logged: Sequence[Finding], read: Sequence[Finding]
) -> tuple[Diagnosis, list[str]]:
    """The diagnosis and the nodes to test, by the findings on the job's files and nodes."""
    job, hang = contents.job, hang or Hang()
    ranks = {rank: doing(rank, hang, job) for rank in hang.culprits}
    hosts = [_node(job.places.get(rank, Place()), contents.pods) for rank in ranks or hang.among]
    failed = (each for each in (*logged, *read) if each.kind.verdict is Verdict.FAILED)
    faults = [each for each in failed if each.kind not in _STOPS_NO_JOB]
    if any(each.reason in _CODE_ALONE for each in hang.culprits.values()):
        faults = []
    fault = next((each for each in faults if not _is_elsewhere(each, hosts)), None)
    mistake = next((each for each in logged if each.kind is FindingKind.SETUP_ERROR), None)
    cause, finding = _without_hardware(contents, logged)
    if fault:
        cause, finding = Cause.HARDWARE, fault
        ranks = ranks or dict.fromkeys(_ranks_on(fault.suspects, contents), "ran on this GPU")
        hosts = [_node(Place(each.node), contents.pods) for each in fault.suspects] or hosts
    elif mistake and cause is not Cause.JOB:
        cause, finding = Cause.SETUP, mistake
    summary, next_step = (finding.message, finding.next_step) if finding else _NOTHING_YET
    diagnosis = Diagnosis(
        cause=cause,
        ranks=sorted(ranks),
        summary=summary,
        next_step=next_step,
        details=[_detail(rank, ranks[rank], job) for rank in sorted(ranks)],
        notes=list(_notes(hang, job)),
    )
    return diagnosis, list(dict.fromkeys(filter(None, hosts)))


def _without_hardware(
    contents: Contents, logged: Sequence[Finding]
) -> tuple[Cause, Finding | None]:
    """By the most telling failure that blames no part, even if the judge put it down to one."""
    known = [(signatures()[each.cause], each) for each in contents.causes if each.cause]
    known = [(row, fault) for row, fault in known if row.kind in _BLAMELESS]
    if not known:
        return Cause.UNKNOWN, next((e for e in logged if e.kind is FindingKind.CRASH), None)
    row, fault = min(known, key=lambda each: not each[0].in_job)
    own = worded(known_cause(row, sentence(fault.message), ()))
    finding = next((each for each in logged if each.message.startswith(own.message)), own)
    is_well = row.name == Reason.NO_HANG.value
    return Cause.JOB if row.in_job else Cause.NONE if is_well else Cause.UNKNOWN, finding


def _node(place: Place, pods: Sequence[str]) -> str | None:
    """Its host, unless that is a pod or an address."""
    try:
        ip_address(place.host or "::")
    except ValueError:
        return None if place.host in pods or is_nameless(place.host or "") else place.host
    return None


def _short(host: str) -> str:
    return host.partition(".")[0]


def _is_elsewhere(fault: Finding, hosts: Sequence[str | None]) -> bool:
    """Whether it is known to be on other nodes than the ranks that held the job up."""
    nodes = [each.node for each in fault.suspects]
    nodes += fault.switch_side.nodes if fault.switch_side else []
    if not (nodes and hosts and all(hosts)) or any(map(is_nameless, nodes)):
        return False
    return set(map(_short, nodes)).isdisjoint(_short(host or "") for host in hosts)


def _ranks_on(suspects: Sequence[Suspect], contents: Contents) -> Iterable[int]:
    for suspect in suspects:
        places = contents.job.places.items()
        there = {r: e for r, e in places if _short(e.host or "") == _short(suspect.node)}
        addresses = [xid.pci_address for xid in contents.xids if xid.node == suspect.node]
        yield from (
            rank
            for rank, place in there.items()
            if (suspect.gpu is not None and place.gpu == suspect.gpu)
            or any(same_device(place.pci_address, each) for each in addresses)
        )


def _detail(rank: int, doing: str, job: Job) -> RankDetail:
    place = job.places.get(rank, Place())
    return RankDetail(
        rank=rank,
        host=place.host or place.address,
        gpu=place.gpu,
        pci_address=place.pci_address,
        local_rank=place.local_rank,
        pid=place.pid,
        doing=doing,
    )


def _notes(hang: Hang, job: Job) -> Iterable[str]:
    if hang.waiting and job.dumps and not (job.timeouts or job.endings):
        yield "No log shows a timeout. If the job was only slow when it was dumped, dump it again."
    if hang.unheard and job.dumps:
        yield f"There is no dump to read of {ranks_in_words(hang.unheard)}."

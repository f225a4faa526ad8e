"""Joins the ranks that held a job up with what the judge found, to say whose fault it is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import ip_address

from commval.api.findings import FindingKind, Suspect, Verdict
from commval.evidence.job import Job, Place
from commval.evidence.model import Fault
from commval.hosts import short_host
from commval.importers.groups import Contents, is_nameless
from commval.judge.advice.signatures import Signature, signatures
from commval.judge.checks.faults import known_cause
from commval.judge.hangs.endings import known_error
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.words import doing, ranks_in_words
from commval.judge.model.fact import SLOWNESS
from commval.judge.model.roster import same_device
from commval.judge.wording import worded
from commval.report.diagnosis import Cause, Diagnosis, RankDetail
from commval.report.model import Finding
from commval.words import sentence

OF_PODS = POD_NOT_STARTED, POD_OUT_OF_MEMORY = "pod-not-started", "pod-out-of-memory"
"""Causes that a pod's status gives."""
_VAGUE = (Reason.KILLED, Reason.GPU_STOPPED, Reason.LATE, Reason.SILENT)
"""Reasons that the job and its own node's hardware may both give."""
_ANSWERS = {each.value for each in Reason} - {Reason.ALL_ARRIVED.value, Reason.UNCLEAR.value}
_NOTHING_YET = (
    "The logs show no timeout and no error, as when a job runs, or has not waited long enough.",
    "Ask NCCL with `echo VERBOSE STATUS | nc localhost 28028` in one of its pods, twice, and give "
    "commval diagnose both answers. Or wait for PyTorch's timeout, and give it the dumps.",
)


class Conclusion:
    """From the findings on a job's files, and those that readings and tests made on its nodes."""

    def __init__(
        self, contents: Contents, hang: Hang, logged: Sequence[Finding], read: Sequence[Finding]
    ) -> None:
        self._contents, self._job, self._hang = contents, contents.job, hang
        self._logged, self._read = logged, read
        self._known = [(signatures()[e.cause], e) for e in contents.causes if e.cause]
        # The first that applies.
        self.cause, self._finding = next(self._causes())

    def _causes(self) -> Iterator[tuple[Cause, Finding | None]]:
        for found in (*self._logged, *self._read):
            if _can_stop_a_job(found) and self._explains(found):
                yield Cause.HARDWARE, found
        yield from ((Cause.JOB, self._worded(*each)) for each in self._known if each[0].in_job)
        yield from ((Cause.SETUP, self._worded(*each)) for each in self._mistakes())
        for row, fault in sorted(self._known, key=lambda each: each[0].name not in _ANSWERS):
            if row.kind in (FindingKind.CRASH, FindingKind.NOT_TESTED):
                is_well = row.name == Reason.NO_HANG.value
                yield Cause.NONE if is_well else Cause.UNKNOWN, self._worded(row, fault)
        yield from ((Cause.UNKNOWN, e) for e in self._logged if e.kind is FindingKind.CRASH)
        yield Cause.UNKNOWN, None

    def _explains(self, fault: Finding) -> bool:
        """Whether this fault of the hardware may be why the job stopped."""
        job, ranks = self._job, defaultdict(list)
        for rank, culprit in self._hang.culprits.items():
            ranks[culprit.reason].append(rank)
        if not ranks:
            differ = any(row.name == Reason.MISMATCH.value for row, _ in self._known)
            return not differ and self._is_near(fault, self._hang.among or job.ranks) is not False
        # A failed GPU gives its peers errors of CUDA too.
        in_doubt = job.ranks if Reason.DIED in ranks else [r for e in _VAGUE for r in ranks[e]]
        if in_doubt and self._is_near(fault, in_doubt) is not False:
            return True
        # Any exception may follow a fatal error that one of the job's nodes logged.
        raised = [rank for rank in ranks[Reason.RAISED] if not known_error(job.endings[rank])]
        return bool(raised and fault in self._logged and self._is_near(fault, job.ranks))

    def _is_near(self, fault: Finding, ranks: Sequence[int]) -> bool | None:
        """Whether it is on a node of these ranks. None if that is not known."""
        nodes = _short(each.node for each in fault.suspects)
        nodes |= _short(fault.switch_side.nodes if fault.switch_side else ())
        hosts = [self._job.places.get(rank, Place()).host for rank in ranks]
        if nodes & _short(hosts):
            return True
        # A pod, a container or an address is no name to tell a node's from.
        shapes = set(map(_shape, _short(place.host for place in self._job.places.values())))
        is_comparable = fault in self._read or set(map(_shape, nodes)) <= shapes
        is_whole = self._job.size or ranks != self._job.ranks
        return False if nodes and hosts and all(hosts) and is_comparable and is_whole else None

    def _mistakes(self) -> Iterator[tuple[Signature, Fault]]:
        """The set-up errors that ended it. A job that ran on and then waited got over the rest."""
        job, culprits = self._job, self._hang.culprits
        raised = [known_error(job.endings[rank]) for rank in culprits.keys() & job.endings]
        gone = [r for r, e in culprits.items() if e.reason in (Reason.SILENT, Reason.KILLED)]
        hosts = _short(job.places[rank].host for rank in gone if rank in job.places)
        ran_on = job.timeouts or job.dumps or job.reports or culprits
        for row, fault in self._known:
            ended_it = row in raised or hosts & _short(fault.nodes) or row.name in OF_PODS
            if row.kind is FindingKind.SETUP_ERROR and (ended_it or not ran_on):
                yield row, fault

    def _worded(self, row: Signature, fault: Fault) -> Finding:
        """The judge's finding on it, or its own words if the judge put it down to another fault."""
        own = worded(known_cause(row, sentence(fault.message), ()))
        return next((each for each in self._logged if each.message.startswith(own.message)), own)

    def _node_of(self, rank: int) -> str | None:
        return self._as_node(self._job.places.get(rank, Place()).host)

    def _as_node(self, host: str | None) -> str | None:
        """The host, unless it is a pod, an address or a placeholder."""
        try:
            ip_address(host or "::")
        except ValueError:
            return None if host in self._contents.pods or is_nameless(host or "") else host
        return None

    @property
    def _suspects(self) -> list[Suspect]:
        return self._finding.suspects if self._finding and self.cause is Cause.HARDWARE else []

    @property
    def nodes_to_test(self) -> list[str] | None:
        """As far as their names are known. None where a test would show nothing."""
        if self.cause not in (Cause.HARDWARE, Cause.UNKNOWN):
            return None
        nodes = [self._as_node(each.node) for each in self._suspects]
        nodes = nodes or [self._node_of(rank) for rank in self._hang.culprits or self._hang.among]
        return list(dict.fromkeys(filter(None, nodes)))

    @property
    def diagnosis(self) -> Diagnosis:
        job, hang, finding = self._job, self._hang, self._finding
        ranks = {rank: doing(rank, hang, job) for rank in hang.culprits}
        ranks = ranks or dict.fromkeys(sorted(self._ranks_on_suspects()), "ran on this GPU")
        summary, next_step = (finding.message, finding.next_step) if finding else _NOTHING_YET
        return Diagnosis(
            cause=self.cause,
            ranks=list(ranks),
            summary=summary,
            next_step=next_step,
            details=[_detail(rank, said, job) for rank, said in ranks.items()],
            notes=list(_notes(hang, job)),
        )

    def _ranks_on_suspects(self) -> Iterator[int]:
        for suspect in self._suspects:
            addresses = [e.pci_address for e in self._contents.xids if e.node == suspect.node]
            for rank, place in self._job.places.items():
                is_the_gpu = suspect.gpu is not None and place.gpu == suspect.gpu
                is_the_gpu |= any(same_device(place.pci_address, each) for each in addresses)
                if is_the_gpu and _short([place.host]) == _short([suspect.node]):
                    yield rank


def _can_stop_a_job(fault: Finding) -> bool:
    only_slows = fault.kind in (*SLOWNESS, FindingKind.TRANSPORT_FALLBACK)
    return fault.kind.verdict is Verdict.FAILED and not (only_slows or fault.remedy == "facilities")


def _short(hosts: Iterable[str | None]) -> set[str]:
    return set(map(short_host, filter(None, hosts)))


def _shape(host: str) -> str:
    return re.sub(r"\d+", "", host)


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


def _notes(hang: Hang, job: Job) -> Iterator[str]:
    if hang.waiting and job.dumps and not (job.timeouts or job.endings):
        yield "No log shows a timeout. If the job was only slow when it was dumped, dump it again."
    if hang.unheard and job.dumps:
        yield f"There is no dump to read of {ranks_in_words(hang.unheard)}."

"""What a file says about one set of GPUs. Most files make one such group."""

from dataclasses import dataclass, field

from commval.evidence.job import Job
from commval.evidence.model import Fault, FaultKind, LoggedXid
from commval.evidence.nccl_log import NcclLog
from commval.importers.input.host_labels import is_placeholder
from commval.importers.model.runs import CopyRun, Device, Sweep, ToolRun
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST
from commval.importers.status.gpu_lists import GpuLists
from commval.importers.status.machines import Machine
from commval.judge.advice.signatures import signatures


@dataclass
class Group:
    sweeps: list[Sweep] = field(default_factory=list)
    copy_runs: list[CopyRun] = field(default_factory=list)
    log: NcclLog | None = None
    """NCCL's log, where the file has no table that it belongs to."""
    failures: list[Fault] = field(default_factory=list)
    xids: list[LoggedXid] = field(default_factory=list)
    machines: list[Machine] = field(default_factory=list)
    """Status dumps. Like Xids, they are placed in a group without tables."""
    bystanders: list[str] = field(default_factory=list)
    """Hosts whose Xids the file would show as well, if they had any."""
    pods: list[str] = field(default_factory=list)
    """The hosts that the file shows to be pods."""
    notes: list[str] = field(default_factory=list)
    ran_alone: bool = False

    @property
    def runs(self) -> list[ToolRun]:
        return [*self.sweeps, *self.copy_runs]

    @property
    def devices(self) -> list[Device]:
        return self.runs[0].devices if self.runs and not self.ran_alone else []

    @property
    def nodes(self) -> list[str]:
        """The hosts of its dumps or of its GPUs."""
        return list(dict.fromkeys(each.host for each in self.machines or self.devices))

    @property
    def causes(self) -> list[Fault]:
        """The failures that may say why a run ended or avoided NVLink."""
        mute = {name for name, row in signatures().items() if row.explains_nothing}
        return [e for e in self.failures if e.kind is not FaultKind.GAP and e.cause not in mute]

    @property
    def logged_hosts(self) -> list[str]:
        failed = [host for failure in self.failures for host in failure.nodes]
        return failed + [xid.node for xid in self.xids if xid.node]


@dataclass
class Contents(Group):
    """A whole file, before it is divided into groups."""

    gpu_lists: list[tuple[str, GpuLists]] = field(default_factory=list)
    """Each with the label of its host."""
    job: Job = field(default_factory=Job)
    has_status: bool = False
    """Whether it holds a status dump or a log that we know, even one that shows nothing."""
    has_report: bool = False
    """Whether some of that is a status tool's."""
    apart: bool = False
    """Whether labels show that several hosts each ran a table of their own, as under pdsh."""

    def hosts(self) -> set[str]:
        """Every host that it names."""
        in_tables = (device.host for run in self.runs for device in run.devices)
        of_ranks = filter(None, (place.host for place in self.job.places.values()))
        return {*in_tables, *self.nodes, *self.logged_hosts, *of_ranks}


def is_nameless(host: str) -> bool:
    return host in ("", UNNAMED_HOST) or is_placeholder(host)

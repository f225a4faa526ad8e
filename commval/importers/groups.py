"""Gathers a file's runs by the GPUs that they ran on. Most files make one group."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from commval.evidence.model import Fault, GpuInfo, LoggedXid, RankInfo
from commval.evidence.nccl_log import NcclLog
from commval.importers import copies
from commval.importers.model import caveats, hosts
from commval.importers.model.runs import CopyRun, Device, Sweep, ToolRun
from commval.importers.nccl_tests import sweeps
from commval.importers.reader import Contents
from commval.importers.status import evidence as status
from commval.importers.status.machines import Machine
from commval.report.model import Finding


@dataclass
class Group:
    sweeps: list[Sweep] = field(default_factory=list)
    copy_runs: list[CopyRun] = field(default_factory=list)
    bare_log: NcclLog | None = None
    failures: list[Fault] = field(default_factory=list)
    xids: list[LoggedXid] = field(default_factory=list)
    machines: list[Machine] = field(default_factory=list)
    """Status dumps. A group with tables has none, and gets their findings instead."""
    found: list[Finding] = field(default_factory=list)
    handicaps: list[Fault] = field(default_factory=list)
    """Set-up mistakes that hold for every run, and so excuse its slowness."""
    remarks: list[str] = field(default_factory=list)
    ran_alone: bool = False
    by_rank_only: bool = False
    """Whether the hosts' names are placeholders."""

    @property
    def runs(self) -> list[ToolRun]:
        return [*self.sweeps, *self.copy_runs]

    @property
    def devices(self) -> list[Device]:
        if self.machines:
            return status.devices(self.machines)
        return self.runs[0].devices if self.runs and not self.ran_alone else []

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(device.host for device in self.devices))

    def ranks(self) -> list[RankInfo]:
        versions = {name: value for run in self.runs for name, value in run.versions.items()}
        settings = {name: value for sweep in self.sweeps for name, value in sweep.settings.items()}
        on_host: Counter[str] = Counter()
        ranks = []
        for device in self.devices:
            gpu = GpuInfo(index=device.gpu, name=device.name, pci_address=device.pci_address)
            ranks.append(
                RankInfo(
                    rank=device.rank,
                    node=device.host,
                    local_rank=on_host[device.host],
                    gpu=gpu,
                    versions=dict(sorted(versions.items())),
                    nccl_settings=settings,
                )
            )
            on_host[device.host] += 1
        return ranks

    def notes(self) -> Iterator[str]:
        yield from self.remarks
        yield from status.notes(self.machines)
        for log in filter(None, [self.bare_log, *(sweep.log for sweep in self.sweeps)]):
            if log.mnnvl is not None:
                clique = f", a clique of {log.clique_size}" if log.mnnvl and log.clique_size else ""
                yield f"NCCL's log shows MNNVL {int(log.mnnvl)}{clique}."
            if log.warnings and not self.failures:
                yield f"NCCL warned: {log.warnings[0]}"
        if self.by_rank_only:
            yield (
                "The output does not say where each rank ran, so GPUs go by rank and their "
                "numbers mean nothing. The tool's whole text output names them."
            )
        if caveats.share_a_gpu(self.devices):
            yield "Ranks shared a GPU, so this says little about NVLink."
        for sweep in self.sweeps:
            yield from sweeps.notes(sweep)
        if any(run.names_shared for run in self.runs):
            yield hosts.NOTE
        for run in self.copy_runs:
            yield from copies.notes(run)


def gather(contents: Contents) -> list[Group]:
    by_gpus: dict[object, Group] = {}

    def group_of(run: ToolRun) -> Group:
        return by_gpus.setdefault(tuple((each.host, each.gpu) for each in run.devices), Group())

    if not contents.apart and caveats.ran_alone(contents.sweeps):
        # These runs were meant to be one, so they get one verdict.
        by_gpus["alone"] = Group(contents.sweeps, ran_alone=True)
    else:
        for sweep in contents.sweeps:
            group_of(sweep).sweeps.append(sweep)
    for run in contents.copy_runs:
        by_rank_only = copies.name_every_gpu(run)
        group_of(run).copy_runs.append(run)
        group_of(run).by_rank_only |= by_rank_only
    return list(by_gpus.values())

"""Hands each host's lines to that host's readers, so that interleaved output stays apart."""

import re
from dataclasses import replace

from commval.importers.host_labels import unfolded
from commval.importers.logs.failures import Failures
from commval.importers.status.dcgmi import Dcgmi
from commval.importers.status.imex import ImexCtl
from commval.importers.status.machines import Machine, Machines, check_gpus
from commval.importers.status.smi_nvlink import SmiNvlink
from commval.importers.status.smi_query import SmiQuery

_OPENING = re.compile(
    r"=+NVSMI LOG|GPU \d{1,3}: .{1,80}\(UUID|GPU [0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d\s*$|Fabric\s*$"
    r"|Product Name +:|gpuId \d|Node #\d|Domain State: "
    r"|\| +(?:Diagnostic +\||Health Monitor Report|Overall Health|NVLINK Error Counts)"
)
_LONGEST_LINE = 1000


class _Host:
    def __init__(self, machines: Machines, failures: Failures, host: str) -> None:
        self._nvlink = SmiNvlink(machines, host)
        self._query = SmiQuery(machines, failures, host)
        self._dcgmi = Dcgmi(machines, failures, host)
        self._imex = ImexCtl(failures)

    def feed(self, raw: str) -> bool:
        line = " ".join(raw.split())
        return (
            self._nvlink.feed(line)
            or self._dcgmi.feed(line, raw)
            or self._imex.feed(line)
            or self._query.feed(line)
        )

    def finish(self) -> None:
        self._query.finish()
        self._dcgmi.finish()
        self._imex.finish()


class StatusReader:
    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self._machines = Machines()
        self._hosts: dict[str, _Host] = {}

    @property
    def recognised(self) -> bool:
        return bool(self._hosts)

    def feed(self, line: str, host: str) -> bool:
        """Returns whether the line was surely a status tool's."""
        readers = self._hosts.get(host)
        if readers is None:
            if not _OPENING.match(line):
                return False
            readers = self._hosts[host] = _Host(self._machines, self._failures, host)
            check_gpus(len(self._hosts))
        return "NCCL " not in line and readers.feed(line[:_LONGEST_LINE])

    def finish(self) -> list[Machine]:
        for readers in self._hosts.values():
            readers.finish()
        machines: list[Machine] = []
        count = 0
        for machine in self._machines.all:
            if any(gpu.has_readings for gpu in machine.gpus.values()):
                hosts = unfolded(machine.host)
                check_gpus(count := count + len(hosts) * len(machine.gpus))
                machines += [replace(machine, host=host) for host in hosts]
        return machines

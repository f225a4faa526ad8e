"""NCCL's RAS reports, as text and as JSON."""

import re
from collections import defaultdict
from typing import Any

from commval import limits
from commval.evidence.job import Communicator, Job, Process, RasReport
from commval.importers.input import fields
from commval.importers.input.json_stream import CUT_OFF, elements, members
from commval.importers.parser import Parser
from commval.words import sentence

_MOST_REPORTS = 64
_IN_PROGRESS = 7
"""Of NCCL's results, no error."""
_N = r"(\d{1,18})"
_SECTION = re.compile(r"(?:#(\d{1,6})-\d+ \(([0-9a-f]{1,16})\) )?(MISMATCH|INCOMPLETE|DEAD|ERROR)")
_TOTALS = re.compile(rf"\d+(?: \d+ \d+)? \d+ {_N}")
_GROUP = re.compile(rf"{_N} \d+ \d+ [\d-]+ {_N} \d+ [A-Z,]+ [A-Z,]+")
_TROUBLE = re.compile(
    r"Missing communicator data|(?:Initialization|Asynchronous) errors? on|No communicator data"
    r"|Communicator ranks have different status|\d+ job process.{0,8} considered dead"
)
_CUT = "The RAS report is cut off."
_OPERATION = re.compile(r"Communicator ranks have different (?:(\w{1,32}) operation counts|status)")
_LAUNCHED = rf"(?:launched up to operation {_N}|not launched any operations)"
_MANY = re.compile(rf"{_N} ranks have {_LAUNCHED}")
_ONE = re.compile(
    rf"Rank {_N}(?: has ({_LAUNCHED})| has status \w+| reported .{{1,80}})? -- "
    rf"(?:GPU (\d{{1,3}})(?: \(NVML (\d{{1,3}})\))? managed by process {_N} on node (\S{{1,64}}))?"
)
_PROCESS = re.compile(
    rf"Process {_N} on node (\S{{1,64}}) managing GPUs? (\d{{1,3}})\S*(?: \(NVML (\d{{1,3}}))?"
)


class RasText(Parser):
    opening = (
        r"Job summary\s*$|Group +Comms +Nodes"
        r"|#\d+-\d+ \([0-9a-f]{16}\) (?:MISMATCH|INCOMPLETE|ERROR)"
    )

    def start(self) -> None:
        self._report: RasReport | None = None
        self._sizes: dict[int, int] = {}
        self._section = self._operation = ""
        self._communicator = Communicator()
        self._count: int | None = None

    def feed(self, line: str) -> bool:
        line = fields.squeezed(line)
        if line == "Job summary" or self._report is None:
            self.start()
            self._report = RasReport(trouble=_CUT)
            _add(self, self._report)
        report = self._report
        if report.trouble in ("", _CUT) and _TROUBLE.match(line):
            report.trouble = f"RAS says: {sentence(line)}"
        elif report.trouble == _CUT and (line == "Warnings" or line.endswith(") MISMATCH")):
            report.trouble = ""
        if found := _SECTION.fullmatch(line):
            self._section, self._operation, self._count = found[3], "", None
            if found[2]:
                new = Communicator(self._sizes.get(int(found[1]), 0))
                self._communicator = report.communicators.setdefault(int(found[2], 16), new)
        elif not report.gpus and (found := _TOTALS.fullmatch(line)):
            report.gpus = int(found[1])
        elif found := _GROUP.fullmatch(line):
            self._sizes[int(found[1])] = int(found[2])
        elif found := _OPERATION.fullmatch(line):
            self._operation, self._count = found[1] or "", None
        elif self._operation and (found := _MANY.fullmatch(line)):
            self._count = int(found[2] or 0)
            self._communicator.others_launched.setdefault(self._operation, []).append(self._count)
        elif found := _ONE.match(line):
            self._read_rank(report, found)
        elif self._section in ("INCOMPLETE", "DEAD") and (found := _PROCESS.match(line)):
            report.unresponsive.add(Process(found[2], int(found[1]), int(found[4] or found[3])))
        # The job's log may be around it, and holds no status.
        return False

    def _read_rank(self, report: RasReport, found: re.Match[str]) -> None:
        number, has_count, count, gpu, nvml_gpu, pid, address = found.groups()
        rank, communicator = int(number), self._communicator
        if rank >= limits.JOB_RANKS:
            return
        if address:
            process = communicator.processes[rank] = Process(
                address, int(pid), int(nvml_gpu or gpu)
            )
            if self._section == "INCOMPLETE":
                report.unresponsive.add(process)
        if not self._operation:
            return
        launched = int(count or 0) if has_count else self._count
        if launched is not None:
            communicator.launched.setdefault(self._operation, {})[rank] = launched
            others = communicator.others_launched.get(self._operation, [])
            others[:] = [each for each in others if each != launched]


class RasJson(Parser):
    whole_job = True
    json_keys = frozenset({"communicators"})
    json_items = frozenset({"/communicators/*"})

    def start(self) -> None:
        self._report = RasReport(names_all=True)

    def read_item(self, path: str, item: Any) -> None:
        if not isinstance(item, dict) or not re.fullmatch(r"0x[0-9a-f]+", str(item.get("hash"))):
            return
        new = Communicator(fields.whole(item.get("size")) or 0)
        communicator = self._report.communicators.setdefault(int(item["hash"], 16), new)
        for each in (*elements(item.get("ranks")), *elements(item.get("missing_ranks"))):
            if isinstance(each, dict):
                self._read_rank(communicator, each)

    def _read_rank(self, communicator: Communicator, item: dict[str, Any]) -> None:
        rank, pid, gpu = (fields.whole(item.get(key)) for key in ("rank", "pid", "nvml_dev"))
        if rank is None or pid is None or rank >= limits.JOB_RANKS:
            return
        process = communicator.processes[rank] = Process(str(item.get("host"))[:64], pid, gpu)
        status = members(item).get("status", {})
        if status.get("unresponsive") or status.get("considered_dead"):
            self._report.unresponsive.add(process)
        if status.get("async_error") not in (None, 0, _IN_PROGRESS) or status.get("abort_flag"):
            said = f"RAS says that process {pid} on {process.address} had an error, or aborted."
            self._report.trouble = self._report.trouble or said
        for operation, count in members(item).get("collective_counts", {}).items():
            communicator.launched.setdefault(operation, {})[rank] = fields.whole(count) or 0

    def read_json(self, document: dict[str, Any]) -> bool:
        report = self._report
        self.start()
        everyone = (e for each in report.communicators.values() for e in each.processes.values())
        report.gpus = len(set(everyone))
        report.trouble = report.trouble or (_CUT if CUT_OFF in document else "")
        if report.gpus:
            _add(self, report)
        return bool(report.gpus)


def _add(parser: Parser, report: RasReport) -> None:
    report.source = parser.source
    reports = parser.found.job_log.job.reports
    reports[:] = [*reports[1 - _MOST_REPORTS :], report]
    parser.found.job_log.lines += 1


def place_processes(job: Job) -> None:
    """Finds the global rank of each process, by the communicator of all GPUs or by a log's PIDs."""
    ranks = job.ranks_of
    for report in job.reports:
        job.size = max(job.size, report.gpus)
        whole = (each for each in report.communicators.values() if each.size >= job.size)
        for communicator in whole:
            for rank, process in communicator.processes.items():
                ranks.setdefault(process, rank)
    by_pid = defaultdict(list)
    for rank, place in job.places.items():
        by_pid[place.pid].append(rank)
    seen = {p for e in job.reports for c in e.communicators.values() for p in c.processes.values()}
    ranks |= {e: by_pid[e.pid][0] for e in seen - ranks.keys() if len(by_pid[e.pid]) == 1}
    for process, rank in ranks.items():
        place = job.place(rank)
        place.address, place.pid, place.gpu = process

"""What every importer is, and where it puts what it reads. reader.py lists them."""

from collections import defaultdict
from typing import Any, TypeVar, cast

from commval.errors import InputError
from commval.evidence.nccl_log import NcclLog
from commval.importers.input.host_labels import Source
from commval.importers.jobs.pytorch_log import JobLog
from commval.importers.logs.failures import Failures
from commval.importers.model.runs import Runs
from commval.importers.status.gpu_lists import GpuLists
from commval.importers.status.machines import Machines

_MOST_PARSERS = 20_000
AnyParser = TypeVar("AnyParser", bound="Parser")


class Parser:
    """Reads one tool's output, as text or JSON. Each source of lines gets its own instance."""

    opening = ""
    """A pattern for the lines with which its text may begin. It is fed from such a line on."""
    programs = ""
    """A pattern for its commands that report on the host of the shell's prompt."""
    whole_job = False
    """Whether one host prints for a whole job. It is then also fed the other hosts' lines."""
    untangles_tasks = False
    """Whether the tasks and pods of a job share one instance, which notices if they ran apart."""
    json_keys = frozenset[str]()
    """The top-level keys that `read_json` needs."""
    json_items = frozenset[str]()
    """Paths under those keys, such as `/results/*`, of values that are too many to keep."""

    def __init__(self, found: "Found", source: Source) -> None:
        self.found, self.source = found, source
        self.start()

    def start(self) -> None:
        """Sets up its state."""

    def feed(self, line: str) -> bool:
        """Reads a line without its prefixes. True if it is this tool's, which ends its way."""
        return False

    def feed_quoted(self, text: str) -> None:
        """Reads what is no line of its own, such as a JSON string. It may hold secrets."""

    def read_item(self, path: str, item: Any) -> None:
        """Reads a value at one of its `json_items`, which is then left out of the document."""

    def read_json(self, document: dict[str, Any]) -> bool:
        """Reads a document, which may be damaged or cut off. True if it is this tool's."""
        return False

    def finish(self) -> None:
        """Called at the end of the file."""


class Found:
    """What the parsers have found in a file so far."""

    def __init__(self) -> None:
        self.runs = Runs()
        self.failures = Failures()
        self.job_log = JobLog()
        self.machines = Machines()
        self.gpu_lists: dict[Source, GpuLists] = defaultdict(GpuLists)
        self.log: NcclLog | None = None
        self.has_report = False
        """Whether some of the file is a status tool's."""
        self.parsers: dict[tuple[type[Parser], Source], Parser] = {}

    def parser(self, kind: type[AnyParser], source: Source) -> AnyParser:
        if (kind, source) not in self.parsers:
            if len(self.parsers) >= _MOST_PARSERS:
                raise InputError("the file holds the output of too many hosts; split it")
            self.parsers[kind, source] = kind(self, source)
        return cast(AnyParser, self.parsers[kind, source])

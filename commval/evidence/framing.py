"""How evidence travels through a launcher's log, and a plan through its environment.

A log is a hostile channel: other output comes between lines, tools add prefixes, and rotation
cuts it. So each part of the evidence is compressed and split into numbered, checksummed lines,
which are found wherever they stand. What is lost becomes a set-up fault, never a pass.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from commval import limits
from commval.catalogue.plan import EVIDENCE_VERSION, Plan
from commval.errors import InputError
from commval.evidence.model import Evidence, Fault, FaultKind
from commval.evidence.progress import PROGRESS_PREFIX
from commval.units import KIB, format_size

MARKER = "@@commval"
PLAN_VARIABLE = "COMMVAL_PLAN"
NODE_VARIABLE = "COMMVAL_NODE_NAME"
ENV_NAMES_VARIABLE = "COMMVAL_ENV_NAMES"

# A line stays under PIPE_BUF, so that no other writer can get into the middle of it.
_CHUNK_CHARACTERS = 3968
# Linux refuses to start a process with a variable over 128 KiB, and etcd an object over 1.5 MiB.
_VARIABLE_CHARACTERS = 96 * KIB
_PLAN_CHARACTERS = 768 * KIB
# The layout of a line never changes, so that any two versions can tell that they differ.
_FRAME = re.compile(
    MARKER.encode()
    + rb" ((\d{1,6}) (\d{1,9}) (\d{1,6})/(\d{1,6}) ([A-Za-z0-9+/=]{1,16000})) ([0-9a-f]{8})@@"
)
_SAME_VERSION = "Use a workloads image of the same commval version as the operator."
_LOST_LOG = "Run it again. If it recurs, check the launcher pod and its node's log rotation."
LIMIT_NEXT_STEP = "Split the workloads or sizes over several validations."


class _TooLarge(ValueError):
    pass


def serialise(model: BaseModel) -> bytes:
    return model.model_dump_json(exclude_defaults=True).encode()


def frame(number: int, payload: bytes, version: int = EVIDENCE_VERSION) -> bytes:
    """The lines of one part. Parts are numbered from 0."""
    chunks = _split(_pack(payload), _CHUNK_CHARACTERS)
    bodies = (
        f"{version} {number} {place}/{len(chunks)} {chunk}".encode()
        for place, chunk in enumerate(chunks, start=1)
    )
    return b"".join(b"%s %s %08x@@\n" % (MARKER.encode(), b, zlib.crc32(b)) for b in bodies)


def read_evidence(log: bytes) -> Evidence:
    """All that is whole in a finished launcher's log. It never raises: trouble is a fault."""
    reader = _Reader()
    reader.scan(log)
    evidence = reader.merge()
    fault = reader.trouble(evidence)
    if fault is None:
        return evidence
    return evidence.model_copy(update={"faults": [*evidence.faults, fault], "complete": False})


def log_excerpt(log: bytes, characters: int = 2000) -> str:
    """The end of a log, without its evidence and its progress."""
    said = (line for line in log[-64 * KIB :].splitlines() if not line.startswith(PROGRESS_PREFIX))
    lines = [line for line in said if MARKER.encode() not in line]
    return b"\n".join(lines).decode(errors="replace").strip()[-characters:]


class _Reader:
    def __init__(self) -> None:
        self._parts: dict[int, dict[tuple[int, int], bytes]] = {}
        self._whole: set[int] = set()
        self._conflicts: set[int] = set()
        self._other_version: int | None = None
        self._limit: str | None = None
        self._excerpt = ""

    def scan(self, log: bytes) -> None:
        self._excerpt = log_excerpt(log)
        room = limits.EVIDENCE_ENCODED_BYTES
        for match in _FRAME.finditer(log):
            if zlib.crc32(match[1]) != int(match[7], 16):
                continue
            version, number, place, count = map(int, match.group(2, 3, 4, 5))
            if version != EVIDENCE_VERSION:
                self._other_version = version
                continue
            chunks = self._parts.setdefault(number, {})
            if (place, count) in chunks:
                if chunks[place, count] != match[6]:
                    self._conflicts.add(number)
                continue
            room -= len(match[0])
            if room < 0:
                self._limit = f"{format_size(limits.EVIDENCE_ENCODED_BYTES)} encoded"
                return
            chunks[place, count] = match[6]

    def merge(self) -> Evidence:
        evidence, room = Evidence(), limits.EVIDENCE_UNPACKED_BYTES
        for number, chunks in sorted(self._parts.items()):
            places = [(place + 1, len(chunks)) for place in range(len(chunks))]
            if number in self._conflicts or sorted(chunks) != places:
                continue
            try:
                payload = _unpack(b"".join(chunks[place] for place in places), room)
                room -= len(payload)
                evidence = evidence.merged(Evidence.model_validate_json(payload))
            except _TooLarge:
                self._limit = f"{format_size(limits.EVIDENCE_UNPACKED_BYTES)} unpacked"
                break
            except ValidationError:
                self._other_version = EVIDENCE_VERSION
            except ValueError:
                continue
            else:
                self._whole.add(number)
        return evidence

    def trouble(self, evidence: Evidence) -> Fault | None:
        lost = max(self._parts, default=-1) + 1 - len(self._whole)
        next_step = _LOST_LOG
        if self._other_version == EVIDENCE_VERSION:
            message = "The launcher wrote evidence in a form that this version does not know."
            next_step = _SAME_VERSION
        elif self._other_version is not None:
            message = (
                f"The launcher wrote evidence version {self._other_version}, "
                f"and this commval reads version {EVIDENCE_VERSION}."
            )
            next_step = _SAME_VERSION
        elif self._limit:
            message = f"The evidence is over the limit of {self._limit}."
            next_step = LIMIT_NEXT_STEP
        elif not self._parts:
            message = "The launcher's log holds no evidence."
            next_step = "Read the launcher's log, and check that the image is a workloads image."
        elif lost:
            message = f"{lost} of the evidence's parts were lost or damaged in the launcher's log."
        elif not evidence.complete and evidence.ended_at is None:
            message = "The evidence is cut off: the launcher's log ends before the run does."
        else:
            return None
        return Fault(
            kind=FaultKind.SETUP,
            message=message,
            next_step=next_step,
            log_excerpt=self._excerpt or None,
        )


def plan_environment(plan: Plan) -> dict[str, str]:
    """The launcher's variables. The values are base64 or names, so nothing expands them."""
    variables = to_environment(PLAN_VARIABLE, plan.model_dump_json(exclude_none=True).encode())
    if plan.env_names:
        variables[ENV_NAMES_VARIABLE] = " ".join(plan.env_names)
    return variables


def plan_from_environment(environment: Mapping[str, str]) -> Plan:
    payload = from_environment(PLAN_VARIABLE, environment)
    try:
        version = json.loads(payload)["evidenceVersion"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{PLAN_VARIABLE}_0 does not hold a plan") from error
    if version != EVIDENCE_VERSION:
        raise InputError(
            f"The plan asks for evidence version {version}, and this image writes "
            f"version {EVIDENCE_VERSION}. {_SAME_VERSION}"
        )
    try:
        plan = Plan.model_validate_json(payload)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"This image cannot read the plan's {field}. {_SAME_VERSION}") from error
    plan.env_names = environment.get(ENV_NAMES_VARIABLE, "").split() or None
    return plan


def to_environment(prefix: str, payload: bytes) -> dict[str, str]:
    packed = _pack(payload)
    if len(packed) > _PLAN_CHARACTERS or len(payload) > limits.EVIDENCE_UNPACKED_BYTES:
        raise InputError(
            f"the plan is over the limit of {format_size(_PLAN_CHARACTERS)} compressed. "
            f"{LIMIT_NEXT_STEP}"
        )
    chunks = _split(packed, _VARIABLE_CHARACTERS)
    return {f"{prefix}_{place}": chunk for place, chunk in enumerate(chunks)}


def from_environment(prefix: str, environment: Mapping[str, str]) -> bytes:
    chunks: list[str] = []
    while (name := f"{prefix}_{len(chunks)}") in environment:
        chunks.append(environment[name])
    if not chunks:
        raise InputError(f"{prefix}_0 is not set")
    try:
        return _unpack("".join(chunks).encode(), limits.EVIDENCE_UNPACKED_BYTES)
    except ValueError as error:
        raise InputError(f"the {prefix}_* variables are damaged or incomplete") from error


def _split(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(0, len(text), length)]


def _pack(payload: bytes) -> str:
    return base64.b64encode(zlib.compress(payload)).decode()


def _unpack(packed: bytes, max_bytes: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        payload = stream.decompress(base64.b64decode(packed, validate=True), max_bytes + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if len(payload) > max_bytes:
        raise _TooLarge
    if not stream.eof:
        raise ValueError("the data ends early")
    return payload


def encode_evidence(*parts: Evidence) -> bytes:
    """Parts as a launcher's log would hold them, with no regard for the limits."""
    return b"".join(frame(number, serialise(part)) for number, part in enumerate(parts))

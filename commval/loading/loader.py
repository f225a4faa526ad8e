"""Reads the YAML that users hand us, and says exactly what is wrong with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commval import limits
from commval.api.gate import GateSpec
from commval.api.kubernetes import ObjectName
from commval.api.model import Backend
from commval.api.schedule import ScheduleSpec
from commval.api.spec import API_GROUP, API_VERSION, ValidationSpec
from commval.api.workload import WorkloadSpec
from commval.catalogue import Shape, cases_for
from commval.catalogue.plan import selected_workloads
from commval.errors import InputError
from commval.loading.documents import read_documents
from commval.loading.problems import did_you_mean, validate
from commval.units import format_size

VALIDATION_KIND = "CommValidation"
SCHEDULE_KIND = "CommValidationSchedule"
GATE_KIND = "CommValidationGate"
_KINDS = [VALIDATION_KIND, SCHEDULE_KIND, GATE_KIND]
_TOP_LEVEL = ["apiVersion", "kind", "metadata", "spec", "status"]


@dataclass(frozen=True)
class Resource:
    name: str
    namespace: str | None
    spec: ValidationSpec
    """For a schedule or a gate, its template's."""
    schedule: ScheduleSpec | None = None
    gate: GateSpec | None = None

    @property
    def kind(self) -> str:
        return SCHEDULE_KIND if self.schedule else GATE_KIND if self.gate else VALIDATION_KIND


def load_resources(path: Path) -> list[Resource]:
    """Every validation, schedule and gate in a file. Those of other APIs may sit beside them."""
    documents = [
        item
        for document in read_documents(path, limits.SPEC_FILE_BYTES)
        for item in _list_items(document)
    ]
    resources, problems = [], []
    for number, document in enumerate(documents, start=1):
        where = f"{path}, document {number}" if len(documents) > 1 else str(path)
        try:
            if not _is_foreign(document):
                resources.append(_parse_resource(document))
        except InputError as error:
            problems += [f"{where}: {line}" for line in str(error).splitlines()]
    if problems:
        raise InputError("\n".join(problems))
    if not resources:
        found = "holds only other kinds" if documents else "is empty"
        raise InputError(f"{path}: the file {found}; expected kind: {VALIDATION_KIND}")
    return resources


def parse_spec(data: object) -> ValidationSpec:
    """A resource's `spec`, checked as far as it can be without a cluster."""
    spec = validate(ValidationSpec, {} if data is None else data, "spec")
    _check_runnable(spec, "spec")
    return spec


def parse_schedule_spec(data: object) -> ScheduleSpec:
    schedule = validate(ScheduleSpec, {} if data is None else data, "spec")
    _check_runnable(schedule.template.spec, "spec.template.spec")
    return schedule


def parse_gate_spec(data: object) -> GateSpec:
    gate = validate(GateSpec, {} if data is None else data, "spec")
    _check_runnable(gate.template.spec, "spec.template.spec")
    return gate


def _list_items(document: object) -> list[Any]:
    """`kubectl get -o yaml` wraps several resources in a List."""
    if isinstance(document, dict) and document.get("kind") == "List":
        items = document.get("items")
        return items if isinstance(items, list) else []
    return [document]


def _is_foreign(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    api, kind = document.get("apiVersion"), document.get("kind")
    if not isinstance(api, str) or not isinstance(kind, str):
        return False
    return API_GROUP not in api and not did_you_mean(kind, _KINDS)


def _parse_resource(document: object) -> Resource:
    if not isinstance(document, dict):
        raise InputError("expected a mapping with apiVersion, kind, metadata and spec")
    for key in document:
        if key not in _TOP_LEVEL:
            hint = did_you_mean(str(key), _TOP_LEVEL) or "; settings go under spec"
            raise InputError(f"{key}: unknown field{hint}")
    for key, allowed in (("apiVersion", [API_VERSION]), ("kind", _KINDS)):
        if document.get(key) not in allowed:
            found = repr(document[key]) if key in document else "nothing"
            raise InputError(f"{key}: expected {' or '.join(allowed)}, found {found}")
    name, namespace = _identity(document.get("metadata"))
    if document["kind"] == SCHEDULE_KIND:
        schedule = parse_schedule_spec(document.get("spec"))
        return Resource(name, namespace, schedule.template.spec, schedule)
    if document["kind"] == GATE_KIND:
        gate = parse_gate_spec(document.get("spec"))
        return Resource(name, namespace, gate.template.spec, gate=gate)
    return Resource(name, namespace, parse_spec(document.get("spec")))


def _identity(metadata: object) -> tuple[str, str | None]:
    if not isinstance(metadata, dict) or not metadata.keys() & {"name", "generateName"}:
        raise InputError("metadata.name: missing")
    name = metadata.get("name", str(metadata.get("generateName")).rstrip("-"))
    namespace = metadata.get("namespace")
    return (
        validate(ObjectName, name, "metadata.name"),
        validate(ObjectName, namespace, "metadata.namespace") if namespace else None,
    )


def _check_runnable(spec: ValidationSpec, path: str) -> None:
    selected_workloads(spec)
    problems = [
        problem
        for index, workload in enumerate(spec.workloads or [])
        for problem in _workload_problems(spec, workload, f"{path}.workloads[{index}]")
    ]
    if problems:
        raise InputError("\n".join(problems))


def _workload_problems(spec: ValidationSpec, workload: WorkloadSpec, path: str) -> list[str]:
    # The group is not known yet. A whole rack runs every case that a smaller group does,
    # and a rehearsal of a GPU spec keeps that spec's thresholds.
    try:
        case_lists = [
            cases_for(workload, Shape(spec.profile, backend, 72, 4, True))
            for backend in {spec.backend, Backend.CUDA}
        ]
    except InputError as error:
        return [f"{path}.{error}"]
    if (count := max(map(len, case_lists))) > limits.CASES_PER_WORKLOAD:
        return [f"{path}: makes {count} cases, over the limit of {limits.CASES_PER_WORKLOAD}"]
    if workload.command:  # Only its output will say which sizes it runs.
        return []
    problems = []
    for index, threshold in enumerate(workload.thresholds or []):
        where = f"{path}.thresholds[{index}]"
        sizes = {
            case.requested_size_bytes or case.size_bytes
            for cases in case_lists
            for case in cases
            if threshold.collective in (None, case.collective)
        }
        if not sizes:
            problems.append(f"{where}.collective: this workload never runs {threshold.collective}")
        elif threshold.size not in sizes:
            problems.append(
                f"{where}.size: {format_size(threshold.size)} never runs, so it would judge "
                f"nothing; {workload.type} runs {', '.join(map(format_size, sorted(sizes)))}"
            )
    return problems

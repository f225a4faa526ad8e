"""Reads a report that was saved with `-o json`."""

import json
from pathlib import Path

from commval import limits
from commval.errors import InputError
from commval.loading.documents import read_bytes
from commval.loading.problems import validate
from commval.report.model import Report

_SCHEMA_VERSION = Report.model_fields["schema_version"].default


def read_report(path: Path) -> Report:
    raw = read_bytes(path, limits.REPORT_FILE_BYTES)
    if not raw.strip():
        raise InputError(f"{path}: the file is empty; did the command that wrote it fail?")
    try:
        data = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a report saved with -o json: {error}") from None
    if not isinstance(data, dict) or "schemaVersion" not in data:
        raise InputError(f"{path}: not a report saved with -o json: it has no schemaVersion")
    if isinstance(data["schemaVersion"], int) and data["schemaVersion"] != _SCHEMA_VERSION:
        raise InputError(
            f"{path}: schemaVersion is {data['schemaVersion']!r} and this commval reads "
            f"{_SCHEMA_VERSION}; upgrade commval"
        )
    try:
        return validate(Report, data)
    except InputError as error:
        raise InputError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None

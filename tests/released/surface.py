"""The names that users' programs rely on. `python -m tests.released.surface` prints them."""

import json
from pathlib import Path

import typer.main

from commval.api.status import COMPLETE, FAILED, PASSED, READY
from commval.api.structural_schema import structural_schema
from commval.report.model import Report
from commval_cli import build_app
from commval_operator.metrics.table import METRICS
from commval_operator.model import names as keys
from scripts import crds

ROOT = Path(__file__).parents[2]


def fields(schema, path):
    yield from (f"{path}={word}" for word in schema.get("enum", []))
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(field.get("items", field), f"{path}.{name}")


def names():
    for definition in (crds.validation_crd(), crds.schedule_crd(), crds.gate_crd()):
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        # A template holds a validation's spec, which is listed already.
        listed = fields(schema, definition["spec"]["names"]["shortNames"][0])
        yield from (name for name in listed if ".spec.template.spec." not in name)
    yield from fields(structural_schema(Report), "report")
    yield from fields(json.loads((ROOT / "charts/commval/values.schema.json").read_text()), "chart")
    for metric in METRICS:
        yield from (metric.name, *(f"{metric.name}{{{label}}}" for label in metric.labels))
    for name, command in typer.main.get_command(build_app()).commands.items():
        flags = (flag for option in command.params for flag in option.opts + option.secondary_opts)
        yield from (f"commval {name} {flag}" for flag in flags if flag.startswith("-"))
    conditions = COMPLETE, PASSED, FAILED, READY, keys.VALIDATED_CONDITION
    yield from (f"condition {name}" for name in conditions)
    # Labels, taints, annotations and the finalizer.
    yield from (key for key in vars(keys).values() if str(key).startswith(f"{keys.API_GROUP}/"))


if __name__ == "__main__":
    print(*names(), sep="\n")

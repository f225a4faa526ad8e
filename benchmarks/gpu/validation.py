"""Runs `commval run` on the cuda backend as a user would, and reads its report."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from commval.report.model import Report

_EXIT_CODES = {"Passed": 0, "Failed": 1, "Inconclusive": 3}


def validate(spec: dict[str, object], *flags: str) -> Report:
    resource = {
        "apiVersion": "commval.dev/v1alpha1",
        "kind": "CommValidation",
        "metadata": {"name": "gpu"},
        "spec": spec,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        path.write_text(json.dumps(resource))
        command = [sys.executable, "-m", "commval", "run", str(path), "--backend", "cuda"]
        run = subprocess.run([*command, "-o", "json", *flags], capture_output=True, text=True)
    if not run.stdout or "Traceback" in run.stderr:
        raise RuntimeError(f"commval run broke, with exit code {run.returncode}:\n{run.stderr}")
    report = Report.model_validate_json(run.stdout)
    if run.returncode != _EXIT_CODES[report.verdict]:
        raise RuntimeError(f"exit code {run.returncode} does not mean {report.verdict}")
    return report


def two_ranks(gpus: int) -> list[str]:
    return ["--ranks", "2"] + ["--share-gpu"] * (gpus < 2)

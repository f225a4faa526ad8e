"""The CRDs that the lab starts with."""

import os
from pathlib import Path

import yaml

from lab import tools
from lab.api import Api, Object, condition
from lab.errors import LabError
from lab.waiting import wait_for

UPSTREAM_VARIABLE = "COMMVAL_UPSTREAM_CRDS"
KIND = "CustomResourceDefinition"


def definitions() -> dict[str, Object]:
    """By name: commval's, the lab's minimal ones, and in their place any upstream ones."""
    found = _read(tools.REPOSITORY / "crds") | _read(Path(__file__).parent)
    if folder := os.environ.get(UPSTREAM_VARIABLE):
        if not (upstream := _read(Path(folder))):
            raise LabError(f"{UPSTREAM_VARIABLE} is {folder}, which has no CRD in a .yaml file")
        found |= upstream
    return found


def install(api: Api) -> None:
    """Creates those that are missing, and waits until all are served."""

    def missing() -> set[str]:
        served = {c["metadata"]["name"] for c in api.list(KIND) if condition(c, "Established")}
        return wanted.keys() - served

    wanted = definitions()
    for name in missing():
        api.create(wanted[name])
    wait_for(lambda: not missing(), "the CRDs to be served")


def _read(folder: Path) -> dict[str, Object]:
    return {
        document["metadata"]["name"]: document
        for file in sorted(folder.glob("*.yaml"))
        for document in yaml.load_all(file.read_bytes(), yaml.CSafeLoader)
        if document and document.get("kind") == KIND
    }

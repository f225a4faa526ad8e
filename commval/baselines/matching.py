"""Finds the healthy figure for a case. A figure for anything else is no figure."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

import yaml

from commval import limits
from commval.api.baseline import Baseline, BaselineFile
from commval.api.model import WorkloadType
from commval.api.workload import Threshold
from commval.baselines.gpus import is_model
from commval.catalogue.case import Case
from commval.errors import InputError
from commval.loading.documents import read_documents
from commval.loading.problems import validate

_ALIGNMENT = 16
_FIRST_WITH_NVLS = (2, 17)
_FIRST_WITH_NVLS_OVER_NETWORK = (2, 18)
# 2.20 brought multi-node NVLink, but neither NVLS over it nor a way to find the clique.
_FIRST_WITH_NVLS_IN_A_RACK = (2, 21)


@cache
def shipped_baselines() -> list[Baseline]:
    text = files(__package__).joinpath("published.yaml").read_text("utf-8")
    return BaselineFile.model_validate(yaml.safe_load(text)).baselines


def load_baselines(path: Path) -> list[Baseline]:
    """The figures in a file that `commval baseline` wrote, or in a bare list of them."""
    baselines: list[Baseline] = []
    for document in read_documents(path, limits.SPEC_FILE_BYTES):
        data = {"baselines": document} if isinstance(document, list) else document
        try:
            baselines += validate(BaselineFile, data).baselines
        except InputError as error:
            lines = (f"{path}: {line}" for line in str(error).splitlines())
            raise InputError("\n".join(lines)) from None
    if not baselines:
        raise InputError(f"{path}: holds no baselines; make some with `commval baseline REPORT`")
    return baselines


def rounds_to(size: int, nominal: int, ranks: int) -> bool:
    """Collectives round each rank's share to 16 bytes, which barely changes a large size."""
    return abs(nominal - size) < min(_ALIGNMENT * max(ranks, 1), nominal / 100)


def was_cut(moved: int, planned: int, ranks: int) -> bool:
    return moved <= planned - _ALIGNMENT * max(ranks, 1)


def predates_nvls(nccl_version: str | None, nodes: int = 1, *, one_clique: bool = True) -> bool:
    """Whether that NCCL is known to have no NVLS for such a group."""
    across = _FIRST_WITH_NVLS_IN_A_RACK if one_clique else _FIRST_WITH_NVLS_OVER_NETWORK
    found = re.match(r"(\d{1,4})\.(\d{1,4})", nccl_version or "")
    first = across if nodes > 1 else _FIRST_WITH_NVLS
    return found is not None and (int(found[1]), int(found[2])) < first


def for_group(
    baselines: Iterable[Baseline], gpu_name: str, ranks: int, one_clique: bool
) -> list[Baseline]:
    return [
        baseline
        for baseline in baselines
        if is_model(gpu_name, baseline.gpu)
        and baseline.across_cliques != one_clique
        and baseline.ranks in (None, ranks)
    ]


def for_case(
    baselines: Iterable[Baseline], workload: WorkloadType, case: Case, moved: int, ranks: int
) -> list[Baseline]:
    sizes = [moved] if was_cut(moved, case.size_bytes, ranks) else [moved, case.size_bytes]
    return [
        baseline
        for baseline in baselines
        if not case.no_baseline
        and is_about(baseline, workload, case)
        and any(rounds_to(each, baseline.size, ranks) for each in sizes)
        and (baseline.algorithm or "").upper() == (case.algorithm or "").upper()
        and baseline.case in (None, case.name)
        and baseline.dtype in (None, case.dtype)
        and baseline.mode in (None, case.mode)
        and baseline.direction in (None, case.direction)
        and baseline.engine in (None, case.engine)
    ]


def is_for(threshold: Threshold, case: Case, ranks: int) -> bool:
    same_size = rounds_to(case.requested_size_bytes or case.size_bytes, threshold.size, ranks)
    return same_size and threshold.collective in (None, case.collective)


def is_about(baseline: Baseline, workload: WorkloadType, case: Case) -> bool:
    """Whether it is for this workload and collective, at whatever size or shape."""
    # NCCL with NVLS forced is the same call, whichever workload makes it.
    forced = case.forces_nvls and (baseline.algorithm or "").upper() == "NVLS"
    workloads = (workload, WorkloadType.ALLREDUCE) if forced else (workload,)
    # A figure that names no collective is for allreduce, never for whichever runs.
    collectives = (None, case.collective) if case.collective == "allreduce" else (case.collective,)
    return baseline.workload in workloads and baseline.collective in collectives

"""Devices that DRA offers. A Node object shows none of them, so they are added from its slices."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from commval_operator.kube.client import Json
from commval_operator.model import names
from commval_operator.model.snapshot import Node

_RDMA = "dra.net/rdma"


class Slice(NamedTuple):
    node: str
    pool: tuple[str, str]
    generation: int
    gpus: int = 0
    usable_gpus: int = 0
    product: str = ""
    driver: str = ""
    nics: int = 0


def parse_slice(item: Json) -> Slice:
    spec = item["spec"]
    devices = spec.get("devices") or []
    ours = devices if spec["driver"] == names.GPU_DRIVER else []
    gpus = [each for each in ours if _attribute(each, "type", "string") == "gpu"]
    first = gpus[0] if gpus else {}
    return Slice(
        node=spec.get("nodeName", ""),
        pool=(spec["driver"], spec["pool"]["name"]),
        generation=spec["pool"]["generation"],
        gpus=len(gpus),
        usable_gpus=sum(map(_is_usable, gpus)),
        product=_attribute(first, "productName", "string").replace(" ", "-"),
        driver=_as_nvidia_writes(_attribute(first, "driverVersion", "version")),
        nics=sum(bool(_attribute(each, _RDMA, "bool")) and _is_usable(each) for each in devices),
    )


def _attribute(device: Json, name: str, kind: str) -> str:
    value: str = device.get("attributes", {}).get(name, {}).get(kind, "")
    return value


def _is_usable(device: Json) -> bool:
    return all(taint["effect"] == "None" for taint in device.get("taints") or [])


def _as_nvidia_writes(version: str) -> str:
    """580.82.7 is the label's 580.82.07, and a gate must not take that for a new driver."""
    major, *rest = version.removesuffix(".0").split(".")
    return ".".join([major, *(part.zfill(2) for part in rest)])


class SliceMerger:
    """It remembers its answers, as the loop asks about a whole fleet in every pass."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[list[Slice], Node]] = {}

    def merged(self, nodes: Mapping[str, Node], slices: Iterable[Slice]) -> dict[str, Node]:
        by_node = defaultdict(list)
        for each in slices:
            if (each.gpus or each.nics) and each.node in nodes:
                by_node[each.node].append(each)
        known = {}
        for name, own in by_node.items():
            old = self._known.get(name)
            same = old and old[1].bare is nodes[name] and old[0] == own
            known[name] = old if old and same else (own, _with_slices(nodes[name], own))
        self._known = known
        return {**nodes, **{name: node for name, (_, node) in known.items()}}


def _with_slices(bare: Node, slices: list[Slice]) -> Node:
    # A pool's older slices linger while its driver replaces them.
    newest = {each.pool: each.generation for each in sorted(slices, key=lambda s: s.generation)}
    current = [each for each in slices if each.generation == newest[each.pool]]
    node = replace(bare, bare=bare, dra_nics=sum(each.nics for each in current))
    gpus = [each for each in current if each.gpus]
    if bare.allocatable_gpus or not gpus:
        return node
    count, product = sum(each.gpus for each in gpus), bare.product or gpus[0].product
    found = {"gpus": f"{count} {product}", "driver": gpus[0].driver}
    known = {key: getattr(bare.machine, key) or value or None for key, value in found.items()}
    return replace(
        node,
        # As feature discovery would have it, so that the same selectors work.
        labels=bare.labels | {names.PRODUCT_LABEL: product},
        allocatable_gpus=sum(each.usable_gpus for each in gpus),
        installed_gpus=max(bare.installed_gpus, count),
        gpus_by_dra=True,
        machine=bare.machine.model_copy(update=known),
    )

"""`doctor`'s checks that DaemonSets tolerate commval's taints, and the Helm values for that."""

from collections.abc import Callable, Iterator
from functools import reduce

import yaml

from commval.api.kubernetes import Toleration
from commval.words import counted, listed, some
from commval_cli.cluster.answers import Answer, Health
from commval_cli.cluster.daemons import (
    describes,
    full_name,
    is_driver,
    is_nvidias,
    is_operand,
    pod_of,
    sets_up_any,
)
from commval_operator.kube.client import Json
from commval_operator.model.snapshot import Node
from commval_operator.model.taints import HOLD_TAINT, QUARANTINE_TAINT, Taint, is_tolerated
from commval_operator.settings import Settings

_MOST_NAMED = 20
_NONE_FOUND = Answer(Health.UNKNOWN, "none of NVIDIA's DaemonSets was found")
_STOPS_UPGRADES = ". One such node stops GPU Operator's driver upgrades on every node"
_RESTARTS = (
    " That restarts the driver on every node, and before GPU Operator 26.7 it evicts their GPU "
    "pods. Do it before you create a gate, in a maintenance window or with a driver upgrade."
)
_GPU_OPERATOR = "GPU Operator's chart"


class Tolerations:
    def __init__(self, daemons: list[Json], nodes: list[Node], settings: Settings | None) -> None:
        self._nvidias = list(filter(is_nvidias, daemons))
        others = [each for each in daemons if not is_nvidias(each) and sets_up_any(each, nodes)]
        self._needed = self._nvidias + others
        self._taints_nodes = bool(settings and settings.node_actions)
        self._hold = HOLD_TAINT._replace(key=settings.hold_taint_key) if settings else HOLD_TAINT
        self._taints = self._hold, QUARANTINE_TAINT

    def quarantine(self) -> Answer:
        if shut_out := _shut_out(self._nvidias, QUARANTINE_TAINT):
            harm = "would not come back on a tray that onFailure has tainted"
            return self._objection(shut_out, harm, is_certain=True)
        tolerated = f"tolerated by {counted(len(self._nvidias), 'NVIDIA DaemonSet')}"
        return Answer(Health.OK, tolerated) if self._nvidias else _NONE_FOUND

    def hold(self, has_gate: Callable[[], bool]) -> Answer:
        """A node that joins is held before its DaemonSets start, and cannot pass without them."""
        if shut_out := _shut_out(self._needed, self._hold):
            harm = "would not start on a node that a gate holds, so it might never pass"
            # That a node needs one of the others is a guess. A person's hold needs no gate.
            is_certain = any(map(is_driver, shut_out)) or (
                self._taints_nodes and any(map(is_nvidias, shut_out)) and has_gate()
            )
            return self._objection(shut_out, harm, is_certain=is_certain)
        tolerated = f"tolerated by {counted(len(self._needed), 'DaemonSet')}"
        return Answer(Health.OK, tolerated) if self._nvidias else _NONE_FOUND

    def _objection(self, shut_out: list[Json], harm: str, *, is_certain: bool) -> Answer:
        """Its remedy is for both taints, so that the driver restarts only once."""
        message = f"{some(map(full_name, shut_out), _MOST_NAMED)} {harm}"
        message += _STOPS_UPGRADES * any(map(is_driver, shut_out))
        both = listed(f"{{key: {taint.key}, operator: Exists}}" for taint in self._taints)
        remedy, values = f"Give them the tolerations {both}.", "---\n".join(self._values())
        operands = list(filter(is_operand, self._nvidias))
        # One value sets the tolerations of all the operands.
        if any(map(is_driver, operands)) and self._lacked_by(operands):
            remedy += _RESTARTS
        remedy += " These Helm values keep the tolerations that they have:" * bool(values)
        health = Health.FAILED if is_certain and self._taints_nodes else Health.WARNING
        return Answer(health, message, remedy, values or None)

    def _lacked_by(self, daemons: list[Json]) -> list[Taint]:
        return [taint for taint in self._taints if _shut_out(daemons, taint)]

    def _values(self) -> Iterator[str]:
        """A document for each chart that needs a change. Helm replaces a list, so each is whole."""
        homes = {each["metadata"]["namespace"] for each in self._nvidias if is_operand(each)}
        set_by: dict[tuple[str, str], list[Json]] = {}
        for daemon in self._needed:
            if place := _place_of(daemon, homes):
                set_by.setdefault(place, []).append(daemon)
        charts: dict[str, Json] = {}
        for (chart, path), daemons in set_by.items():
            if lacked := self._lacked_by(daemons):
                wanted = [each for daemon in daemons for each in _tolerations_of(daemon)]
                wanted += [{"key": taint.key, "operator": "Exists"} for taint in lacked]
                parent = charts.setdefault(chart, {})
                parent = reduce(lambda node, key: node.setdefault(key, {}), path.split("."), parent)
                parent["tolerations"] = [t for at, t in enumerate(wanted) if t not in wanted[:at]]
        for chart, values in charts.items():
            text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=200)
            yield f"# For {chart}\n{text}"


def _place_of(daemon: Json, gpu_operators: set[str]) -> tuple[str, str] | None:
    """The chart and the value that hold its tolerations, given GPU Operator's namespaces."""
    name, namespace = daemon["metadata"]["name"], daemon["metadata"]["namespace"]
    if is_operand(daemon):
        return _GPU_OPERATOR, "daemonsets"
    if name.endswith("kubelet-plugin") and is_nvidias(daemon) and describes(daemon, "dra-driver"):
        return "the chart of NVIDIA's DRA driver", "kubeletPlugin"
    if not (name.endswith("-worker") and describes(daemon, "node-feature-discovery")):
        return None
    if namespace in gpu_operators:
        return _GPU_OPERATOR, "node-feature-discovery.worker"
    nested = "If it is a subchart, put this under its name"
    return f"the chart of node-feature-discovery in {namespace}. {nested}", "worker"


def _tolerations_of(daemon: Json) -> list[Json]:
    return [dict(each) for each in pod_of(daemon).get("tolerations", [])]


def _shut_out(daemons: list[Json], taint: Taint) -> list[Json]:
    def tolerates(daemon: Json) -> bool:
        given = (Toleration.model_validate(t, extra="ignore") for t in _tolerations_of(daemon))
        return is_tolerated(taint, given)

    return [each for each in daemons if not tolerates(each)]

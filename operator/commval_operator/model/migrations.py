"""Converts what version 1 stored as it is read, so that nothing else knows of it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from commval.api.model import WorkloadType
from commval.catalogue import WORKLOADS
from commval.limits import LARGE_BYTES
from commval_operator.model.failure import Mark
from commval_operator.model.history import Happening
from commval_operator.model.records import UNTESTED
from commval_operator.model.requirement import ANY_FIGURE, STANDARD, Strictness

_Json = dict[str, Any]
_COMMAND, _HEALTH = WorkloadType.COMMAND, WorkloadType.FABRIC_HEALTH
_LONG_AGO = UNTESTED + timedelta.resolution
"""A node's annotation stands in for a lost record only with a failure after UNTESTED."""


def _record(old: _Json) -> _Json:
    marks, failures = old.get("marks", {}), old.get("failures", [])
    taken = {Mark.LABEL: "quarantined", Mark.TAINT: "tainted", Mark.CORDON: "cordoned"}
    parts, happened = old.get("parts", []), {each["what"] for each in old.get("events", ())}
    # A failure that has gone was cleared, unless a person waived it.
    waived = "releasedAt" in old and Happening.CLEARED not in happened
    cleared = {part["id"] for part in parts if part.get("failedAt") and not waived}
    cleared -= {part for f in failures if not f.get("repeated") for part in f.get("parts", ())}
    times = [at for part in parts for at in part.get("failedAt", ())]
    times += [each.get("foundAt") for each in failures] + [old.get("releasedAt")]
    return old | {
        # One that was written without sight of a namespace did not build on the entry there.
        "origins": [f"1 {old['testedAt']}" if old.get("unread") else "1"],
        "systemUuid": old.get("machine", {}).get("systemUuid"),
        "failedAt": max(filter(None, times), default=None),
        "failures": [
            _failure(each) | {"marks": [mark for mark, key in taken.items() if marks.get(key)]}
            for each in failures
        ],
        "hold": marks.get("hold"),
        "parts": [
            part | {"cleared": part["id"] in cleared, "failures": _taken_along(part, old)}
            for part in parts
        ],
    }


def _taken_along(part: _Json, old: _Json) -> list[_Json]:
    """The failure of a GPU that was replaced for it. Only its history still tells of it."""
    times, events = part.get("failedAt", ()), reversed(old.get("events", ()))
    own = (e for e in events if e["what"] == Happening.FAILED and e.get("part") == part["id"])
    stood = len(times) > 1 or part["lastSeen"] in times
    if not (part.get("removed") and stood and (event := next(own, None))):
        return []
    # A release covers only a GPU that was seen in the node after it.
    moments = event["at"], old.get("releasedAt", UNTESTED.isoformat()), part["lastSeen"]
    failed, released, seen = map(datetime.fromisoformat, moments)
    if failed <= released <= seen:
        return []
    namespace, _, validation = event["validation"].partition("/")
    failure = {"kind": event["kind"], "scope": "gpu", "gpu": part["gpu"], "parts": [part["id"]]}
    failure |= {"namespace": namespace, "validation": validation, "group": old["group"]}
    failure |= {"foundAt": event["at"], "repeated": len(times) > 1, "reach": "node"}
    return [
        _failure(failure | {"workloads": [WorkloadType.MNNVL_BANDWIDTH, WorkloadType.ALLREDUCE]})
    ]


def _quarantine(old: _Json) -> _Json:
    return old | {"failures": list(map(_failure, old.get("failures", [])))}


def _failure(old: _Json) -> _Json:
    known, workloads = old.get("cases"), old.get("workloads", [])
    # Link errors may have shown under any traffic.
    if known is None and set(workloads) <= {_HEALTH} and not old.get("isSplit"):
        workloads = [*workloads, WorkloadType.ALLREDUCE]
    speeds = {name: {ANY_FIGURE: Strictness.FLOOR} for name in old.get("underFloor", ())}
    for name in old.get("tooSlow", ()):
        missed = [each for each in old.get("missed", ()) if each.startswith(f"{name}/")]
        speeds |= _figures({name: missed}, Strictness.FIGURE)
    requirement = {
        "cases": _needed({name: (known or {}).get(name, {}) for name in workloads}),
        "speeds": speeds,
        "reach": "node" if old.get("nic") and old["scope"] == "gpu" else old["reach"],
        "wholeRack": old.get("isSplit", False),
        **{key: old[key] for key in old.keys() & {"burnInSeconds", "nic", "partners"}},
    }
    return {"foundAt": _LONG_AGO.isoformat(), **old, "requirement": requirement}


def _needed(cases: _Json) -> _Json:
    """What must pass again. A failure without its cases may have shown in any standard one."""
    # A command's one case was a digest, and a workload that never began was its own case.
    own = {w: {case: n for case, n in cases[w].items() if case != w} for w in cases}
    return {w: {} if w in (_COMMAND, _HEALTH) else own[w] or {STANDARD: 1} for w in own}


def _result(old: _Json) -> _Json:
    if old.get("settled") and not old.get("provisional"):
        return old
    proof, proven = old.get("proof", {}), old.get("proven", [])
    ran = {name: cases for name, cases in proof.get("cases", {}).items() if name != _COMMAND}
    cases: _Json = {name: {} for name in proven if proof} | ran
    cases |= {name: ran[name] | {STANDARD: 1} for name in ran.keys() & proof.get("standard", ())}

    def among(named: _Json) -> _Json:
        return _needed({w: {case: ran.get(w, {}).get(case, 0) for case in named[w]} for w in named})

    speeds = _figures(old.get("floorJudged", {}), Strictness.FLOOR)
    for name in (judged := old.get("speedJudged", ())):
        speeds[name] = speeds.get(name, {}) | {ANY_FIGURE: Strictness.FIGURE}
    large = {e["workload"] for e in old.get("headlines", ()) if e["sizeBytes"] >= LARGE_BYTES}
    # Nothing tells whether a command used all the GPUs.
    kinds = [WORKLOADS[WorkloadType(name)] for name in large & speeds.keys() - {_COMMAND}]
    on_the_fabric = any(each.between_gpus and not each.needs_nics for each in kinds)
    coverage = {"startedAt": old["completedAt"], "unattended": True} | proof
    coverage |= {
        "nodes": old.get("nodes", []),
        "reach": old.get("reach", "node"),
        "topology": old.get("company", {}),
        "allGpus": bool(proven),
        "cases": cases,
        "speeds": speeds,
        "large": on_the_fabric and old.get("thorough", False) and old.get("movedData", True),
        "failed": among(proof.get("failed", dict.fromkeys(old.get("workloads", ()), ()))),
        "missed": _figures(old.get("missed", dict.fromkeys(judged, ())), Strictness.FIGURE),
        "heaviest": among(proof.get("largest", {WorkloadType.ALLREDUCE: ()})),
        "nics": {
            node: "+".join(nics).split("+")
            for node, nics in old.get("nicBandwidthGBps", {}).items()
        },
    }
    return old | {"coverage": coverage}


def _figures(named: _Json, strictness: Strictness) -> _Json:
    """A figure's name began with its workload's."""
    own = {w: [each.partition("/")[2] for each in named[w] if w != _COMMAND] for w in named}
    return {workload: dict.fromkeys([ANY_FIGURE, *own[workload]], strictness) for workload in own}


FROM_VERSION_1: dict[str, Callable[[_Json], _Json]] = {
    "NodeRecord": _record,
    "Quarantine": _quarantine,
    "Result": _result,
}
"""By the name of the model. Fields that version 2 no longer has are then ignored."""

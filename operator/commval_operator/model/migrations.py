"""Converts what version 1 stored as it is read, so that nothing else knows of it."""

from collections.abc import Callable
from typing import Any

from commval.api.model import WorkloadType
from commval_operator.model.failure import Mark
from commval_operator.model.records import UNTESTED
from commval_operator.model.requirement import ANY_FIGURE, STANDARD, Strictness

_Json = dict[str, Any]


def _record(old: _Json) -> _Json:
    marks, failures = old.get("marks", {}), old.get("failures", [])
    taken = {Mark.LABEL: "quarantined", Mark.TAINT: "tainted", Mark.CORDON: "cordoned"}
    blamed = {
        part for each in failures if not each.get("repeated") for part in each.get("parts", ())
    }
    parts = old.get("parts", [])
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
            part | {"cleared": bool(part.get("failedAt")) and part["id"] not in blamed}
            for part in parts
        ],
    }


def _quarantine(old: _Json) -> _Json:
    return old | {"failures": list(map(_failure, old.get("failures", [])))}


def _failure(old: _Json) -> _Json:
    known, workloads = old.get("cases"), old.get("workloads", [])
    # Without its cases, it may have shown in any, and link errors under any traffic.
    if known is None and set(workloads) <= {WorkloadType.FABRIC_HEALTH} and not old.get("isSplit"):
        workloads = [*workloads, WorkloadType.ALLREDUCE]
    cases = {name: (known or {}).get(name, {STANDARD: 1}) for name in workloads}
    # A command's one case was a digest of its arguments.
    cases |= {
        name: {} for name in cases.keys() & {WorkloadType.COMMAND, WorkloadType.FABRIC_HEALTH}
    }
    speeds = {name: {ANY_FIGURE: Strictness.FLOOR} for name in old.get("underFloor", ())}
    for name in old.get("tooSlow", ()):
        missed = [each for each in old.get("missed", ()) if each.startswith(f"{name}/")]
        speeds |= _figures({name: missed}, Strictness.FIGURE)
    requirement = {
        "cases": cases,
        "speeds": speeds,
        "reach": "node" if old.get("nic") and old["scope"] == "gpu" else old["reach"],
        "wholeRack": old.get("isSplit", False),
        **{key: old[key] for key in old.keys() & {"burnInSeconds", "nic", "partners"}},
    }
    return {"foundAt": UNTESTED.isoformat(), **old, "requirement": requirement}


def _result(old: _Json) -> _Json:
    if old.get("settled") and not old.get("provisional"):
        return old
    proof, proven = old.get("proof", {}), old.get("proven", [])
    ran = proof.get("cases", {})
    cases = {name: ran.get(name, {}) for name in (ran.keys() | proven if proof else ())}
    cases |= {n: cases[n] | {STANDARD: 1} for n in cases.keys() & proof.get("standard", ()) & ran}

    def among(named: _Json) -> _Json:
        return {w: {case: ran.get(w, {}).get(case, 0) for case in named[w]} for w in named}

    speeds = _figures(old.get("floorJudged", {}), Strictness.FLOOR)
    for name in old.get("speedJudged", ()):
        speeds[name] = speeds.get(name, {}) | {ANY_FIGURE: Strictness.FIGURE}
    large = any(each["sizeBytes"] >= 1 << 28 for each in old.get("headlines", ()))
    unknown = {name: {STANDARD: 1} for name in old.get("workloads", ())}
    coverage = {"startedAt": old["completedAt"]} | proof
    coverage |= {
        "nodes": old.get("nodes", []),
        "reach": old.get("reach", "node"),
        "topology": old.get("company", {}),
        "allGpus": bool(proven),
        "cases": cases,
        "speeds": speeds,
        "large": bool(large and speeds and old.get("thorough") and old.get("movedData", True)),
        "failed": among(proof.get("failed", {})) if proof else unknown,
        "missed": _figures(old.get("missed", {}), Strictness.FIGURE),
        "heaviest": among(proof.get("largest", {})),
        "nics": {
            node: "+".join(nics).split("+")
            for node, nics in old.get("nicBandwidthGBps", {}).items()
        },
    }
    return old | {"coverage": coverage}


def _figures(named: dict[str, list[str]], strictness: Strictness) -> _Json:
    """A figure's name began with its workload's."""
    own = {w: [each.partition("/")[2] for each in named[w] if w != "command"] for w in named}
    return {workload: dict.fromkeys([ANY_FIGURE, *own[workload]], strictness) for workload in own}


FROM_VERSION_1: dict[str, Callable[[_Json], _Json]] = {
    "NodeRecord": _record,
    "Quarantine": _quarantine,
    "Result": _result,
}
"""By the name of the model. Fields that version 2 no longer has are then ignored."""

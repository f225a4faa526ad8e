"""PromQL that both dashboards use. `where` is the label matchers of the racks in view."""

from enum import IntEnum

from commval_operator.metrics import table as metrics
from commval_operator.metrics.table import Metric

RACK = "namespace, group"
RESULT = "namespace, validation, group, backend"


class State(IntEnum):
    """A rack's verdict as a number, so that the worst is the largest."""

    PASSED = 0
    INCONCLUSIVE = 1
    FAILED = 2


def series(metric: Metric, *where: str) -> str:
    return f"{metric.name}{{{', '.join(where)}}}"


def shown(metric: Metric, where: str) -> str:
    """A result metric, without rehearsals unless the viewer asked for them."""
    rehearsal = series(metrics.GROUP_REHEARSAL, where)
    return f"({series(metric, where)} and on ({RESULT}) {rehearsal} <= $rehearsals)"


def newest(expression: str, where: str) -> str:
    """Keeps each rack's newest result, whichever validation it is from."""
    latest = f"topk by ({RACK}) (1, {shown(metrics.LAST_COMPLETION, where)})"
    return f"(({expression}) and on ({RESULT}) {latest})"


def state(where: str) -> str:
    """A standing failure outranks later results, and the record outlasts deleted validations."""
    verdicts = " or ".join(
        f"{state.value} * "
        + series(metrics.GROUP_VERDICT, where, f'verdict="{state.name.title()}"')
        for state in (State.FAILED, State.INCONCLUSIVE)
    )
    failing = f"{State.FAILED.value} * {series(metrics.FAILURE_INFO, where)}"
    recorded = f"{State.PASSED.value} * {series(metrics.NODE_PASSED, where)}"
    return f"max by ({RACK}) ({failing} or {newest(verdicts, where)} or {recorded})"


def since_validation(where: str) -> str:
    times = f"{shown(metrics.LAST_COMPLETION, where)} or {series(metrics.NODE_LAST_PASS, where)}"
    return f"time() - max by ({RACK}) ({times})"


def against_threshold(where: str) -> str:
    """Each rack's lowest bandwidth as a share of the least that passes."""
    ratio = f"{series(metrics.BUS_BANDWIDTH, where)} / {series(metrics.BANDWIDTH_THRESHOLD, where)}"
    return f"min by ({RACK}) {newest(ratio, where)}"


def failures(where: str) -> str:
    return f"max by ({RACK}, node, gpu, nic, kind, report) ({series(metrics.FAILURE_INFO, where)})"

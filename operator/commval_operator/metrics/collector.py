"""Turns the controller's latest snapshot into Prometheus samples, at each scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import product
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from commval import __version__
from commval.api.status import GroupPhase, Phase
from commval.report.model import Scope, Verdict
from commval_operator.controller.loop import Controller
from commval_operator.metrics import table
from commval_operator.metrics.table import Metric
from commval_operator.model import names
from commval_operator.model.history import VERSIONED
from commval_operator.model.records import NodeRecord
from commval_operator.model.snapshot import Snapshot, Validation
from commval_operator.model.stored import Result, Roster
from commval_operator.model.wording import setup_error
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.link_errors import decaying_links
from commval_operator.policy.health.state import NodeState
from commval_operator.policy.health.summary import WINDOW_DAYS, summary
from commval_operator.policy.health.versions import versions_of

Sample = tuple[Metric, tuple[str, ...], float]
_GIGA = 1e9
_LINKS_OF_A_NODE = 4
"""A rack has 1,296 links, and a failing switch may set off all."""


def _current_results(validations: list[Validation]) -> Iterator[tuple[Validation, Result]]:
    """Without the groups that a schedule's later run no longer has, as a mended `no-clique`."""
    latest: dict[tuple[str, str], Roster] = {}
    for validation in validations:
        if validation.schedule and validation.roster and validation.status.phase.is_final:
            key = (validation.meta.namespace, validation.schedule)
            if key not in latest or latest[key].created_at < validation.roster.created_at:
                latest[key] = validation.roster
    for validation in validations:
        key = (validation.meta.namespace, validation.schedule or "")
        ended = validation.status.phase.is_final and key in latest
        outdated = ended and validation.meta.created_at <= latest[key].created_at
        stored = (group.result for group in validation.groups.values() if group.result)
        for result in (*stored, *_unstored_results(validation)):
            if result.verdict and (not outdated or result.group in latest[key].by_name):
                yield validation, result


def _unstored_results(validation: Validation) -> list[Result]:
    """Groups that ended in the status alone, which must not leave an earlier pass on show."""
    status, counts = validation.status, validation.status.counts
    if status.completion_time is None:
        return []
    # The status has the word, unless it is cut short: ConfigMaps may go before their validation.
    groups = [each.name for each in status.groups if each.phase is GroupPhase.INCONCLUSIVE]
    if counts is None or len(groups) < counts.inconclusive:
        groups = list(validation.groups) if validation.roster or counts else [names.TARGET_GROUP]
    why = setup_error(str(status.message), "See the validation's status.")
    return [
        Result.without_report(name, validation.spec.backend, status.completion_time, why)
        for name in groups
        if not (name in validation.groups and validation.groups[name].result)
    ]


def _newest_results(
    snapshot: Snapshot, *, passive: bool
) -> dict[tuple[str, ...], tuple[str, Result]]:
    """By their labels, each with the name of its validation."""
    newest: dict[tuple[str, ...], tuple[str, Result]] = {}
    own = [each for each in snapshot.validations if each.spec.is_passive is passive]
    for validation, result in _current_results(own):
        meta = validation.meta
        gate = validation.gate and validation.gate.partition("/")[2]
        key = (
            meta.namespace,
            validation.schedule or gate or meta.name,
            result.group,
            result.backend,
        )
        if key not in newest or newest[key][1].completed_at < result.completed_at:
            newest[key] = (meta.name, result)
    return newest


def _result_samples(snapshot: Snapshot) -> Iterator[Sample]:
    for key, (_, result) in _newest_results(snapshot, passive=True).items():
        yield table.READING_VERDICT, (*key[:-1], str(result.verdict)), 1
    for key, (report, result) in _newest_results(snapshot, passive=False).items():
        for verdict in Verdict:
            yield table.GROUP_VERDICT, (*key, verdict), verdict is result.verdict
        yield (
            table.GROUP_REHEARSAL,
            key,
            not snapshot.settings.counts(rehearsal=result.is_rehearsal),
        )
        kind = result.findings[0].kind if result.findings else ""
        yield table.GROUP_INFO, (*key, report, kind, str(result.ranks)), 1
        yield table.LAST_COMPLETION, key, result.completed_at.timestamp()
        for workload, passed in result.workloads.items():
            yield table.WORKLOAD_PASSED, (*key, workload), passed
        for node, gbps in result.node_bandwidth_gbps.items():
            yield table.NODE_BANDWIDTH, (*key, node), gbps * _GIGA
        for node, nics in result.nic_bandwidth_gbps.items():
            for nic, gbps in nics.items():
                yield table.NIC_BANDWIDTH, (*key, node, nic), gbps * _GIGA
        for line in result.headlines:
            case = (*key, line.workload, line.collective, str(line.size_bytes))
            if line.bandwidth_gbps is not None:
                yield table.BUS_BANDWIDTH, case, line.bandwidth_gbps * _GIGA
            if line.threshold_gbps is not None:
                yield table.BANDWIDTH_THRESHOLD, case, line.threshold_gbps * _GIGA
            if line.time_us is not None:
                yield table.LATENCY, case, line.time_us / 1e6


def _node_samples(health: FleetHealth, now: datetime) -> Iterator[Sample]:
    """A departed node's record waits for it, but nobody can act on an alert about it."""
    alike = Counter[tuple[str, ...]]()
    for name, node in health.nodes.items():
        entry, waits = health.entries.get(name), health.waits.get(name, [])
        if not (node.has_gpus or entry or waits):
            continue
        rack, state = health.rack_of(name), health.of(name).state
        yield table.NODE_STATE, (rack, name, state), 1
        if versions := versions_of(name, health):
            alike[rack, *(versions.get(key, "") for key in VERSIONED)] += 1
        for gate, pending in waits:
            key = (gate.meta.namespace, gate.meta.name, rack, name)
            yield table.GATE_WAIT, key, pending.since.timestamp()
            yield table.GATE_ATTEMPTS, key, pending.attempts
        if entry:
            home = health.homes[name].namespace if name in health.homes else health.namespaces[0]
            yield from _record_samples(
                (home, entry.group or rack, entry.backend, name), entry, state
            )
            growing = Counter(decaying_links(entry, node, now)).most_common(_LINKS_OF_A_NODE)
            for (gpu, link), readings in growing:
                yield table.LINK_ERRORS_GROWING, (rack, name, str(gpu), str(link)), readings
            for part in (each for each in entry.parts if each.failed_at and not each.removed):
                yield (
                    table.GPU_FAILURES,
                    (rack, name, str(part.gpu), part.serial or ""),
                    len(part.failed_at),
                )
    yield from ((table.NODES_BY_VERSION, labels, count) for labels, count in alike.items())
    for gate in health.gates:
        for each in gate.status.conditions:
            key_of_gate = (gate.meta.namespace, gate.meta.name, each.reason)
            yield table.GATE_READY, key_of_gate, each.status == "True"


def _record_samples(key: tuple[str, ...], entry: NodeRecord, state: NodeState) -> Iterator[Sample]:
    if state in (NodeState.FIT, NodeState.FAILED):
        yield table.NODE_PASSED, key, state is NodeState.FIT
    if entry.last_pass:
        yield table.NODE_LAST_PASS, key, entry.last_pass.timestamp()
    for failure in entry.failures:
        named = failure.scope is not Scope.GROUP
        gpu = "" if failure.gpu is None else str(failure.gpu)
        place = (failure.namespace, failure.group, entry.backend, key[-1] if named else "")
        part = (*place, gpu, failure.nic or "")
        yield table.FAILURE_INFO, (*part, failure.kind, failure.scope, failure.validation), 1
        if named:
            yield table.SUSPECT, (*part, failure.kind), 1


def _week_samples(health: FleetHealth, now: datetime) -> Iterator[Sample]:
    week = summary(health, health.entries, now - timedelta(days=WINDOW_DAYS), now)
    for kind, failures in week.by_kind.items():
        for outcome, count in failures.outcomes.items():
            yield table.WEEK_FAILURES, (kind, outcome), count
    yield table.WEEK_OUT_OF_SERVICE, ("held",), week.gpu_hours_held * 3600
    yield table.WEEK_OUT_OF_SERVICE, ("quarantined",), week.gpu_hours_quarantined * 3600
    for statistic, seconds in (
        ("median", week.failures.median_repair_seconds),
        ("longest", week.failures.longest_repair_seconds),
    ):
        if seconds is not None:
            yield table.WEEK_REPAIR, (statistic,), seconds
    yield table.WEEK_INCOMPLETE, (), len(week.incomplete)


def _samples(controller: Controller) -> Iterator[Sample]:
    yield table.BUILD_INFO, (__version__,), 1
    yield table.RECONCILES, (), controller.passes
    yield table.ERRORS, (), controller.errors
    for (method, code), count in controller.client.request_counts().items():
        yield table.API_REQUESTS, (method, str(code)), count
    if controller.observed_at:
        yield table.LAST_RECONCILE, (), controller.observed_at.timestamp()
    if snapshot := controller.snapshot:
        phases = Counter((v.meta.namespace, v.status.phase) for v in snapshot.validations)
        for key in product(snapshot.settings.namespaces, Phase):
            yield table.VALIDATIONS, key, phases[key]
        yield from _result_samples(snapshot)
        yield from _node_samples(health := FleetHealth.in_snapshot(snapshot), snapshot.now)
        if snapshot.nodes is not None:
            yield from _week_samples(health, snapshot.now)


class OperatorCollector(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Family]:
        # A sample that comes twice, as a rack's failure does for each of its nodes, counts once.
        values: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for metric, labels, value in _samples(self._controller):
            values[metric.name][labels] = value
        for metric in table.METRICS:
            kind = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.labels)
            for labels, value in values[metric.name].items():
                family.add_metric(labels, float(value))
            yield family


def serve_metrics(controller: Controller, address: str, port: int) -> WSGIServer:
    registry = CollectorRegistry()
    registry.register(OperatorCollector(controller))
    ProcessCollector(registry=registry)
    return start_http_server(port, address, registry)[0]

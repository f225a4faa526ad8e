"""Small snapshots for the policies."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from commval.api.model import Backend, WorkloadType
from commval.api.status import ValidationStatus
from commval.loading.loader import parse_spec
from commval.report.model import FindingKind, Scope, Suspect, Verdict
from commval_operator.metrics.collector import OperatorCollector
from commval_operator.model import names
from commval_operator.model.requirement import ANY_FIGURE, STANDARD, Interconnect, RunCoverage
from commval_operator.model.snapshot import (
    Children,
    ClusterCapabilities,
    Fleet,
    Group,
    Meta,
    Node,
    Pod,
    Record,
    Snapshot,
    Validation,
)
from commval_operator.model.stored import FindingSummary, Result, Roster, RosterGroup, Run
from commval_operator.model.taints import HOLD_TAINT
from commval_operator.model.usage import Tenant
from commval_operator.policy.health.commit import commit
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.runs.progress import follow
from commval_operator.settings import Settings

NOW = datetime(2026, 3, 10, 2, 0, tzinfo=UTC)
SETTINGS = Settings(("ns",), "image", node_actions=True, max_quarantined_nodes=3)
BANDWIDTH, ALLREDUCE = WorkloadType.MNNVL_BANDWIDTH, WorkloadType.ALLREDUCE


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def node(name, clique="c.1", rack=None, product="NVIDIA-GB200", gpus=4, labels=(), **fields):
    given = {names.CLIQUE_LABEL: clique, "rack": rack, names.PRODUCT_LABEL: product, **dict(labels)}
    fields = {"allocatable_gpus": gpus, "installed_gpus": gpus} | fields
    return Node(name, {key: value for key, value in given.items() if value}, **fields)


def rack(name, size=18, **options):
    options = {"clique": f"{name}.1", "rack": name} | options
    return [node(f"{name}-{number:02}", **options) for number in range(size)]


def by_name(nodes):
    return {each.name: each for each in nodes}


def meta(name="v", age=0, **fields):
    return Meta("ns", name, f"uid-{name}", after(-age), **fields)


def run(nodes=("a", "b"), **fields):
    return Run(
        **{
            "nodes": list(nodes),
            "ranks_per_node": 4,
            "reach": Interconnect.CLIQUE,
            "started_at": NOW,
        }
        | fields
    )


def worker(on="a", **fields):
    fields = {"uid": f"uid-{on}", "created_at": NOW, "ready": True, "started": True} | fields
    return Pod(name=f"worker-{on}", role=names.WORKER, node=on, **fields)


def launcher(**fields):
    return Pod("launcher", "uid-l", names.LAUNCHER, NOW, **{"node": "a", "started": True} | fields)


def finding(*suspects, kind=FindingKind.LOW_BANDWIDTH, workloads=(BANDWIDTH,)):
    return FindingSummary(
        kind=kind,
        scope=Scope.GPU if suspects else Scope.GROUP,
        suspects=[Suspect(node=name, gpu=1) for name in suspects],
        workloads=list(workloads),
    )


def coverage(nodes=("a", "b"), at=0, **fields):
    """That of a run of both workloads, which is enough to make its nodes fit."""
    defaults = {
        "started_at": after(at),
        "nodes": list(nodes),
        "reach": Interconnect.CLIQUE if len(nodes) > 1 else Interconnect.NODE,
        "cases": {name: {"large": 3, STANDARD: 1} for name in (BANDWIDTH, ALLREDUCE)},
        "speeds": {BANDWIDTH: {ANY_FIGURE: 1}},
        "large": True,
    }
    return RunCoverage(**defaults | fields)


def result(*findings, nodes=("a", "b"), at=0, **fields):
    """Fields of RunCoverage go into its coverage."""
    verdicts = [Verdict.PASSED, *(each.kind.verdict for each in findings)]
    covered = {key: fields.pop(key) for key in fields.keys() & RunCoverage.model_fields.keys()}
    defaults = {
        "group": "rack",
        "verdict": max(verdicts, key=lambda verdict: verdict.severity),
        "backend": Backend.CUDA,
        "completed_at": after(at),
        "nodes": list(nodes),
        "findings": list(findings),
        "coverage": coverage(nodes, at, **covered),
    }
    return Result(**defaults | fields)


def validation(nodes, name="v", age=0, **spec):
    """One whose groups are chosen, and all waiting."""
    parsed = parse_spec(spec)
    roster = Roster(created_at=NOW, groups=form_groups(parsed, by_name(nodes)))
    groups = {g.name: Group(g.name, f"{name}-{g.name}", Children(NOW)) for g in roster.groups}
    identity = meta(name, age, finalizers=(names.FINALIZER,))
    return Validation(identity, parsed, ValidationStatus(), roster=roster, groups=groups)


def with_group(of, name, **fields):
    return replace(of, groups={**of.groups, name: replace(of.groups[name], **fields)})


def usage(busy):
    return {name: Tenant(f"team/job-{name}") for name in busy}


def snapshot(nodes, /, *validations, busy=(), **fields):
    defaults = {
        "now": NOW,
        "settings": SETTINGS,
        "capabilities": {"ns": ClusterCapabilities()},
        "fleet": Fleet(by_name(nodes), NOW, usage(busy), after(5)),
        "usage": usage(busy),
    }
    return Snapshot(validations=list(validations), **defaults | fields)


def followed(spec, group, its_run, fleet=None):
    """What becomes of a run that no job is in the way of."""
    return follow(spec, group, its_run, snapshot([], fleet=fleet), None)


def scrape(seen):
    """By metric, each sample's labels and value, as Prometheus reads them."""
    client = SimpleNamespace(request_counts=dict)
    controller = SimpleNamespace(client=client, snapshot=seen, passes=0, errors=0, observed_at=None)
    text = generate_latest(OperatorCollector(controller)).decode()
    families = text_string_to_metric_families(text)
    return {family.name: [(s.labels, s.value) for s in family.samples] for family in families}


def marked(of, quarantine=None, hold=None, held=False, reservation=None):
    """The node with exactly these of commval's marks."""
    taints = tuple(each for each in of.taints if each.key != HOLD_TAINT.key) + (HOLD_TAINT,) * held
    taints += (HOLD_TAINT._replace(value=reservation),) * bool(reservation)
    return replace(of, quarantine=quarantine, hold=hold, taints=taints)


def health_of(records=(), nodes=()):
    return FleetHealth(records, by_name(nodes), SETTINGS.namespaces)


def committed(outcome, health, name="v", settings=SETTINGS, **spec):
    """The action that stores a result of a validation with this spec."""
    roster = Roster(created_at=NOW, groups=[RosterGroup(name=outcome.group, nodes=outcome.nodes)])
    owner = Validation(meta(name), parse_spec(spec), ValidationStatus(), roster=roster)
    return commit(outcome, owner, health, settings)


def written(records, writes):
    stored = {(each.namespace, each.name): each.nodes for each in records}
    for namespace, name, _, entries in writes:
        both = stored.get((namespace, name), {}) | entries
        stored[namespace, name] = {key: entry for key, entry in both.items() if entry}
    return [Record(*place, "1", entries) for place, entries in stored.items() if entries]


def records_after(*results, records=(), nodes=(), **spec):
    for place, each in enumerate(results):
        action = committed(each, health_of(records, nodes), f"v{place}", **spec)
        records = written(records, action.writes)
    return records


def entries_after(*results, **options):
    return health_of(records_after(*results, **options)).entries


def failing(*results, **options):
    """The nodes that have a failure after these results."""
    return sorted(n for n, entry in entries_after(*results, **options).items() if entry.failures)

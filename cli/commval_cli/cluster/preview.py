"""What a validation would do now, by the operator's own policies. It changes nothing."""

from dataclasses import replace
from datetime import UTC, datetime

from commval.api.model import Model
from commval.api.spec import FailureAction, ValidationSpec
from commval.errors import InputError
from commval.hosts import fold_hosts
from commval.loading.loader import Resource
from commval.report.model import Finding
from commval_cli.cluster.installation import Operator, find_installations, readable_records
from commval_operator.kube import manifests
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.fleet import read_all_nodes, with_usage
from commval_operator.kube.kinds import DOMAINS, MPI_JOBS, PODS
from commval_operator.kube.kueue import read_flavor_labels, read_queues
from commval_operator.kube.networks import with_networks
from commval_operator.model.snapshot import ClusterCapabilities, Fleet, Meta
from commval_operator.model.stored import Nics, RosterGroup
from commval_operator.model.wording import setup_error
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.placement.labels import SET_UP_PRODUCTS
from commval_operator.policy.placement.nics import may_use_network
from commval_operator.policy.placement.node_selection import (
    NodeSelection,
    needs_usage,
    select_nodes,
)
from commval_operator.policy.racks import in_order
from commval_operator.policy.validation import NO_CONSENT
from commval_operator.settings import Settings


class GroupPreview(Model):
    name: str
    nodes: list[str]
    ranks: int = 0
    cases: int = 0
    network: Nics | None = None
    left_out: dict[str, str]
    findings: list[Finding]
    manifests: list[Json] = []


class Preview(Model):
    name: str
    namespace: str
    groups: list[GroupPreview]
    not_selected: list[str]
    """GPU nodes that the target does not cover."""
    warnings: list[str]


def preview(client: Client, resource: Resource, namespace: str) -> Preview:
    now = datetime.now(UTC)
    spec = manifests.scheduled_spec(resource.schedule) if resource.schedule else resource.spec
    settings, warnings = _operator_settings(client, spec, namespace)
    spec = settings.with_defaults(spec)
    if resource.gate:
        target = spec.target.model_copy(update={"node_selector": resource.gate.node_selector})
        spec = spec.model_copy(update={"target": target})
        warnings.append("A gate tests only the nodes that join or change. This is if all did.")
        if not settings.node_actions:
            warnings.append("The gate will hold no node, as the chart's nodeActions are off.")
    fleet = Fleet(read_all_nodes(client), now)
    if needs_usage(spec):
        fleet = with_usage(client, fleet)
    capabilities = ClusterCapabilities(
        mpi_jobs=client.serves(MPI_JOBS, namespace),
        compute_domains=client.serves(DOMAINS, namespace),
        queues=read_queues(client, namespace) if spec.queue_name else frozenset(),
    )
    if spec.queue_name:
        try:
            capabilities = replace(capabilities, flavor_labels=read_flavor_labels(client))
        except ApiError as error:
            warnings.append(f"The pods may get a nodeSelector that is not shown: {error}")
    if may_use_network(spec):
        try:
            capabilities = with_networks(client, namespace, capabilities)
        except ApiError as error:
            warnings.append(f"The operator may choose other NICs than are shown: {error}")
    records = readable_records(client, Operator(namespace, settings))
    health = FleetHealth(records, fleet.nodes, settings.namespaces, (), settings.defaults)
    meta = Meta(namespace, resource.name, uid="plan", created_at=now)
    groups = []
    for entry in form_groups(spec, fleet.nodes):
        selection = select_nodes(spec, entry, fleet, capabilities, health, (), now)
        groups.append(_group(meta, spec, entry, selection, settings))
    planned = (fleet.nodes[name] for group in groups for name in (*group.nodes, *group.left_out))
    if resource.gate and (unknown := [node.name for node in planned if not node.product]):
        warnings.append(f"{SET_UP_PRODUCTS} It is missing on {fold_hosts(unknown)}.")
    if job := next((group.manifests[-1] for group in groups if group.manifests), None):
        warnings += _admission_warnings(client, job)
    covered = {name for group in groups for name in (*group.nodes, *group.left_out)}
    rest = [n.name for n in in_order(fleet.nodes) if n.has_gpus and n.name not in covered]
    return Preview(
        name=meta.name, namespace=namespace, groups=groups, not_selected=rest, warnings=warnings
    )


def _operator_settings(
    client: Client, spec: ValidationSpec, namespace: str
) -> tuple[Settings, list[str]]:
    unknown = Settings((namespace,), workloads_image="WORKLOADS-IMAGE")
    try:
        installed = find_installations(client, namespace)
    except ApiError as error:
        return unknown, [f"The operator's settings cannot be read: {error}"]
    settings = next((i.settings for i in installed if namespace in i.settings.namespaces), None)
    if settings is None:
        return unknown, [f"No operator serves namespace {namespace}. See `commval doctor`."]
    if spec.is_passive and not settings.passive:
        return settings, [f"{NO_CONSENT.message} {NO_CONSENT.next_step}"]
    if spec.on_failure.action is not FailureAction.NONE and not settings.node_actions:
        return settings, ["onFailure will do nothing, as the chart's nodeActions are off."]
    return settings, []


def _group(
    meta: Meta,
    spec: ValidationSpec,
    entry: RosterGroup,
    selection: NodeSelection,
    settings: Settings,
) -> GroupPreview:
    run = selection.run
    reasons = {name: why.reason for name, why in selection.ineligible.items()}
    reasons |= dict.fromkeys(selection.busy, "is in use")
    nodes = run.nodes if run else []
    otherwise = "is in a group that cannot run" if selection.findings else "has too few idle mates"
    left_out = {name: reasons.get(name, otherwise) for name in entry.nodes if name not in nodes}
    group = GroupPreview(
        name=entry.name, nodes=nodes, left_out=left_out, findings=selection.findings
    )
    if run is None:
        return group
    try:
        plan = manifests.plan_for(spec, entry.name, run)
        jobs = (
            [manifests.reader_pod(meta, entry.name, spec, run, node, settings) for node in nodes]
            if spec.is_passive
            else [manifests.mpi_job(meta, spec, run, plan, settings)]
        )
    except InputError as error:
        group.findings.append(setup_error(f"It cannot run: {error}", "Change the target."))
        group.nodes = []
        return group
    group.ranks, group.network = 0 if spec.is_passive else plan.world_size, run.nics
    group.cases = sum(not case.not_applicable for each in plan.workloads for case in each.cases)
    domain = manifests.compute_domain(meta, plan) if run.compute_domain else None
    group.manifests = [
        *filter(None, [domain, manifests.claim_template(meta, entry.name, run)]),
        *jobs,
    ]
    for manifest in group.manifests:
        del manifest["metadata"]["ownerReferences"]
    return group


def _admission_warnings(client: Client, job: Json) -> list[str]:
    """Shows one pod to the API server as a dry run, which meets Pod Security and quotas."""
    is_pod = job["kind"] == PODS.name
    template = job if is_pod else job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]
    where = {"generateName": "commval-plan-", "namespace": job["metadata"]["namespace"]}
    pod = PODS.body(metadata=template["metadata"] | where, spec=template["spec"])
    try:
        client.create(PODS, pod, dry_run=True)
    except ApiError as error:
        if "cannot create resource" not in str(error):
            return [
                f"The API server would refuse the {'readers' if is_pod else 'workers'}: {error}"
            ]
    return []

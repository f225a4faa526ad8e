"""What Kueue offers, and why it keeps an MPIJob waiting."""

from collections.abc import Iterable

from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import FLAVOR_VERSIONS, QUEUE_VERSIONS, WORKLOAD_VERSIONS
from commval_operator.kube.versions import of_any_version
from commval_operator.model.snapshot import QueueReason

_JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
_JOBS_IN_URL = 100


def read_queues(client: Client, namespace: str) -> frozenset[str]:
    queues = of_any_version(client, QUEUE_VERSIONS, namespace)
    return frozenset(queue["metadata"]["name"] for queue in queues)


def read_flavor_labels(client: Client) -> frozenset[str]:
    """The keys of the node labels that tell Kueue's flavors apart."""
    flavors = of_any_version(client, FLAVOR_VERSIONS)
    return frozenset(key for each in flavors for key in each.get("spec", {}).get("nodeLabels", {}))


def read_reasons(client: Client, namespace: str, job_uids: Iterable[str]) -> dict[str, QueueReason]:
    """By the UID of each MPIJob that Kueue has made a Workload for."""
    uids, reasons = sorted(job_uids), {}
    for start in range(0, len(uids), _JOBS_IN_URL):
        selector = f"{_JOB_UID_LABEL} in ({','.join(uids[start : start + _JOBS_IN_URL])})"
        for workload in of_any_version(client, WORKLOAD_VERSIONS, namespace, labels=selector):
            reasons[workload["metadata"]["labels"][_JOB_UID_LABEL]] = _reason(workload)
    return reasons


def _reason(workload: Json) -> QueueReason:
    status = workload.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions") or []}
    quota = conditions.get("QuotaReserved", {})
    if quota.get("status") != "True":
        return QueueReason(quota.get("reason", ""), quota.get("message", ""))
    checks = (
        f"admission check {each['name']} is {each['state']}. {each.get('message', '')}".strip(". ")
        for each in status.get("admissionChecks") or []
        if each["state"] != "Ready"
    )
    return QueueReason("AdmissionChecks", "; ".join(checks))

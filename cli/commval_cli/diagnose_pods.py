"""`commval diagnose --pods`. It only reads the job."""

from typing import NamedTuple

from commval.api.findings import Verdict, worst
from commval.diagnosis import diagnose
from commval.diagnosis.files import JobFiles
from commval.diagnosis.pods import place_on_nodes
from commval.errors import InputError
from commval.hosts import fold_hosts, natural
from commval.report.model import Report
from commval_cli.cluster.installation import connection, find_operator, read_health
from commval_cli.cluster.job_logs import read_attempt
from commval_cli.cluster.job_nodes import (
    command_for,
    node_detail,
    read_passively,
    standing_failures,
)
from commval_cli.cluster.nodes import matching_pods
from commval_operator.kube.client import ApiError
from commval_operator.policy.health.fleet import FleetHealth


class Where(NamedTuple):
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    pods_namespace: str | None


def report_on_pods(selector: str, where: Where, files: JobFiles, *, passive: bool) -> Report:
    """`files` holds what the user gave beside the pods."""
    with connection(where.kubeconfig, where.context) as client:
        items = matching_pods(client, selector, where.pods_namespace)
        operator, notes = find_operator(client, where.namespace), []
        try:
            health = read_health(client, operator)
            gpu_nodes = {name for name, node in health.nodes.items() if node.has_gpus}
        except ApiError as error:
            # A job's owner may see its pods, and not the nodes.
            notes.append(f"The nodes' health was not read: {error}")
            health = FleetHealth([], {}, operator.namespaces, (), None)
            gpu_nodes = {item["spec"].get("nodeName") for item in items} - {None}
        pods, of_pods, on_logs = read_attempt(client, items, gpu_nodes, files)
        notes += on_logs
        if not (pods or of_pods):
            raise InputError(f"none of the pods that match {selector} has run on a GPU node")
        nodes = sorted({pod.node for pod in pods} & health.nodes.keys(), key=natural)
        if health.nodes and (gone := {pod.node for pod in pods} - health.nodes.keys()):
            notes.append(f"The job ran on {fold_hosts(gone)}, which the cluster no longer has.")
        reading = read_passively(client, operator, health, nodes) if passive and nodes else None
    if isinstance(reading, str):
        notes.append(f"No passive reading was taken: {reading}")
    groups = reading.groups if isinstance(reading, Report) else []
    contents = files.finish()
    contents.failures += of_pods
    contents.job.has_every_log = not files.unread
    place_on_nodes(contents, pods)
    found = [*(e for group in groups for e in group.findings), *standing_failures(health, nodes)]
    report, suspects = diagnose(contents, files.unread, found)
    report.groups += groups
    report.verdict = worst([report.verdict, *(group.verdict for group in groups)])
    diagnosis = report.diagnosis
    assert diagnosis
    there = [name for name in suspects or () if name in health.nodes]
    shown = dict.fromkeys([*there, *filter(health.failures_of, nodes)])
    diagnosis.nodes = [node_detail(health, name) for name in shown]
    if groups and all(group.verdict is Verdict.PASSED for group in groups):
        notes.append("A passive reading of the job's nodes showed no fault. It tests no traffic.")
    diagnosis.notes += notes
    # With no suspect, any of its nodes may be at fault.
    if to_test := there or (nodes if suspects == [] else []):
        flags = ["-n", operator.others[0] if operator.is_absent else operator.namespace]
        flags += ["--context", where.context] if where.context else []
        diagnosis.command = command_for(to_test, health, flags)
    return report

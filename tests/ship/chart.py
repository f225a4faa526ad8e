"""Renders the chart with real Helm."""

import json
import subprocess

import yaml

from lab import tools
from lab.release import CHART

EVERY_OPTION = {
    option: {"enabled": True}
    for option in ("serviceMonitor", "prometheusRule", "dashboards", "networkPolicy")
}


def template(values, release="commval", namespace="commval", images=True):
    given = ["--set=operator.image=operator:1,workloads.image=workloads:1"] if images else []
    command = ["template", release, CHART, f"--namespace={namespace}", "--values=-", *given]
    return subprocess.run(
        [tools.fetch() / "helm", *command, "--kube-version=1.34.0"],
        input=json.dumps(values),
        env={"KUBECONFIG": "/dev/null"},
        capture_output=True,
        text=True,
    )


def render(values=None, **options):
    result = template(values or {}, **options)
    assert result.returncode == 0, result.stderr
    return [item for item in yaml.safe_load_all(result.stdout) if item]


def one(objects, kind):
    [found] = [item for item in objects if item["kind"] == kind]
    return found


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]

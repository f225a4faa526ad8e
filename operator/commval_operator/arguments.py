"""The operator's command line, which is the chart's to write."""

import argparse
import json
import re
from dataclasses import fields
from functools import partial
from typing import TypeVar

from commval.api.gate import HOLD_KEY, HOLD_KEY_ENDING, is_hold_key
from commval.errors import InputError
from commval.loading.problems import validate
from commval_operator.settings import Defaults, Passive, Settings

_ModelT = TypeVar("_ModelT", Defaults, Passive)


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a namespace's name")
    return text


def _deployment(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return _namespace(namespace), name


def _hold_key(text: str) -> str:
    if not is_hold_key(text):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in {HOLD_KEY_ENDING}")
    return text


def _chart_values(model: type[_ModelT], name: str, text: str) -> _ModelT:
    try:
        given = {key: value for key, value in json.loads(text).items() if value}
        return validate(model, given, name)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--namespace",
        action="append",
        type=_namespace,
        help="a namespace to serve; may be repeated (default: $POD_NAMESPACE)",
    )
    common.add_argument(
        "--log-level", default="info", choices=["debug", "info", "warning", "error"]
    )
    top = argparse.ArgumentParser(prog="python -m commval_operator")
    commands = top.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", parents=[common], help="run the operator")
    run.add_argument("--workloads-image", required=True)
    run.add_argument("--image-pull-policy", choices=["Always", "IfNotPresent", "Never"])
    run.add_argument("--image-pull-secret", action="append", default=[])
    run.add_argument("--idle-priority-class", help="a PriorityClass that never preempts")
    run.add_argument("--users-are-assigned", action="store_true", help="pods name no UID")
    run.add_argument("--node-actions", action="store_true", help="lets onFailure touch nodes")
    run.add_argument("--max-quarantined-nodes", type=int, default=10, metavar="N")
    run.add_argument("--max-held-nodes", type=int, default=Settings.max_held_nodes, metavar="N")
    run.add_argument("--max-held-racks", type=int, default=Settings.max_held_racks, metavar="N")
    run.add_argument("--hold-taint-key", type=_hold_key, default=HOLD_KEY, metavar="KEY")
    run.add_argument("--hold-annotations", type=json.loads, default={}, metavar="JSON")
    defaults = partial(_chart_values, Defaults, "defaults")
    run.add_argument("--defaults", type=defaults, default=Defaults(), metavar="JSON")
    run.add_argument(
        "--passive",
        type=partial(_chart_values, Passive, "passive"),
        metavar="JSON",
        help="lets profile: passive read GPUs that other pods hold",
    )
    run.add_argument(
        "--trust-rehearsals",
        action="store_true",
        help="for the lab: cpu runs and drills touch nodes and raise alerts",
    )
    run.add_argument("--bind-address", default="0.0.0.0")
    run.add_argument("--metrics-port", type=int, default=8080)
    run.add_argument("--health-port", type=int, default=8081)
    leave = commands.add_parser(
        "uninstall", parents=[common], help="stop the operator and its runs, and drop finalizers"
    )
    leave.add_argument("--deployment", required=True, type=_deployment, metavar="NAMESPACE/NAME")
    return top


def settings_from(arguments: argparse.Namespace, own_namespace: str) -> Settings:
    """Each setting is the flag of its name."""
    namespaces = tuple(dict.fromkeys(arguments.namespace or [own_namespace]))
    if arguments.command == "uninstall":
        return Settings(namespaces, workloads_image="", draining=True)
    given = {f.name: getattr(arguments, f.name) for f in fields(Settings) if f.name in arguments}
    return Settings(namespaces, image_pull_secrets=tuple(arguments.image_pull_secret), **given)

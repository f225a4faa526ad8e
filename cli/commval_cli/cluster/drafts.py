"""Validations that a command makes. They have no owner, and so count as a person's runs."""

from collections import Counter

import typer
import yaml

from commval.api.spec import GroupBy, ValidationSpec
from commval.errors import InputError
from commval.loading.loader import parse_spec
from commval_cli.output import tell
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import VALIDATIONS
from commval_operator.kube.parsing import parse_validation
from commval_operator.model import names
from commval_operator.model.snapshot import Node, Validation
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.subset import fit_to_subset
from commval_operator.policy.racks import is_tray

PEERS = 3
"""For a tray that would otherwise run alone, and so prove nothing about the fabric."""


def given(spec: ValidationSpec) -> Json:
    return spec.model_dump(mode="json", exclude_none=True, exclude_defaults=True)


def for_nodes(
    spec: ValidationSpec, named: list[Node], health: FleetHealth, peers: int | None
) -> ValidationSpec:
    group_by = spec.target.group_by
    if group_by is GroupBy.CLIQUE and not any(node.clique or is_tray(node) for node in named):
        group_by = GroupBy.NODE
    if peers is None and group_by is GroupBy.CLIQUE and not spec.is_passive:
        chosen = Counter(node.clique for node in named if node.clique)
        mates = [len(health.cliques[clique]) - count for clique, count in chosen.items()]
        peers = min(PEERS, *mates) if 1 in chosen.values() else 0
    # Checked again, as --peers may not go with the rest.
    return parse_spec(given(fit_to_subset(spec, named, peers or 0, group_by, health)))


def manifest_of(spec: ValidationSpec, namespace: str, prefix: str, metadata: Json) -> Json:
    """Its name is made from `prefix`, unless `metadata` has one."""
    identity = {} if "name" in metadata else {"generateName": names.prefix(prefix)}
    return VALIDATIONS.body(
        metadata=identity | {"namespace": namespace} | metadata, spec=given(spec)
    )


def submit(client: Client, manifest: Json, *, dry_run: bool) -> Validation:
    """Creates it. A dry run prints it, and exits."""
    if dry_run:
        typer.echo(yaml.safe_dump(manifest, sort_keys=False), nl=False)
        raise typer.Exit
    if not client.serves(VALIDATIONS, manifest["metadata"]["namespace"]):
        raise InputError("the cluster has no CommValidation CRD; install commval's chart")
    validation = parse_validation(client.create(VALIDATIONS, manifest))
    tell(f"Started {validation.meta.name} in namespace {validation.meta.namespace}.")
    return validation

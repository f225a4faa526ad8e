"""Which NICs the workers of a run over the network get, and why."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from commval.api.kubernetes import PassThrough
from commval.api.model import Backend
from commval.api.network import Network, NetworkPreset
from commval.api.spec import GroupBy, ValidationSpec
from commval.catalogue.workloads import WORKLOADS
from commval.hosts import fold_hosts
from commval.report.model import Finding
from commval.words import some
from commval_operator.model import names
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import ClusterCapabilities, Node
from commval_operator.model.stored import Nics
from commval_operator.model.wording import setup_error
from commval_operator.network.presets import Preset, presets
from commval_operator.policy.placement.eligibility import Ineligible

_MOST_NICS = 32
"""A node that offers more of a resource shares its NICs, and one of it gives them all."""
_DRA_NICS = "RDMA devices"
_OWN_CHOICES = {("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket"), ("NVIDIA_MOFED", "enabled")}
_SEE_DOCTOR = "`commval doctor` says what is missing. Or set network.preset to auto or none."


@dataclass(frozen=True)
class NicChoice:
    nics: Nics | None = None
    lacking: dict[str, Ineligible] = field(default_factory=dict)
    """The nodes on which a worker with these NICs could never start."""
    obstacle: Finding | None = None


def _tests_nics(spec: ValidationSpec) -> bool:
    return any(WORKLOADS[each.type].needs_nics for each in spec.workloads or ())


def may_use_network(spec: ValidationSpec) -> bool:
    target = spec.target
    by_hand = any(group.node_names for group in target.groups or ())
    return not spec.is_passive and (target.group_by is GroupBy.ALL or by_hand or _tests_nics(spec))


def is_over_network(spec: ValidationSpec, reach: Interconnect) -> bool:
    in_clique = reach is Interconnect.CLIQUE and _tests_nics(spec)
    return not spec.is_passive and (reach is Interconnect.NETWORK or in_clique)


def choose_nics(
    spec: ValidationSpec, nodes: list[Node], capabilities: ClusterCapabilities
) -> NicChoice:
    asked = spec.network or Network()
    if asked.preset is NetworkPreset.NONE:
        return _nothing("network.preset is none")
    if asked.preset is not NetworkPreset.AUTO:
        preset = next(each for each in presets() if each.name is asked.preset)
        if missing := _missing(preset, nodes, capabilities):
            message = f"The network preset {preset.name} does not fit: {missing}"
            return NicChoice(obstacle=setup_error(message, _SEE_DOCTOR))
        if preset.needs_privilege and not asked.privileged:
            return NicChoice(obstacle=setup_error(*_needs_privilege(preset)))
        return _apply(preset, "the spec names it", spec, nodes, capabilities)
    if own := next(_own_networking(spec), None):
        return _nothing(f"the spec sets the network up itself, with {own}")
    if spec.backend is Backend.CPU:
        return _nothing("a cpu rehearsal uses TCP")
    nearly = None
    for preset in presets():
        if (signs := _signs(preset, nodes)) is None:
            continue
        if obstacle := _fabric_obstacle(preset, nodes, capabilities):
            return NicChoice(obstacle=obstacle)
        if missing := _missing(preset, nodes, capabilities):
            nearly = nearly or (f"for {preset.name}, {missing}" if signs else None)
        elif preset.needs_privilege and not asked.privileged:
            nearly = ". ".join(_needs_privilege(preset)).removesuffix(".")
        else:
            usual = (f"{count} {name}" for name, count in _usual_offer(preset, nodes).items())
            why = f"the nodes have {some([*signs, *usual], 10)}"
            return _apply(preset, why, spec, nodes, capabilities)
    return _nothing(nearly or "the nodes offer no RDMA resource or device that a preset knows")


def _nothing(why: str) -> NicChoice:
    return NicChoice(Nics(why=why))


def _needs_privilege(preset: Preset) -> tuple[str, str]:
    assert preset.privileged
    return (
        f"Preset {preset.name} needs {preset.privileged.gives}",
        "Allow that with network.privileged, in a namespace whose Pod Security level permits it.",
    )


def _own_networking(spec: ValidationSpec) -> Iterator[str]:
    """Any device but a GPU may be a NIC, and nothing is added to what a user chose."""
    layers = spec.pod_overlay.layers(names.WORKER) if spec.pod_overlay else []
    given: PassThrough = {
        "metadata": {"annotations": spec.pod_annotations},
        "spec": {
            "volumes": spec.volumes,
            "resourceClaims": spec.resource_claims,
            "containers": [{"resources": spec.resources.model_dump() if spec.resources else {}}],
        },
    }
    for template in (given, *layers):
        pod, annotations = template.get("spec", {}), template.get("metadata", {}).get("annotations")
        yield from (key for key in names.NETWORK_ANNOTATIONS if key in (annotations or {}))
        yield from (key for key in ("resourceClaims", "hostNetwork") if pod.get(key))
        if "/dev/infiniband" in json.dumps(pod.get("volumes", [])):
            yield "/dev/infiniband"
        for resources in (each.get("resources", {}) for each in pod.get("containers", [])):
            asked = (*resources.get("limits", {}), *resources.get("requests", {}))
            yield from (key for key in asked if "/" in key and key != names.GPU_RESOURCE)
    yield from (each.name for each in spec.env if (each.name, each.value) in _OWN_CHOICES)


def _signs(preset: Preset, nodes: list[Node]) -> list[str] | None:
    """What shows that these nodes are the preset's platform. None if they are not."""
    for node in nodes:
        if preset.fabric and (fabric := node.labels.get(names.FABRIC_LABEL)):
            if fabric == preset.fabric:
                return [f"{names.FABRIC_LABEL}={fabric}"]
            continue
        labels = {key: node.labels.get(key) for key in preset.labels}
        if node.provider.startswith(preset.provider) and all(
            value and re.fullmatch(preset.labels[key], value) for key, value in labels.items()
        ):
            provider = [f"a providerID of {preset.provider}"] if preset.provider else []
            return [*provider, *(f"{k}={v}" for k, v in labels.items())]
    return None


def _fabric_obstacle(
    preset: Preset, nodes: list[Node], capabilities: ClusterCapabilities
) -> Finding | None:
    """Why nodes on the preset's fabric cannot run. Another preset would leave their NICs idle."""
    if not preset.fabric:
        return None
    if not _attached(preset, capabilities):
        if all(node.labels.get(names.FABRIC_LABEL) != preset.fabric for node in nodes):
            return None
        return setup_error(
            f"The nodes have {names.FABRIC_LABEL}={preset.fabric}, and the cluster has no network "
            f"like {preset.attachments}",
            "Name the rails' networks in podAnnotations, with the NICs in resources.",
        )
    if others := [node.name for node in nodes if _signs(preset, [node]) is None]:
        return setup_error(
            f"The group's nodes share no RDMA fabric: all but {fold_hosts(others)} are on "
            f"{preset.fabric}",
            f"Test each fabric by itself, with a nodeSelector on {names.FABRIC_LABEL}.",
        )
    return None


def _offer(preset: Preset, node: Node) -> dict[str, int]:
    if preset.device_class:
        return {_DRA_NICS: node.dra_nics} if node.dra_nics else {}
    return {
        name: 1 if preset.shared or preset.gke_interfaces or count > _MOST_NICS else count
        for name, count in node.devices
        if preset.resources and re.fullmatch(preset.resources, name)
    }


def _usual_offer(preset: Preset, nodes: list[Node]) -> dict[str, int]:
    offers = Counter(tuple(offer.items()) for node in nodes if (offer := _offer(preset, node)))
    return dict(max(offers, key=lambda o: (offers[o], sum(n for _, n in o), o), default=()))


def _attached(preset: Preset, capabilities: ClusterCapabilities) -> list[str]:
    known = (name for name, _ in capabilities.attachments)
    return [name for name in known if preset.attachments and re.fullmatch(preset.attachments, name)]


def _missing(preset: Preset, nodes: list[Node], capabilities: ClusterCapabilities) -> str | None:
    if preset.device_class and preset.device_class not in capabilities.device_classes:
        return f"the cluster has no DeviceClass {preset.device_class}"
    if not preset.needs_privilege and not _usual_offer(preset, nodes):
        pattern = re.sub(r"\\|\?P<\w+>", "", preset.resources or "")
        return f"no node offers {pattern or 'an RDMA device through DRA'}"
    if preset.attachments and not _attached(preset, capabilities):
        return f"the cluster has no network like {preset.attachments}"
    return None


def _apply(
    preset: Preset,
    why: str,
    spec: ValidationSpec,
    nodes: list[Node],
    capabilities: ClusterCapabilities,
) -> NicChoice:
    # Of a named preset, a spec that asks for devices itself gets only the settings.
    has_devices = any(each not in names.NETWORK_ANNOTATIONS for each in _own_networking(spec))
    usual = {} if has_devices else _usual_offer(preset, nodes)
    claims = usual.get(_DRA_NICS, 0)
    resources = {} if preset.device_class or preset.gke_interfaces else usual
    extra = preset.privileged if spec.network and spec.network.privileged else None
    notes = [preset.note] if preset.note else []
    if preset.privileged and not extra:
        notes.append(f"network.privileged would add {preset.privileged.gives}.")
    nics = Nics(
        preset=preset.name,
        why=why,
        notes=notes,
        resources=resources,
        device_class=preset.device_class if claims else None,
        device_count=claims,
        device_selector=preset.device_selector,
        annotations=_annotations(preset, usual, capabilities),
        env=extra.env if extra and extra.env else preset.env,
        overlay=extra.worker if extra else {},
    )
    lacking = {}
    for node in nodes:
        offer = _offer(preset, node)
        if name := next((k for k, count in usual.items() if offer.get(k, 0) < count), None):
            lacking[node.name] = Ineligible(
                f"offers {offer.get(name, 0)} of {usual[name]} {name}",
                "Check the node's NICs with `ibstat`, and the plugin or driver that offers them.",
            )
    return NicChoice(nics, lacking)


def _annotations(
    preset: Preset, usual: dict[str, int], capabilities: ClusterCapabilities
) -> dict[str, str]:
    if preset.gke_interfaces and usual:
        matches = (re.fullmatch(preset.resources or "", name) for name in usual)
        rails = sorted({match["network"] for match in matches if match})
        # As in Google's manifests, where eth1 is kept for a second gVNIC.
        named = {"eth0": "default"} | {f"eth{n}": rail for n, rail in enumerate(rails, start=2)}
        interfaces = [{"interfaceName": k, "network": v} for k, v in named.items()]
        return {
            "networking.gke.io/default-interface": "eth0",
            names.GKE_NETWORKS_ANNOTATION: json.dumps(interfaces),
        }
    # Multus moves one device into the pod for each mention of a network that has a resource.
    by_resource = {resource: name for name, resource in reversed(capabilities.attachments)}
    networks = _attached(preset, capabilities) or [
        by_resource[name] for name, n in usual.items() if name in by_resource for _ in range(n)
    ]
    return {names.MULTUS_ANNOTATION: ",".join(networks)} if networks else {}

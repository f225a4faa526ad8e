"""Whether a retest has released its node."""

from dataclasses import replace

from commval_operator.commands.fleet_view import FleetView
from commval_operator.commands.waiting import polled
from commval_operator.kube.client import Client
from commval_operator.kube.fleet import read_nodes
from commval_operator.policy.results.failures import what_clears


def why_not_released(view: FleetView, name: str) -> str | None:
    node = view.nodes[name]
    if failures := view.failures_of(name):
        worst = max(failures, key=lambda each: each.repeated)
        return f"its {worst.kind} stands until {what_clears(worst)}"
    if waits := view.unmet_waits(name):
        return f"gate {waits[0].gate.key} needs a pass on GPUs whose speed was judged"
    if node.hold and node.is_held_by_hand:
        return f"it is held by hand ({node.hold.reason}), which `commval release {name}` lifts"
    if node.is_held or node.quarantine:
        return f"it still has commval's marks, which `commval release {name}` takes off"
    return None


def await_lifting(client: Client, view: FleetView, name: str, timeout: float) -> FleetView:
    """The view once a gate that the node has passed has taken its taint off."""
    node = view.nodes[name]
    if node.is_held and not node.is_held_by_hand and name in view.waits:
        for seen in polled(lambda: read_nodes(client, [name]), timeout):
            if not (node := seen.get(name, node)).is_held:
                break
    return replace(view, nodes=view.nodes | {name: node})

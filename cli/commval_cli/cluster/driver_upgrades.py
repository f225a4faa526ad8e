"""`doctor`'s checks of what would halt GPU Operator's rollout of a driver."""

from commval.hosts import fold_hosts
from commval.words import some
from commval_cli.cluster.answers import Answer, Health
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import Kind
from commval_operator.kube.versions import of_any_version
from commval_operator.model.names import UPGRADE_STATE_LABEL
from commval_operator.model.snapshot import Node

CLUSTER_POLICIES = Kind("nvidia.com/v1", "ClusterPolicy", "clusterpolicies")
DRIVERS = Kind("nvidia.com/v1alpha1", "NVIDIADriver", "nvidiadrivers")
_VALUES = """\
# For GPU Operator's chart
driver:
  upgradePolicy:
    gpuPodDeletion: {deleteEmptyDir: true}
"""


def upgrade_policy(client: Client) -> Answer:
    """Whether an upgrade can evict commval's workers, which have an emptyDir."""
    automatic = {name: each for name, each in _policies(client).items() if each.get("autoUpgrade")}
    if not automatic:
        return Answer(Health.OK, "GPU Operator upgrades no driver by itself")
    if not (sparing := [name for name, each in automatic.items() if not _evicts_empty_dirs(each)]):
        return Answer(Health.OK, "it evicts GPU pods that have an emptyDir")
    return Answer(
        Health.WARNING,
        f"{some(sparing)} evicts no pod that has an emptyDir, as commval's workers do. An upgrade "
        "that meets one leaves its node cordoned, and keeps the next from its turn",
        "Let it evict them. It then also evicts your own GPU pods that have one:",
        _VALUES,
    )


def upgrade_state(nodes: list[Node]) -> Answer:
    stuck = [n.name for n in nodes if n.labels.get(UPGRADE_STATE_LABEL) == "upgrade-failed"]
    if not stuck:
        return Answer(Health.OK, "no node's driver upgrade has failed")
    return Answer(
        Health.WARNING,
        f"upgrade-failed on {fold_hosts(stuck)}. Each keeps one of the rollout's places",
        "Mend what the node's events or its driver pod's log show, then run "
        f"`kubectl label node NODE {UPGRADE_STATE_LABEL}=upgrade-required --overwrite`.",
    )


def _policies(client: Client) -> dict[str, Json]:
    """The upgrade policies in force, by the object that has each."""
    policies, shared = {}, {"autoUpgrade": True}
    for item in of_any_version(client, [CLUSTER_POLICIES]):
        driver = item["spec"].get("driver", {})
        shared = driver.get("upgradePolicy", {})
        if not driver.get("useNvidiaDriverCRD"):
            name = f"ClusterPolicy {item['metadata']['name']}"
            return {name: shared} if driver.get("enabled", True) else {}
    # Before 26.7 an NVIDIADriver has no policy of its own.
    for item in of_any_version(client, [DRIVERS]):
        name = f"NVIDIADriver {item['metadata']['name']}"
        policies[name] = item["spec"].get("upgradePolicy", shared)
    return policies


def _evicts_empty_dirs(policy: Json) -> bool:
    """A drain, if it is on, is tried once the deletion of GPU pods has failed."""
    deletion, drain = policy.get("podDeletion", {}), policy.get("drain", {})
    return bool(
        deletion.get("deleteEmptyDir") or (drain.get("enable") and drain.get("deleteEmptyDir"))
    )

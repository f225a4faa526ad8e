"""What the chart tells the operator."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    namespaces: tuple[str, ...]
    workloads_image: str
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    idle_priority_class: str | None = None
    """A PriorityClass that never preempts, for the pods of onlyIdle runs."""
    node_actions: bool = False
    max_quarantined_nodes: int = 10
    trust_rehearsals: bool = False
    """For the lab: cpu runs and drills count like real runs, and so touch nodes and alert."""
    draining: bool = False
    """Set while uninstalling: every validation and schedule is treated as suspended."""

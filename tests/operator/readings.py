"""A Site whose passive readers end when the test says so, with simulated readings of its GPUs."""

from commval.api.spec import ValidationSpec
from commval.evidence.framing import encode_evidence
from commval.evidence.model import Evidence
from commval_operator.model import names
from commval_operator.settings import Passive
from lab.simulated_rack import rack_evidence, rack_plan
from tests.operator.site import Site

PASSIVE = {"profile": "passive"}
_RACK = rack_evidence(rack_plan(ValidationSpec(profile="quick"), nodes=2))


def healthy(uuids, node=None):
    """What a reader prints for these GPUs of a GB200 tray."""
    return [
        reading.model_copy(
            update={"rank": None, "node": node, "imex_channel": None, "uptime_seconds": 86400}
            | {"gpu": info.gpu.model_copy(update={"uuid": uuid})},
            deep=True,
        )
        for reading, info, uuid in zip(_RACK.health_after, _RACK.ranks, uuids, strict=False)
    ]


def link_down(gpu, link):
    def edit(readings):
        readings[gpu].links[link].active = False

    return edit


def counters(gpu, link, **counts):
    return lambda readings: readings[gpu].links[link].counters.update(counts)


class ReadSite(Site):
    def __init__(self, *arguments, **settings):
        self.shows = {}
        """By node, a function that edits its readings."""
        self.stuck = {}
        """By node, the state in which its reader's container waits."""
        super().__init__(*arguments, **{"passive": Passive(runtime_class_name="nvidia")} | settings)

    @property
    def readers(self):
        """By node, its reader's pod."""
        pods = self.api.list("pods", f"{names.ROLE_LABEL}={names.READER}")
        return {_node_of(pod): pod for pod in pods}

    def end_readers(self):
        pending = {node: pod for node, pod in self.readers.items() if "status" not in pod}
        for node, pod in pending.items():
            state, phase = {"waiting": self.stuck.get(node)}, "Pending"
            if node not in self.stuck:
                readings = healthy(self.gpus[node])
                self.shows.get(node, lambda _: None)(readings)
                log = encode_evidence(Evidence(health_after=readings, complete=True))
                self.api.logs[pod["metadata"]["name"]] = log
                ending = {"exitCode": 0, "finishedAt": f"{self.now:%Y-%m-%dT%H:%M:%SZ}"}
                state, phase = {"terminated": ending}, "Succeeded"
            status = {"phase": phase, "containerStatuses": [{"name": "reader", "state": state}]}
            self.api.patch("pods", pod["metadata"]["name"], {"status": status})
        return list(pending)

    def end_launchers(self):
        return super().end_launchers() + self.end_readers()

    def read(self, *nodes, name=None, **spec):
        """A reading by hand. Returns its status."""
        name = name or f"read-{next(self._ids)}"
        target = {"target": {"nodeNames": list(nodes)}} if nodes else {}
        self.apply("CommValidation", name, PASSIVE | target | spec)
        self.run(1)
        return self.api.get("commvalidations", name)["status"]

    def schedule(self, **spec):
        template = {"spec": PASSIVE | spec}
        self.apply(
            "CommValidationSchedule", "watch", {"schedule": "*/5 * * * *", "template": template}
        )

    def tick(self):
        """Lets the schedule make its next reading."""
        self.run(300)

    @property
    def records(self):
        return self.api.list("configmaps", f"{names.STORES_LABEL}=record")


def _node_of(pod):
    required = pod["spec"]["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]

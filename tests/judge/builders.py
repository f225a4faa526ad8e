"""Small groups to spoil in one way each."""

from commval.catalogue.plan import build_plan
from commval.evidence.model import Fault, WorkloadEvidence
from commval.judge import judge_group
from commval.loading.loader import parse_spec
from lab.simulated_rack import REALISTIC, Noise, rack_evidence

STILL = Noise(measurement=0.001, spread=0.001, passing=0, under_load=REALISTIC.under_load)


class Group:
    """A plan and healthy evidence for it. Nodes are n0, n1, ..."""

    def __init__(self, *workloads, nodes=3, gpus=4, faults=(), speed=1.0, **options):
        shape = {key: options.pop(key) for key in ("one_clique", "share_gpu") if key in options}
        hardware = {key: options.pop(key) for key in ("model", "noise") if key in options}
        name = options.pop("name", "rack")
        spec = {"profile": "quick", **options}
        if workloads:
            spec["workloads"] = [{"type": w} if isinstance(w, str) else w for w in workloads]
        self.spec = parse_spec(spec)
        names = [f"n{number}" for number in range(nodes)]
        self.plan = build_plan(self.spec, group=name, nodes=names, ranks_per_node=gpus, **shape)
        self.evidence = rack_evidence(
            self.plan, *faults, speed=speed, **{"noise": STILL, **hardware}
        )

    def entry(self, workload) -> WorkloadEvidence:
        return next(each for each in self.evidence.workloads if each.type == workload)

    def results(self, workload):
        return self.entry(workload).cases

    def readings(self, ranks=None):
        both = [*self.evidence.health_before, *self.evidence.health_after]
        return [each for each in both if ranks is None or each.rank in ranks]

    def set_health(self, ranks=None, **fields):
        for reading in self.readings(ranks):
            for name, value in fields.items():
                setattr(reading, name, value)

    def break_in(self, workload, kind, message="It broke.", **fields):
        """The workload's last case ends in a fault."""
        entry = self.entry(workload)
        fields = {"transfer_began": True, "case": entry.cases.pop().name, **fields}
        entry.faults.append(Fault(kind=kind, message=message, **fields))

    def judge(self, **options):
        return judge_group(self.plan, self.evidence, **options)

    def found(self, **options):
        return outline(self.judge(**options))


def outline(report):
    """Each finding as "Kind scope suspect, suspect"."""
    return [
        f"{each.kind} {each.scope} {', '.join(map(str, each.suspects))}".strip()
        for each in report.findings
    ]


def workload_of(report, workload):
    return next(each for each in report.workloads if each.type == workload)


def sweep(size="8Gi", **threshold):
    thresholds = [{"size": size, **threshold}] if threshold else []
    return {"type": "allreduce", "sizes": [size], "thresholds": thresholds}

"""Mistakes in a spec: (spec, the field that the message names, what else it says)."""


def allreduce(**options):
    return {"workloads": [{"type": "allreduce", **options}]}


def library(workload, name, **options):
    return {"workloads": [{"type": workload, "library": name, **options}]}


def command(**options):
    return {"workloads": [{"type": "command", "name": "mine", "command": ["true"], **options}]}


def baseline(**fields):
    return {
        "baselines": [{"gpu": "A", "workload": "allreduce", "size": 8, "source": "a", **fields}]
    }


def passive(**fields):
    return {"profile": "passive", **fields}


SCHEMA_CAN_EXPRESS = [
    (passive(image="mine"), "spec", "takes no image, as its pods see other tenants' GPUs"),
    (passive(env=[{"name": "A"}], podOverlay={}), "spec", "takes no env, podOverlay, as"),
    (passive(**allreduce()), "spec", "takes no workloads, as it moves no data"),
    (passive(backend="cpu"), "spec", "takes no backend: cpu"),
    (passive(target={"onlyIdle": True}), "spec", "takes no target.onlyIdle: true"),
    (passive(target={"groups": [{"name": "g", "nodeNames": ["a"]}]}), "spec", "each clique apart"),
    (baseline(ranks=8), "spec.baselines[0]", "needs busBandwidthGBps or timeUs"),
    (baseline(timeUs=5), "spec.baselines[0]", "needs ranks"),
    ({"workloads": [{"type": "alreduce"}]}, "spec.workloads[0].type", "did you mean allreduce?"),
    ({"profle": "quick"}, "spec.profle", "did you mean profile?"),
    ({"max_parallel_groups": 2}, "spec.max_parallel_groups", "did you mean maxParallelGroups?"),
    ({"target": {"groupby": "node"}}, "spec.target.groupby", "did you mean groupBy?"),
    ({"backend": "gpu"}, "spec.backend", "cpu"),
    ({"workloads": []}, "spec.workloads", "is empty"),
    ({"workloads": [{}]}, "spec.workloads[0].type", "missing"),
    ({"workloads": [{"type": "allreduce"}] * 65}, "spec.workloads", "limit of 64"),
    (allreduce(sizes=[-4]), "spec.workloads[0].sizes[0]", "positive"),
    (allreduce(sizes=["-1Gi"]), "spec.workloads[0].sizes[0]", "positive"),
    (allreduce(sizes=["1Mi", "0Gi"]), "spec.workloads[0].sizes[1]", "positive"),
    (allreduce(sizes=["big"]), "spec.workloads[0].sizes[0]", "'big'"),
    (allreduce(sizes="1Mi"), "spec.workloads[0].sizes", "expected a list"),
    (allreduce(engines=["kernel"]), "spec.workloads[0].engines", "only for mnnvl-bandwidth"),
    (allreduce(thresholds=[{"size": "1Mi"}]), "spec.workloads[0].thresholds[0]", "needs"),
    (
        allreduce(thresholds=[{"size": "1Mi", "minBusBandwidthGbps": 1}]),
        "spec.workloads[0].thresholds[0].minBusBandwidthGbps",
        "did you mean minBusBandwidthGBps?",
    ),
    (
        allreduce(thresholds=[{"size": "1Mi", "minBusBandwidthGBps": 0}]),
        "spec.workloads[0].thresholds[0].minBusBandwidthGBps",
        "greater than 0",
    ),
    ({"workloads": [{"type": "command", "name": "a"}]}, "spec.workloads[0]", "a command needs"),
    ({"workloads": [{"type": "command", "command": ["a"]}]}, "spec.workloads[0]", "needs name"),
    (command(command=["", "-h"]), "spec.workloads[0]", "with a program first"),
    (command(command="ls -l"), "spec.workloads[0].command", "expected a list"),
    (command(command=["sleep", 5]), "spec.workloads[0].command[1]", "in quotes"),
    (command(command=["a", "b\0"]), "spec.workloads[0].command[1]", "NUL"),
    (command(command=["a"] * 65), "spec.workloads[0].command", "limit of 64"),
    (command(name="My test"), "spec.workloads[0].name", "'My test'"),
    (command(launch="pernode"), "spec.workloads[0].launch", "did you mean perNode?"),
    (command(timeout="soon"), "spec.workloads[0].timeout", "not a duration"),
    (command(sizes=["1Mi"]), "spec.workloads[0].sizes", "only for"),
    (allreduce(command=["a"]), "spec.workloads[0].command", "only for command"),
    ({"workloads": command()["workloads"] * 2}, "spec", "a name of its own"),
    (library("custom-allreduce", "FlashInfer"), "spec.workloads[0].library", "mean flashinfer?"),
    (library("moe-alltoall", "sglang"), "spec.workloads[0].library", "runs only flashinfer"),
    (library("tp-cycle", "torch"), "spec.workloads[0].library", "runs only tokenspeed"),
    (library("allreduce", "torch"), "spec.workloads[0].library", "only for mnnvl-memory"),
    ({"heat": "very"}, "spec.heat", "'very'"),
    ({"heat": False, "workloads": [{"type": "heat"}]}, "spec", "heat is false"),
    (
        {"workloads": [{"type": "heat", "iterations": 2}]},
        "spec.workloads[0].iterations",
        "only for",
    ),
    (
        {"workloads": [{"type": "host-bandwidth", "engines": ["kernel"]}]},
        "spec.workloads[0].engines",
        "only for mnnvl-bandwidth",
    ),
    ({"timeouts": {"stall": "soon"}}, "spec.timeouts.stall", "not a duration"),
    ({"timeouts": {"run": "0s"}}, "spec.timeouts.run", "not a duration"),
    ({"duration": "1h"}, "spec", "duration needs profile: burn-in"),
    ({"maxParallelGroups": 0}, "spec.maxParallelGroups", "greater than or equal to 1"),
    ({"maxParallelGroups": True}, "spec.maxParallelGroups", "found True"),
    ({"target": {"nodeNames": ["a"], "nodeSelector": {}}}, "spec.target", "at most one"),
    ({"target": {"nodeNames": ["Tray 1"]}}, "spec.target.nodeNames[0]", "'Tray 1'"),
    ({"target": {"withPeers": 2}}, "spec.target", "withPeers needs nodeNames"),
    (
        {"target": {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}},
        "spec.target.nodeSelector.matchExpressions[0]",
        "need values",
    ),
    ({"env": [{"name": "A", "value": 1}]}, "spec.env[0].value", "in quotes"),
    ({"onFailure": {"action": "taint"}}, "spec.onFailure.action", "did you mean Taint?"),
]

ONLY_COMMVAL_SEES = [
    (
        library("custom-allreduce", "torch", dtypes=["float16"]),
        "spec.workloads[0].dtypes[0]",
        "torch sums float32, bfloat16",
    ),
    (library("nvls-allreduce", "torch", sizes=["1Ki"]), "spec.workloads[0].sizes[0]", "of 128Ki"),
    (library("custom-allreduce", "sglang", sizes=[1000]), "spec.workloads[0].sizes[0]", "of 1Ki"),
    (
        allreduce(sizes=["1Mi"], thresholds=[{"size": "8Gi", "minBusBandwidthGBps": 750}]),
        "spec.workloads[0].thresholds[0].size",
        "8Gi never runs",
    ),
    (
        allreduce(thresholds=[{"size": 12345, "maxLatencyUs": 20}]),
        "spec.workloads[0].thresholds[0].size",
        "12345 never runs",
    ),
    (
        allreduce(thresholds=[{"size": "1Mi", "collective": "alltoall", "maxLatencyUs": 20}]),
        "spec.workloads[0].thresholds[0].collective",
        "never runs alltoall",
    ),
    (
        allreduce(sizes=[4096 * n for n in range(1, 200)], collectives=["allreduce", "alltoall"]),
        "spec.workloads[0]",
        "limit of 256",
    ),
    (
        {"workloads": [{"type": "host-bandwidth", "sizes": ["8Gi"]}]},
        "spec.workloads[0].sizes[0]",
        "up to 4Gi",
    ),
    ({"target": {"nodeNames": ["a", "a"]}}, "spec.target", "node a is listed twice"),
    ({"backend": "cpu", "workloads": [{"type": "fabric-health"}]}, "spec.workloads", "nothing"),
]


NO_PLACE_FOR_PASSIVE = [
    ("CommValidationGate", {"template": {"spec": passive()}}, "never makes a node fit"),
    (
        "CommValidationSchedule",
        {"schedule": "@hourly", "onlyIdle": True, "template": {"spec": passive()}},
        "it reads busy nodes too",
    ),
]


def resource(spec, name="check", kind="CommValidation"):
    return {
        "apiVersion": "commval.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }

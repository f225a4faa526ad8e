"""Rule 1: a node is fit once all its GPUs have passed large, judged transfers across its clique."""

import json

import pytest

from commval.errors import InputError
from commval_cli.lint import lint
from commval_operator.model import names
from commval_operator.uninstall import remove_conditions
from tests.importers.outputs import SAMPLES
from tests.operator.site import PAIRS, QUICK, Site

TRAYS = ["a-1", "a-2", "a-3"]
SMALL = {"type": "allreduce", "sizes": ["1Ki"]}
ANY_SPEED = [{"size": "1Ki", "minBusBandwidthGBps": 1e-6}]


def table(hosts, gpus):
    """What all_reduce_perf prints for a healthy run on so many GPUs of each of these hosts."""
    devices = [(host, gpu) for host in hosts for gpu in range(gpus)]
    ranks, size, gbps = len(devices), 8 << 30, 850 if hosts[1:] else 680
    algorithm = gbps * ranks / (2 * ranks - 2)
    half = f"{size / algorithm / 1e3:.1f} {algorithm:.2f} {gbps:.2f} 0"
    lines = (SAMPLES / "written" / "table-healthy.txt").read_text().splitlines()
    first = next(n for n, line in enumerate(lines) if " Rank " in line)
    rest = [line for line in lines[first:] if line.startswith("#") and " Rank " not in line]
    end = next(n for n, line in enumerate(rest) if "Out of bounds" in line)
    listed = [
        f"#  Rank {rank:2} Group  0 Pid 1{rank} on {host} device {gpu:2} [00{gpu}8:01:00] GB200"
        for rank, (host, gpu) in enumerate(devices)
    ]
    row = f"  {size} {size // 4} float sum -1 {half} {half}"
    return "\n".join([*lines[:first], *listed, *rest[:end], row, *rest[end:], ""])


def command(launch):
    return {"type": "command", "name": "own", "command": ["all_reduce_perf"], "launch": launch}


@pytest.mark.parametrize(
    ("nodes", "spec", "trusted", "fit"),
    [
        ([], {}, False, TRAYS),
        ([], {"workloads": [{"type": "allreduce"}]}, False, TRAYS),
        (["a-1", "a-2"], {}, False, ["a-1", "a-2"]),
        ([], {"gpusPerNode": 1}, False, []),
        ([], {"gpusPerNode": 3}, True, []),
        ([], {"workloads": [SMALL]}, False, []),
        ([], {"workloads": [SMALL | {"thresholds": ANY_SPEED}]}, False, []),
        ([], {"workloads": [SMALL | {"thresholds": ANY_SPEED}]}, True, TRAYS),
        ([], {"workloads": [SMALL]}, True, []),
        ([], {"workloads": [{"type": "fabric-health"}]}, False, []),
        ([], {"workloads": [{"type": "host-bandwidth"}]}, False, []),
        ([], {"workloads": [{"type": "network-bandwidth"}]}, False, []),
        ([], {"target": {"groupBy": "node"}}, False, []),
        (["a-1"], {}, False, []),
    ],
)
def test_which_passes_make_trays_fit(nodes, spec, trusted, fit):
    site = Site(trust_rehearsals=trusted)
    assert site.validate(*(nodes or TRAYS), **spec)["phase"] != "Failed"
    assert [name for name, state in site.states().items() if state == "fit"] == fit


@pytest.mark.parametrize(
    ("launch", "prints", "state"),
    [
        ("mpi", lambda node, plan: table(plan.nodes, 4) * (node == plan.nodes[0]), "fit"),
        ("perNode", lambda node, plan: table([node], 4), "held"),
        ("perNode", lambda node, plan: table([node], 2), "held"),
        ("mpi", lambda node, plan: table(plan.nodes, 2) * (node == plan.nodes[0]), "held"),
        ("mpi", lambda node, plan: "all is well\n", "held"),
    ],
    ids=["whole", "each tray alone", "half of each tray", "half across trays", "no table"],
)
def test_a_gates_command_releases_a_tray_only_if_it_joined_all_gpus(launch, prints, state):
    site = Site()
    site.prints = prints
    site.gate({"workloads": [command(launch)]})
    site.reboot("a-1")
    site.run()
    assert site.validations[0]["status"]["phase"] != "Failed"
    assert site.state("a-1") == state


@pytest.mark.parametrize(("gpus", "state"), [(4, "fit"), (2, "held")])
def test_a_node_without_a_clique_passes_alone_on_all_its_gpus(gpus, state):
    site = Site(["h-1"], product="NVIDIA-B200")
    site.edit("h-1", {names.CLIQUE_LABEL: None})
    site.prints = lambda node, plan: table([node], gpus)
    site.gate({"workloads": [command("perNode")]})
    site.reboot("h-1")
    site.run()
    assert site.state("h-1") == state


@pytest.mark.parametrize("product", ["NVIDIA-GB200", "Lab"])
@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"allocatable": {names.GPU_RESOURCE: "3"}}, "offers 3 of 4 GPUs"),
        ({"labels": {names.CLIQUE_LABEL: None}}, "has lost its"),
        ({"labels": {names.CLIQUE_LABEL: "a.2"}}, "another clique"),
        ({"conditions": [{"type": "Ready", "status": "False"}]}, "is NotReady"),
        ({"nodeInfo": {"bootID": "next"}}, "rebooted"),
        ({"nodeInfo": {"systemUUID": "other"}}, "got other GPUs"),
    ],
)
def test_every_view_calls_a_changed_tray_stale(product, change, says):
    site = Site(product=product)
    site.validate(*TRAYS)
    site.edit("a-1", **change)
    assert site.states() == {"a-1": "stale", "a-2": "fit", "a-3": "fit"}
    assert says in site.status()["a-1"]["reason"]


def test_the_age_of_a_pass_counts_only_if_status_is_asked():
    site = Site()
    site.validate(*TRAYS)
    site.wait(30 * 24 * 3600)
    assert set(site.states().values()) == {"fit"}
    assert site.commval("status", "--stale-after", "72h")[0] == 3


def test_a_pass_counts_once_the_other_racks_have_had_their_say():
    site = Site([*TRAYS, "b-1", "b-2", "b-3"])
    spec = {"workloads": [{"type": "allreduce", "sizes": ["1Gi"]}], "maxParallelGroups": 1}
    site.apply("CommValidation", "night", spec | {"target": {"nodeNames": list(site.gpus)}})
    site.operate()
    site.end_launchers()
    assert set(site.states().values()) == {"never-tested"}
    site.run()
    assert set(site.states().values()) == {"fit"}


def test_a_node_that_joins_while_the_operator_is_down_is_held_although_the_gate_was_edited():
    site = Site()
    site.gate()
    site.stop_operator()
    site.wait(5)
    site.register("a-4")
    site.api.patch("commvalidationgates", "gate", {"spec": {"batchWindow": "2s"}})
    site.start_operator()
    assert site.out == ["a-4"]
    site.run()
    assert site.state("a-4") == "fit"


def test_a_lost_ledger_holds_only_the_nodes_that_have_changed_since_their_pass():
    site = Site(["b-1"])
    site.gate()
    for name in TRAYS:
        site.register(name)
    site.run()
    site.stop_operator()
    site.occupy("a-1")
    site.reboot("a-3")
    for shard in site.api.list("configmaps", f"{names.STORES_LABEL}=gate"):
        site.api.delete("configmaps", shard["metadata"]["name"])
    site.start_operator()
    assert site.out == ["a-3"]


def test_an_uninstall_leaves_no_condition_of_its_own_behind():
    site = Site()
    site.validate(*TRAYS)
    theirs = {"type": names.VALIDATED_CONDITION, "status": "True", "message": "See: -n other"}
    site.stop_operator()
    site.edit("a-3", conditions=[theirs])
    remove_conditions(site.person, site.settings)
    assert [site.node(name).condition is None for name in TRAYS] == [True, True, False]
    assert site.node("a-1").ready


@pytest.mark.parametrize(
    ("template", "says"),
    [
        ({"gpusPerNode": 1}, "gpusPerNode"),
        ({"workloads": [{"type": "fabric-health"}]}, "256Mi"),
        ({"workloads": [{"type": "host-bandwidth"}, {"type": "network-bandwidth"}]}, "256Mi"),
        ({"workloads": [SMALL, PAIRS | {"sizes": ["1Mi"]}]}, "256Mi"),
    ],
)
def test_a_gate_that_can_release_no_node_is_refused_by_lint_and_not_ready(template, says, tmp_path):
    site = Site()
    site.gate(template)
    (gate,) = site.api.list("commvalidationgates")
    (ready,) = gate["status"]["conditions"]
    assert (ready["status"], says in ready["message"]) == ("False", True)
    document = {"apiVersion": "commval.dev/v1alpha1", "metadata": {"name": "gate"}}
    (tmp_path / "gate.json").write_text(json.dumps(gate | document | {"status": {}}))
    with pytest.raises(InputError, match=f"can release no node.*{says}"):
        lint([tmp_path / "gate.json"])


def test_a_gate_says_that_its_template_leaves_gpus_out_and_starts_nothing():
    site = Site()
    site.gate(QUICK | {"gpusPerNode": 2})
    site.reboot("a-1")
    site.run()
    assert site.validations == []
    assert "template tests 2" in site.status()["a-1"]["gates"]["gate"]


@pytest.mark.parametrize(("partitions", "state"), [(1, "never-tested"), (2, "fit")])
def test_trays_that_split_off_their_rack_are_not_fit_among_themselves(partitions, state):
    site = Site([f"a-{tray}" for tray in range(1, 6)])
    for name in ("a-1", "a-2"):
        site.edit(name, {names.CLIQUE_LABEL: "a.2"})
    site.validate(name="v", target={"nodeNames": list(site.gpus), "partitions": partitions})
    assert (site.state("a-1"), site.state("a-3")) == (state, "fit")
    assert ("apart from the rest" in site.commval("report", "v")[1]) == (partitions == 1)


@pytest.mark.parametrize(
    ("sizes", "is_fit"),
    [((17, 17), True), ((2, 18), False), ((2, 18, 15), False), ((2, 18, 18), False)],
    ids=str,
)
def test_a_second_rack_in_a_domain_has_not_split_off_the_first(sizes, is_fit):
    cliques = {f"a-{c}-{n}": f"a.{9 - c}" for c, size in enumerate(sizes) for n in range(size)}
    site = Site(cliques, gpus=2)
    for name, clique in cliques.items():
        site.edit(name, {names.CLIQUE_LABEL: clique})
    site.validate("a-0-0", "a-0-1")
    assert (site.state("a-0-0") == "fit") == is_fit


def test_a_tray_alone_in_its_clique_is_told_so():
    assert "a tray cannot pass alone" in Site(["a-1"]).status()["a-1"]["needs"][0]


def test_a_node_that_its_gate_cannot_pass_is_told_the_way_out():
    site = Site()
    site.gate({"workloads": [{"type": "allreduce", "sizes": ["256Mi"]}]})
    site.reboot("a-1")
    site.run()
    assert "commval release --hold a-1" in site.status()["a-1"]["needs"][0]


@pytest.mark.parametrize(
    ("template", "trusted", "ready"),
    [
        ({"backend": "cpu"}, False, "False"),
        ({"backend": "cpu"}, True, "True"),
        ({"suspend": True}, True, "False"),
    ],
)
def test_a_gate_whose_runs_count_for_nothing_is_not_ready(template, trusted, ready):
    site = Site(trust_rehearsals=trusted)
    site.gate(template)
    assert site.api.get("commvalidationgates", "gate")["status"]["conditions"][0]["status"] == ready

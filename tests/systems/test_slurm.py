"""`commval run` in jobs of a real Slurm, on two nodes that have no sshd."""

import json
from contextlib import ExitStack

import pytest

from lab.systems.slurm import Slurm
from lab.waiting import wait_for

pytestmark = pytest.mark.systems

NODES = ["tray-01", "tray-02"]
SPEC = """
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata: {name: rack}
spec: {backend: cpu, profile: quick, workloads: [{type: allreduce}]}
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with ExitStack() as stack:
        yield Slurm(stack, tmp_path_factory.mktemp("slurm"), NODES)


@pytest.fixture
def arguments(slurm, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    yield [tmp_path / "spec.yaml", "--output=json", "--verbose"]
    wait_for(lambda: slurm.idle_nodes() == NODES, "Slurm to get its nodes back")


def sbatch(slurm, *arguments):
    report, log = arguments[0].with_name("report"), arguments[0].with_name("log")
    options = ["--wait", "--nodes=2", "--ntasks-per-node=2", f"-o{report}", f"-e{log}"]
    job = slurm.run("sbatch", *options, "examples/rack.sbatch", *arguments)
    print(job.stderr, log.read_text())
    return job.returncode, json.loads(report.read_text())["groups"][0]


def blamed(group):
    return {
        (finding["kind"], suspect["node"], suspect.get("gpu"))
        for finding in group["findings"]
        for suspect in finding.get("suspects", [])
    }


def test_the_example_passes_on_the_nodes_of_its_job(slurm, arguments):
    status, group = sbatch(slurm, *arguments)
    assert (status, group["verdict"], group["nodes"]) == (0, "Passed", NODES)
    assert len(group["ranks"]) == 4


def test_a_dropped_link_is_traced_though_every_rank_dies(slurm, arguments):
    status, group = sbatch(slurm, *arguments, "--inject=linkdown:rank=3")
    assert (status, blamed(group)) == (1, {("LinkErrors", "tray-02", 1)})


def test_wrong_data_is_traced_from_a_login_node(slurm, arguments):
    drill = ["--ranks-per-node=2", "--inject=bitflip:rank=0"]
    job = slurm.run("salloc", "-N2", "--gpus-per-node=4", "commval", "run", *arguments, *drill)
    print(job.stderr)
    [group] = json.loads(job.stdout)["groups"]
    assert (job.returncode, blamed(group)) == (1, {("DataCorruption", "tray-01", 0)})


def test_a_step_has_all_the_gpus_of_its_node(slurm):
    shell = "python -m commval_workloads.control.srun --jobid=$SLURM_JOB_ID tray-02"
    script = f"{shell} 'hostname; echo $CUDA_VISIBLE_DEVICES'"
    shape = ["-N2", "--gpus-per-node=4", "--ntasks-per-node=4"]
    job = slurm.run("salloc", *shape, "sh", "-c", script)
    assert job.stdout.split() == ["tray-02", "0,1,2,3"], job.stderr


def test_a_copy_for_each_task_is_refused(slurm, arguments):
    job = slurm.run("srun", "--nodes=2", "commval", "run", *arguments)
    assert job.returncode == 2
    assert "srun started 2 copies" in job.stderr

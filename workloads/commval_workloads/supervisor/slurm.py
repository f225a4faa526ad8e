"""The Slurm allocation that `commval run` was started in."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from commval.errors import InputError
from commval.hosts import expand_hosts
from commval_workloads.control.step_shell import KEY_CHARACTERS, KEY_VARIABLE
from commval_workloads.supervisor.mpi.hosts import is_this_machine
from commval_workloads.supervisor.slurm_step import join_copies

_IN_CONTAINERS = (
    f"export {KEY_VARIABLE}=$(cat /proc/sys/kernel/random/uuid) on the host, and there run "
    "`srun --ntasks-per-node=1 --container-image=IMAGE commval run`, as examples/pyxis.sbatch does"
)


@dataclass(frozen=True)
class Allocation:
    job: str
    nodes: list[str]
    gpus_per_node: int | None
    tasks_per_node: int | None
    own_node: str | None = None
    """Set if every node runs a copy of commval: which one this is."""

    @property
    def remote_shell(self) -> tuple[str, ...]:
        python = (sys.executable, "-P", "-m")
        if self.own_node:
            return (*python, "commval_workloads.control.step_shell")
        # Not the bare number: mpirun drops a last word of one character.
        return (*python, "commval_workloads.control.srun", f"--jobid={self.job}")


def enter_allocation() -> Allocation | None:
    """Finds it. Where every node runs a copy of commval, only the first node's returns."""
    allocation = find_allocation()
    if allocation and allocation.own_node:
        join_copies(allocation.nodes, allocation.own_node)
    return allocation


def find_allocation() -> Allocation | None:
    """None outside a job, in one that has only this machine, and in a node's prolog or epilog."""
    job = os.environ.get("SLURM_JOB_ID")
    if not job or _in_node_script() or not os.environ.get("SLURM_JOB_NODELIST"):
        return None
    if (_count("SLURM_HET_SIZE") or 1) > 1:
        raise InputError(f"Slurm job {job} is heterogeneous; ask for one set of like nodes")
    gpus = _count("SLURM_GPUS_PER_NODE") or _count("SLURM_GPUS_ON_NODE")
    if (tasks := _count("SLURM_STEP_NUM_TASKS") or 1) > 1 and "SLURM_PTY_PORT" not in os.environ:
        return Allocation(job, _nodes_of_copies(tasks), gpus, None, os.environ["SLURMD_NODENAME"])
    nodes = _hosts("SLURM_JOB_NODELIST")
    if nodes == [os.environ.get("SLURMD_NODENAME")] or all(map(is_this_machine, nodes)):
        return None
    if shutil.which("srun") is None:
        raise InputError(
            f"Slurm job {job} has other nodes, and srun is not on PATH; add it, or give "
            "--hostfile to reach them over ssh\n"
            f"if commval is in a container, keep the batch script outside it: {_IN_CONTAINERS}"
        )
    return Allocation(job, nodes, gpus, _count("SLURM_NTASKS_PER_NODE"))


def _in_node_script() -> bool:
    """Whether this is a prolog or epilog that runs on each node. Slurm's others are refused."""
    context = os.environ.get("SLURM_SCRIPT_CONTEXT")
    if not context or _task_has_begun():
        return False
    if not context.endswith(("_slurmd", "_task")):
        raise InputError(
            f"Slurm's {context} script does not run on the job's nodes; run commval in their "
            "Prolog or Epilog, or in a job, or give --hostfile"
        )
    if context.endswith("_task") and _count("SLURM_LOCALID"):
        raise InputError(
            f"Slurm's {context} script runs for each task, and copies of commval would slow each "
            "other down; only the one with SLURM_LOCALID=0 tests the node"
        )
    return True


def _task_has_begun() -> bool:
    """Whether this is a job's own task, which inherits SLURM_SCRIPT_CONTEXT from a TaskProlog.

    A task's process is still slurmstepd during its prolog, and is gone in its epilog.
    """
    try:
        command = Path(f"/proc/{_count('SLURM_TASK_PID')}/cmdline").read_bytes()
    except OSError:
        return False
    return bool(command) and not command.startswith(b"slurmstepd")


def _nodes_of_copies(tasks: int) -> list[str]:
    key = os.environ.get(KEY_VARIABLE)
    if key is None or tasks != _count("SLURM_STEP_NUM_NODES"):
        raise InputError(
            f"srun started {tasks} copies of commval run, which would slow each other down; "
            "run it once, without srun, and it starts its ranks on the job's nodes itself\n"
            f"if commval is in a container, start one copy on each node: {_IN_CONTAINERS}"
        )
    if len(key) < KEY_CHARACTERS:
        raise InputError(
            f"{KEY_VARIABLE} lets whoever guesses it run commands as you; give it "
            f"{KEY_CHARACTERS} or more random characters, such as a new UUID"
        )
    return _hosts("SLURM_STEP_NODELIST")


def _hosts(variable: str) -> list[str]:
    try:
        return expand_hosts(os.environ.get(variable, ""))
    except InputError as error:
        raise InputError(f"{variable}: {error}") from error


def _count(variable: str) -> int | None:
    """A number of GPUs may follow their type, as in `gb200:4`."""
    match = re.fullmatch(r"(?:[^,]*:)?([0-9]{1,9})", os.environ.get(variable, ""))
    return int(match[1]) if match else None

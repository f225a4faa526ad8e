"""The Slurm allocation that `commval run` was started in."""

import os
import re
import shutil
import sys
from dataclasses import dataclass

from commval.errors import InputError
from commval_workloads.supervisor.mpi.host_ranges import expand_hosts
from commval_workloads.supervisor.mpi.hosts import is_this_machine


@dataclass(frozen=True)
class Allocation:
    job: str
    nodes: list[str]
    gpus_per_node: int | None
    tasks_per_node: int | None

    @property
    def remote_shell(self) -> tuple[str, ...]:
        # Not the bare number: mpirun drops a last word of one character.
        return (sys.executable, "-P", "-m", "commval_workloads.control.srun", f"--jobid={self.job}")


def find_allocation() -> Allocation | None:
    """None outside a job, and in one that has only this machine."""
    job, listed = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST")
    if not job or not listed:
        return None
    if (tasks := _count("SLURM_STEP_NUM_TASKS") or 1) > 1 and "SLURM_PTY_PORT" not in os.environ:
        raise InputError(
            f"srun started {tasks} copies of commval run, which would slow each other down; "
            "run it once, without srun, and it starts its ranks on the job's nodes itself"
        )
    if (_count("SLURM_HET_SIZE") or 1) > 1:
        raise InputError(f"Slurm job {job} is heterogeneous; ask for one set of like nodes")
    try:
        nodes = expand_hosts(listed)
    except InputError as error:
        raise InputError(f"SLURM_JOB_NODELIST: {error}") from error
    if nodes == [os.environ.get("SLURMD_NODENAME")] or all(map(is_this_machine, nodes)):
        return None
    if shutil.which("srun") is None:
        raise InputError(
            f"Slurm job {job} has other nodes, and srun is not on PATH; add it, "
            "or give --hostfile to reach them over ssh"
        )
    gpus = _count("SLURM_GPUS_PER_NODE") or _count("SLURM_GPUS_ON_NODE")
    return Allocation(job, nodes, gpus, _count("SLURM_NTASKS_PER_NODE"))


def _count(variable: str) -> int | None:
    """A number of GPUs may follow their type, as in `gb200:4`."""
    match = re.fullmatch(r"(?:[^,]*:)?([0-9]{1,9})", os.environ.get(variable, ""))
    return int(match[1]) if match else None

"""`--jobid=JOB NODE COMMAND...`: does ssh's work inside a Slurm job, with one step on that node.

The step runs Open MPI's daemon, which starts the node's ranks. As tasks of `srun --mpi=pmix`, all
ranks and their watchdogs would be killed with the first to die, before they had said why.
"""

import os
import sys

_PREFIXES = ("SLURM_", "SRUN_", "PMI_", "PMIX_")
_TO_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_WORKING_CLUSTER")
_OPTIONS = (
    *("--nodes=1", "--ntasks=1", "--mpi=none", "--input=none", "--export=ALL", "--quiet"),
    # All that the job has on the node, shared with the steps that look after the ranks.
    *("--overlap", "--whole", "--mem=0", "--cpu-bind=none"),
)


def main(job_option: str, node: str, *command: str) -> None:
    # srun would take the job's shape, such as its tasks for each node, for the step's.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _TO_REACH_SLURM or not name.startswith(_PREFIXES)
    }
    # These are of this node alone, and Slurm sets the other's.
    for name in ("TMPDIR", "CUDA_VISIBLE_DEVICES"):
        environment.pop(name, None)
    where = [job_option, f"--nodelist={node}", "--job-name=commval"]
    os.execvpe("srun", ["srun", *where, *_OPTIONS, "/bin/sh", "-c", " ".join(command)], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])

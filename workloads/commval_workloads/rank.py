"""A rank's entry point. Its minder starts it, with the job in its environment."""

import sys

from commval_workloads.control.job import Line
from commval_workloads.control.position import Phase
from commval_workloads.errors import SetupError


def run(line: Line) -> None:
    progress, plan = line.progress, line.job.plan
    progress.enter(Phase.STARTING, "load torch")
    try:
        from commval_workloads.session import Session

        progress.enter(Phase.STARTING, "start MPI")
        from mpi4py import MPI
    except (ImportError, OSError, RuntimeError) as error:
        raise SetupError(
            f"{sys.executable} on {line.node} cannot load torch and MPI ({error}); "
            "install commval[workloads] and Open MPI"
        ) from error
    if MPI.COMM_WORLD.Get_size() != plan.world_size:
        raise SetupError(
            f"mpi4py sees {MPI.COMM_WORLD.Get_size()} of {plan.world_size} ranks: its library, "
            f"{MPI.get_vendor()[0]}, is not mpirun's; point MPI4PY_LIBMPI at Open MPI's libmpi"
        )

    session = Session(plan, MPI.COMM_WORLD, line.node, line.drill(), progress)
    line.report("ranks", session.identify())
    # Before the wait, so that a fabric that never comes up still leaves NVML's word on why.
    line.report("health-before", session.health())
    progress.enter(Phase.FABRIC, "wait for the fabric")
    session.wait_for_fabric()
    for workload in plan.workloads:
        progress.enter(Phase.RUNNING, "begin", workload.index)
        for result in session.run(workload):
            line.report("cases", [result])
        line.report("done", workload=workload.index)
    progress.enter(Phase.RUNNING, "end")
    line.report("health-after", session.health())
    session.close()
    MPI.Finalize()


def main() -> None:
    line = Line()
    try:
        run(line)
    except Exception as error:
        line.fail(error)
    line.finish()


if __name__ == "__main__":
    main()

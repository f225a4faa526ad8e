"""What `launch` runs on each rank."""

import pickle
import sys
from pathlib import Path
from unittest.mock import patch

from mpi4py import MPI

from commval_workloads.drills import DataPath
from commval_workloads.errors import RankError
from commval_workloads.session import Session
from tests.workloads.launch import Outcome
from tests.workloads.saboteurs import sabotaged

WORLD = MPI.COMM_WORLD


class Marks(list):
    def step(self, workload, case, name, *, moving):
        self.append(("step", workload, case, name, moving))

    def waiting(self):
        self.append(("waiting",))


def play(scenario):
    plan, marks, error = scenario.plan, Marks(), None
    nodes = scenario.nodes or [node for node in plan.nodes for _ in range(plan.ranks_per_node)]
    drill = scenario.drill if scenario.drill and scenario.drill.rank == WORLD.rank else None
    outcome = Outcome(plan)
    session = Session(plan, WORLD, nodes[WORLD.rank], drill, marks)
    # Where a hang or a crash would strike.
    noted = patch.object(DataPath, "enter_transfer", lambda _: marks.append(("transfer",)))
    with noted, sabotaged(scenario.sabotage, WORLD.rank):
        try:
            outcome.ranks = session.identify()
            session.wait_for_fabric()
            outcome.results = {each.type: list(session.run(each)) for each in plan.workloads}
            session.close()
        except RankError as raised:
            error = raised
    outcome.errors = WORLD.gather(error)
    outcome.marks = WORLD.gather(list(marks))
    outcome.segments_left = WORLD.gather(segments_left())
    return outcome


def segments_left():
    files = [str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir()]
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return sum("memfd:commval" in each for each in files + mappings)


def main(folder):
    scenarios = pickle.loads((folder / "scenarios").read_bytes())
    outcomes = {name: play(scenario) for name, scenario in scenarios.items()}
    if WORLD.rank == 0:
        (folder / "outcomes").write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

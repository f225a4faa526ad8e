"""The real rank entry point and real MPI, with a session that needs no torch and obeys a script.

FAKE_SCRIPT is a JSON object: `do`, and optionally `node`, `local_rank`, `workload`, `heat`,
`min_ranks` and `from_launch` to say where and when. `racks` gives nodes their cluster UUIDs.
"""

import json
import math
import os
import resource
import signal
import sys
import threading
import time
import types
from pathlib import Path

from commval.evidence.model import CaseResult, GpuHealth, Mismatch, RankInfo
from commval_workloads import rank
from commval_workloads.errors import DeviceError, DeviceTimeout, SetupError

SCRIPT = json.loads(os.environ.get("FAKE_SCRIPT", "{}"))


def launches():
    path = Path(os.environ.get("FAKE_LAUNCHES", "/absent"))
    return path.read_text().count("\n") if path.exists() else 0


class Session:
    def __init__(self, plan, comm, node, drill, progress, on_xid):
        self.plan, self.comm, self.node, self.drill = plan, comm, node, drill
        self.progress, self.on_xid = progress, on_xid
        self.noted = False
        self.readings = 0
        self.local_rank = comm.rank % plan.ranks_per_node

    def identify(self):
        seen = {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
        info = RankInfo(
            rank=self.comm.rank,
            node=self.node,
            local_rank=self.local_rank,
            nccl_settings=seen,
            versions={
                "pod": os.environ.get("COMMVAL_NODE_NAME", ""),
                "order": os.environ.get("CUDA_DEVICE_ORDER", ""),
                "files": str(resource.getrlimit(resource.RLIMIT_NOFILE)[0]),
                "shm": str(Path("/proc/self/maps").read_text().count("/dev/shm/vader")),
            },
        )
        if self.comm.rank == 0 and "FAKE_LAUNCHES" in os.environ and not self.noted:
            self.noted = True
            with Path(os.environ["FAKE_LAUNCHES"]).open("a") as launches:
                cases = [case.name for workload in self.plan.workloads for case in workload.cases]
                print(json.dumps({"nccl": seen, "cases": cases}), file=launches)
        return self.comm.allgather(info)

    def health(self):
        self.comm.barrier()
        self.readings += 1
        reading = GpuHealth(
            rank=self.comm.rank,
            cluster_uuid=SCRIPT.get("racks", {}).get(self.node),
            clique_id=100 * launches() + self.readings,  # tells the readings apart
        )
        return self.comm.allgather(reading) if self.plan.backend == "cuda" else []

    def wait_for_gpus(self, *, links):
        if self.comm.rank == 0:
            print(f"may wait {self.plan.fabric_wait_seconds} s; for links: {links}", flush=True)

    def open(self):
        if launches() >= SCRIPT.get("no_cuda_from_launch", math.inf):
            raise SetupError("cuInit failed with CUDA_ERROR_SYSTEM_NOT_READY (802)")

    def wait_for_fabric(self):
        if SCRIPT.get("do") == "late-fabric":
            time.sleep(2 * self.plan.stall_seconds + 1)
        if SCRIPT.get("do") == "no-fabric":
            raise SetupError("no IMEX daemon answered on tray-1", [2, 3])

    def run(self, workload):
        for case in workload.cases:
            self.progress.step(workload.type, case.name, "copy", moving=True)
            action = self._action(workload)
            self._act(action)
            self.progress.waiting()
            wrong = any(self.comm.allgather(action == "corrupt"))
            if self.comm.rank == 0:
                seen_by = range(self.comm.size) if wrong else []
                yield CaseResult(
                    name=case.name,
                    checked=True,
                    size_bytes=case.size_bytes,
                    time_us=10.0,
                    bus_bandwidth_gbps=100.0,
                    transports=["gloo"],
                    mismatches=[Mismatch(rank=each, count=1) for each in seen_by],
                    log_excerpt=os.urandom(200_000).hex() if action == "shout" else None,
                    unsupported=os.environ.get("TOKEN"),
                )

    def stop_heat(self):
        """Nothing was heated."""

    def close(self):
        self.comm.barrier()
        if SCRIPT.get("do") == "die-at-the-end" and self.comm.rank == 1:
            os._exit(1)

    def _action(self, workload):
        if self.drill:
            return "corrupt"
        here = {"node": self.node, "local_rank": self.local_rank, "workload": workload.type}
        here["heat"] = self.plan.heat
        if any(SCRIPT.get(key, value) != value for key, value in here.items()):
            return SCRIPT.get("others") if SCRIPT.get("workload") == workload.type else None
        if launches() < SCRIPT.get("from_launch", 0):
            return None
        return SCRIPT.get("do") if self.comm.size >= SCRIPT.get("min_ranks", 0) else None

    def _act(self, action):
        match action:
            case "hang":
                print("hanging", flush=True)
                threading.Event().wait()
            case "die-slowly":
                time.sleep(1)
                print("last words", flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "exit":
                os._exit(0)
            case "kill-watchdog":
                os.kill(os.getppid(), signal.SIGKILL)
            case "nvlink-error":
                raise DeviceError("cuCtxSynchronize failed with CUDA_ERROR_NVLINK_UNCORRECTABLE")
            case "lose-link":
                time.sleep(3)
                self.on_xid(149, "00000018:01:00.0")
                raise DeviceError("cuCtxSynchronize failed with CUDA_ERROR_NVLINK_UNCORRECTABLE")
            case "lose-peer":
                self.on_xid(145, "00000008:01:00.0")
                os._exit(1 + self.comm.rank)
            case "harmless-xid":
                self.on_xid(63, None)
            case "blab":
                token = os.environ["TOKEN"]
                for part in (token[:9], token[9:]):
                    print(part, end="", flush=True)
                    time.sleep(0.3)
                # Each cut would fall inside the value.
                print(f"\n{token}{'.' * 2990}", flush=True)
                raise SetupError(f"rank 1 found no IMEX channel. {'.' * 3950}{token}")
            case "peer-gone":
                raise RuntimeError("[pair.cc:547] Connection closed by peer [127.0.0.1]:4242")
            case "give-up":
                raise DeviceTimeout("a kernel gave up", [3])
            case "shout":
                for _ in range(2000):
                    print("@@commval 1 0 1/1 AAAA 00000000@@ [1,0]<stdout>:" + "x" * 500)
                sys.stdout.buffer.write(b"\xff\xfe\n")
            case "dawdle":
                print("dawdling", flush=True)
                while True:
                    self.progress.step("", "", "copy", moving=True)
                    time.sleep(0.05)


sys.modules["commval_workloads.session"] = types.SimpleNamespace(Session=Session)
rank.main()

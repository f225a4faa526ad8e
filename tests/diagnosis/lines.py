"""Lines as PyTorch, torchrun, NCCL and the driver print them."""


def timeout(rank, number=8, name="ALLREDUCE", group="0(default_pg)", at="08:22:42", size=1):
    start = f"[rank{rank}]:[E1231 {at}.199 ProcessGroupNCCL.cpp:689]"
    return (
        f"{start} [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL("
        f"SeqNum={number}, OpType={name}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) "
        "ran for 600058 milliseconds before timing out.\n"
        f"{start} [PG ID {group[0]} PG GUID {group} Rank {rank}]  failure detected by watchdog at "
        f"work sequence id: {number} PG status: last enqueued work: {number}\n"
    )


def waiting(ranks, **how):
    return "".join(timeout(rank, **how) for rank in ranks)


def started(ranks, per_host=4, host="tray-{}"):
    return "".join(
        f"{host.format(rank // per_host)}:{100 + rank}:9 [{rank % per_host}] NCCL INFO "
        f"ncclCommInitRank comm 0x1 rank {rank} nranks {ranks} cudaDev {rank % per_host} "
        f"nvmlDev {rank % per_host} busId {rank % per_host}01000 commId 0x2 - Init COMPLETE\n"
        for rank in range(ranks)
    )


def raised(rank, error):
    return (
        f"[rank{rank}]: Traceback (most recent call last):\n"
        f'[rank{rank}]:   File "/srv/train.py", line 68, in step\n'
        f'[rank{rank}]:   File "/venv/torch/nn/module.py", line 1, in forward\n'
        f"[rank{rank}]: {error}\n"
    )


def exited(rank, code, host="tray-9"):
    return (
        "Root Cause (first observed failure):\n[0]:\n"
        f"  host      : {host}\n  rank      : {rank} (local_rank: {rank % 4})\n"
        f"  exitcode  : {code} (pid: 5190)\n"
    )


def xid(host, gpu=1, number=79):
    return (
        f"Mar 10 03:31:57 {host} kernel: NVRM: Xid (PCI:000{gpu}:01:00): {number}, pid=1, "
        "name=python, GPU has fallen off the bus.\n"
    )

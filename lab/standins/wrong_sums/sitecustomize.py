"""A node that moves data faithfully and adds it up wrongly. Python loads this from PYTHONPATH.

Every rank then sees the same wrong sum and no single transfer is to blame. Unlike a drill, the
product has no part in it and cannot know of it.
"""

import sys
from typing import Any


def miscount() -> None:
    import torch
    import torch.distributed

    all_reduce = torch.distributed.all_reduce

    def faulty_all_reduce(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        if tensor.is_floating_point():
            tensor.view(-1)[:1] += 1
        return all_reduce(tensor, *arguments, **options)

    torch.distributed.all_reduce = faulty_all_reduce


if "commval_workloads.rank" in sys.orig_argv:
    miscount()

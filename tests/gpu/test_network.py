"""network-bandwidth through the real NCCL. On one GPU that can only be over sockets."""

import pytest

from benchmarks.gpu.validation import validate

pytestmark = pytest.mark.gpu


def test_sockets_carry_checked_data_and_are_a_set_up_error(gpu_count):
    spec = {
        "workloads": [{"type": "network-bandwidth", "sizes": ["4Mi"]}],
        "env": [{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}],
        "target": {"groupBy": "all"},
    }
    (group,) = validate(spec, "--ranks", "2", "--ranks-per-node", "1", "--share-gpu").groups
    (shown,) = group.workloads[-1].measurements
    # Wrong data would be a finding of its own.
    assert [(each.kind, each.suspects) for each in group.findings] == [("SetupError", [])]
    assert "network-bandwidth ran over TCP sockets" in group.findings[0].message
    assert "/1 : " in group.findings[0].log_excerpt, "a send's channel proves it, not a ring's"
    assert (shown.transports, shown.size_bytes) == (["NET/Socket"], 4 << 20)
    assert shown.bus_bandwidth_gbps > 0

import os
import random
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commval import limits
from commval.errors import InputError
from commval.evidence.framing import (
    encode_evidence,
    frame,
    plan_environment,
    plan_from_environment,
    read_evidence,
    serialise,
)
from commval.evidence.model import CaseResult, Evidence, FaultKind, WorkloadEvidence
from commval.units import KIB, MIB
from tests.supervisor.rig import make_plan


def part(index, noise_bytes=6000):
    noise = random.Random(index).randbytes(noise_bytes).hex()
    case = CaseResult(name="case", log_excerpt=noise)
    return Evidence(workloads=[WorkloadEvidence(index=index, type="allreduce", cases=[case])])


END = Evidence(complete=True)
LOG = encode_evidence(part(0), part(1), part(2), END)
LINES = LOG.splitlines(keepends=True)
WHOLE = part(0).merged(part(1)).merged(part(2)).merged(END)


def only_fault(evidence):
    [fault] = evidence.faults
    assert fault.kind is FaultKind.SETUP
    assert not evidence.complete
    return fault.message


def indexes(evidence):
    return [workload.index for workload in evidence.workloads]


def test_a_line_is_one_atomic_write():
    assert len(LINES) > 6
    assert max(map(len, LINES)) <= 4096


@given(st.randoms(), st.lists(st.binary(max_size=80), min_size=1, max_size=8))
def test_prefixes_noise_repeats_and_order_change_nothing(rng, noises):
    lines = [rng.choice(noises) + line[:-1] + rng.choice([b"\n", b"\r\n", b""]) for line in LINES]
    lines += [*noises, b"\xff\xfe@@commval 1 0 1/", rng.choice(LINES)]
    rng.shuffle(lines)
    assert read_evidence(b"".join(lines)) == WHOLE


@given(st.integers(0, len(LOG) - 2))
def test_a_log_that_is_cut_anywhere_keeps_its_whole_parts_and_never_passes(length):
    evidence = read_evidence(LOG[:length])
    only_fault(evidence)
    assert evidence.workloads == WHOLE.workloads[: len(evidence.workloads)]
    if length > len(encode_evidence(part(0), part(1))):
        assert len(evidence.workloads) >= 2


@given(st.integers(0, len(LOG) - 1), st.integers(1, 255))
def test_a_changed_byte_costs_one_part_and_is_reported(place, flip):
    damaged = bytearray(LOG)
    damaged[place] ^= flip
    evidence = read_evidence(bytes(damaged))
    if LOG[place : place + 1] == b"\n":
        assert evidence == WHOLE
    else:
        only_fault(evidence)
        assert len(evidence.workloads) >= 2
        assert all(workload in WHOLE.workloads for workload in evidence.workloads)


def test_a_rotated_log_reports_its_lost_beginning():
    evidence = read_evidence(LOG[len(encode_evidence(part(0))) :])
    assert "1 of the evidence's parts were lost" in only_fault(evidence)
    assert indexes(evidence) == [1, 2]


def test_parts_that_contradict_each_other_are_not_believed():
    evidence = read_evidence(LOG + frame(1, serialise(part(7))))
    only_fault(evidence)
    assert indexes(evidence) == [0, 2]


def test_a_log_without_evidence_shows_its_end():
    [fault] = read_evidence(b"\xff python3: No module named commval_workloads\n").faults
    assert "No module named" in fault.log_excerpt


def test_another_version_is_named():
    assert "version 2" in only_fault(read_evidence(frame(0, serialise(END), version=2)))
    assert "does not know" in only_fault(read_evidence(frame(0, b'{"novelty": 1}')))


def test_evidence_over_the_encoded_limit_keeps_its_beginning():
    evidence = read_evidence(encode_evidence(part(0), part(1, 4 * MIB), END))
    assert "limit of 4Mi encoded" in only_fault(evidence)
    assert indexes(evidence) == [0]


def test_a_zip_bomb_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "EVIDENCE_UNPACKED_BYTES", MIB)
    log = encode_evidence(part(0)) + frame(1, b" " * (64 * MIB))
    tracemalloc.start()
    evidence = read_evidence(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unpacked" in only_fault(evidence)
    assert indexes(evidence) == [0]
    assert peak < 8 * MIB


def test_the_unpacked_limit_is_for_all_parts_together(monkeypatch):
    monkeypatch.setattr(limits, "EVIDENCE_UNPACKED_BYTES", 30_000)
    evidence = read_evidence(LOG)
    assert "unpacked" in only_fault(evidence)
    assert indexes(evidence) == [0, 1]


@pytest.mark.parametrize("body", [b"1 0 1/1 AAAA", b"1 0 1/1 A", b"1 999999999 9/2 AAAA"])
def test_nonsense_with_a_right_checksum_is_damage(body):
    assert "damaged" in only_fault(read_evidence(b"@@commval %s %08x@@" % (body, zlib.crc32(body))))


def test_a_large_plan_is_spread_over_variables_that_linux_accepts():
    plan = make_plan().model_copy(update={"nodes": [os.urandom(60).hex() for _ in range(4096)]})
    environment = plan_environment(plan)
    assert len(environment) > 2
    assert max(map(len, environment.values())) < 128 * KIB - 100
    assert plan_from_environment(environment) == plan
    del environment["COMMVAL_PLAN_1"]
    with pytest.raises(InputError, match="damaged or incomplete"):
        plan_from_environment(environment)


def test_a_plan_over_the_limit_is_refused():
    with pytest.raises(InputError, match="limit of 768Ki"):
        plan_environment(make_plan().model_copy(update={"group": os.urandom(MIB).hex()}))

import random

import pytest

from commval import limits
from commval.evidence.framing import read_evidence
from commval.evidence.model import CaseResult, Evidence, Mismatch, PairMatrix, WorkloadEvidence
from commval.units import KIB
from commval_workloads.supervisor.writer import EvidenceWriter

LIMIT = 128 * KIB


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "EVIDENCE_ENCODED_BYTES", LIMIT)


def measured(number, ranks=16, mismatches=0):
    rng = random.Random(number)
    gbps = [[None if s == d else rng.uniform(790, 800) for d in range(ranks)] for s in range(ranks)]
    gbps[3][5] = 400.0
    wrong = [
        Mismatch(rank=1, peer=2, count=1, actual=rng.randbytes(8).hex()) for _ in range(mismatches)
    ]
    case = CaseResult(name="write", checked=True, matrix=PairMatrix(gbps=gbps), mismatches=wrong)
    entry = WorkloadEvidence(index=0, type="mnnvl-bandwidth", round=number, cases=[case])
    return Evidence(workloads=[entry])


def written(fill):
    log = bytearray()
    writer = EvidenceWriter(log.extend)
    fill(writer)
    writer.write(Evidence(complete=True))
    assert len(log) <= LIMIT
    assert read_evidence(bytes(log)) == writer.evidence
    return writer


def test_a_long_burn_in_is_thinned_evenly_and_keeps_its_last_round_whole():
    def burn_in(writer):
        writer.write(measured(0))
        for number in range(1, 999):
            writer.offer(measured(number), number / 1000)
        writer.write(measured(999, mismatches=3))

    evidence = written(burn_in).evidence
    assert {workload.round // 200 for workload in evidence.workloads[1:-1]} == {0, 1, 2, 3, 4}
    assert evidence.workloads[-1] == measured(999, mismatches=3).workloads[0]
    assert not evidence.faults


def test_a_matrix_that_does_not_fit_keeps_its_slow_cell():
    writer = written(lambda writer: writer.write(measured(0, ranks=144)))
    matrix = writer.evidence.workloads[0].cases[0].matrix
    assert (matrix.gbps, matrix.worst_cells[0]) == ([], (3, 5, 400.0))
    assert len(matrix.send_median_gbps) == len(matrix.receive_median_gbps) == 144
    assert not writer.is_full


def test_a_failure_that_does_not_fit_is_kept_without_its_detail():
    writer = written(lambda writer: writer.write(measured(0, mismatches=20_000)))
    assert writer.evidence.workloads[0].cases[0].mismatches == [Mismatch(rank=1, count=1)]
    assert writer.is_full
    assert "limit of 128Ki" in writer.evidence.faults[0].message


def test_every_failure_up_to_the_limit_is_written_and_so_is_the_next():
    count = 0

    def fail_until_full(writer):
        nonlocal count
        while not writer.is_full:
            writer.write(measured(count, mismatches=1))
            count += 1
        writer.write(measured(count, mismatches=1))

    evidence = written(fail_until_full).evidence
    assert [len(each.cases[0].mismatches) for each in evidence.workloads] == [1] * (count + 1)


def test_the_unpacked_limit_counts_too(monkeypatch):
    monkeypatch.setattr(limits, "EVIDENCE_UNPACKED_BYTES", 100 * KIB)
    part = measured(0)
    part.workloads[0].cases[0].log_excerpt = " " * 200_000
    assert written(lambda writer: writer.write(part)).evidence.complete

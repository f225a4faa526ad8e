"""The text of the results is kept between scrapes, and must never outlive them."""

import re
import socket
import struct
import threading
import zlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import urllib3
from prometheus_client import generate_latest

from commval_operator import metric_text
from commval_operator.controller import Controller
from commval_operator.metric_table import RECORD_METRICS, RESULT_METRICS
from commval_operator.metric_text import Compressor, ResultText
from commval_operator.metrics import families, record_series, result_series
from commval_operator.policy.records import Standings, updated_records
from commval_operator.server import serve_metrics
from commval_operator.stored import Headline
from commval_operator.world import Record
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    finding,
    meta,
    rack,
    result,
    samples_of,
    validation,
    with_group,
    world,
)


def test_a_scrape_shows_each_change_and_repeats_no_work():
    owner, kept = validation(rack("a")), ResultText()
    passed, failed = (with_group(owner, "a.1", result=r) for r in (result(), result(finding("a"))))
    record = Record("ns", "r", "1", updated_records(result(finding("a")), meta(), Standings([])))
    ended = replace(owner, status=owner.status.model_copy(update={"completion_time": after(1)}))
    worlds = [
        None,
        world([], passed),
        world([], failed),
        world([], failed, records=[record]),
        world([], owner),
        world([], ended),
        world([]),
    ]
    before = b""
    for each in worlds:
        text = kept.of(each)
        assert text == ResultText().of(each) != before
        assert kept.of(each and replace(each, now=after(9))) is text
        before = text


def test_a_validation_s_progress_alone_repeats_no_work():
    running, kept = with_group(validation(rack("a")), "a.1", result=result()), ResultText()
    status = running.status.model_copy(update={"message": "Further on"})
    later = replace(running, meta=replace(running.meta, version="99"), status=status)
    assert kept.of(world([], running)) is kept.of(world([], later))


def fleet_with(*results):
    owner = validation(rack("a") + rack("b"))
    for each in results:
        owner = with_group(owner, each.group, result=each)
    records = [
        Record("ns", each.group, "1", updated_records(each, meta(), Standings([])))
        for each in results
    ]
    return world([], owner, records=records)


A_PASSED = result(group="a.1", nodes=["a-0", "a-1"])
B_FAILED = result(finding("b-0"), group="b.1", nodes=["b-0", "b-1"])


@pytest.fixture
def written(monkeypatch):
    """The group of each piece of text that is written."""
    groups, write = [], metric_text._lines

    def noting(series):
        groups.extend({"a.1", "b.1"}.intersection(next(series.samples())[1]))
        return write(series)

    monkeypatch.setattr(metric_text, "_lines", noting)
    return groups


def test_a_new_result_leaves_the_other_racks_text_alone(written):
    kept = ResultText()
    kept.of(fleet_with(A_PASSED))
    assert set(written) == {"a.1"}
    written.clear()
    kept.of(fleet_with(A_PASSED, B_FAILED))
    assert set(written) == {"b.1"}


@pytest.mark.parametrize("name", ["a-0", 'a "b" \\n \n {0} é'])
@pytest.mark.parametrize("gbps", [0.0, 1.5e-12, 0.001, 812.34, 1e300])
def test_the_pieces_add_up_to_what_the_library_writes_in_one_go(name, gbps):
    line = Headline(workload="allreduce", size_bytes=8, bandwidth_gbps=gbps, time_us=gbps)
    odd = result(group="a.1", nodes=[name], node_bandwidth_gbps={name: gbps}, headlines=[line])
    seen, kept = fleet_with(odd, B_FAILED), ResultText()
    kept.of(fleet_with(B_FAILED))
    samples = samples_of(result_series(seen) | record_series(seen.records))
    whole = SimpleNamespace(collect=lambda: families(samples, RESULT_METRICS + RECORD_METRICS))
    assert kept.of(seen) == generate_latest(whole)


@pytest.mark.parametrize("homes", [["r"], ["r", "moved"]])
def test_a_repair_replaces_what_the_record_showed(homes):
    failed = Record("ns", "r", "1", updated_records(result(finding("a")), meta(), Standings([])))
    mended = updated_records(result(at=9), meta(), Standings([failed]))
    records = [*([failed] if len(homes) > 1 else []), Record("ns", homes[-1], "2", mended)]
    kept = ResultText()
    assert b"\ncommval_suspect{" in kept.of(world([], records=[failed]))
    text = kept.of(world([], records=records))
    assert b"\ncommval_suspect{" not in text
    assert re.findall(rb"\ncommval_node_passed\S+ (\S+)", text) == [b"1.0", b"1.0"]


def test_a_sample_that_several_records_hold_is_shown_once():
    entries = updated_records(result(finding()), meta(), Standings([]))
    records = [
        Record("ns", name, "1", {node: entries[node] for node in nodes})
        for name, nodes in (("first", "a"), ("second", "ab"))
    ]
    text = ResultText().of(world([], records=records))
    assert text.count(b"\ncommval_failure_info{") == 1
    assert text.count(b"\ncommval_node_passed{") == 2


def test_a_compressed_text_is_one_gzip_member_with_nothing_stale():
    compressor = Compressor()
    for start, end in ((b"", b"0"), (b"a" * 99, b"1"), (b"a" * 99, b"2"), (b"b", b"2"), (b"", b"")):
        assert zlib.decompress(compressor.gzip(start, end), wbits=31) == start + end


@pytest.fixture
def server():
    client = SimpleNamespace(request_counts=dict)
    server = serve_metrics(Controller(client, SETTINGS, lambda: NOW), "127.0.0.1", 0)
    # So that closing waits for the requests under way.
    server.daemon_threads = False
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def scrape(server, **headers):
    url = f"http://127.0.0.1:{server.server_port}/metrics"
    return urllib3.request("GET", url, headers=headers, retries=False)


@pytest.mark.parametrize(("accepted", "used"), [("gzip", "gzip"), ("identity", None)])
def test_a_scrape_is_compressed_on_request(server, accepted, used):
    reply = scrape(server, **{"Accept-Encoding": accepted})
    assert reply.headers.get("Content-Encoding") == used
    assert b"\ncommval_operator_build_info{" in reply.data


def test_an_abandoned_scrape_leaves_the_log_alone(server, monkeypatch, capsys, caplog):
    asked, abandoned = threading.Event(), threading.Event()

    def slow_text(*_):
        asked.set()
        abandoned.wait(30)
        return b""

    monkeypatch.setattr(ResultText, "of", slow_text)
    with socket.create_connection(server.server_address) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert asked.wait(30)
    abandoned.set()
    stop(server)
    assert (capsys.readouterr().err, caplog.messages) == ("", [])


def test_a_scrape_that_fails_says_so_in_the_log(server, monkeypatch, capsys, caplog):
    monkeypatch.setattr(ResultText, "of", lambda *_: 1 / 0)
    assert scrape(server).status == 500
    assert (capsys.readouterr().err, caplog.messages) == ("", ["Cannot serve the metrics"])

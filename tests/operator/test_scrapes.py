"""The text of the results is kept between scrapes, and must never outlive them."""

import socket
import struct
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import urllib3

from commval_operator.controller import Controller
from commval_operator.metrics import ResultText
from commval_operator.policy.records import Standings, updated_records
from commval_operator.server import serve_metrics
from commval_operator.world import Record
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    finding,
    meta,
    rack,
    result,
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
    with pytest.raises(urllib3.exceptions.ProtocolError):
        scrape(server)
    assert (capsys.readouterr().err, caplog.messages) == ("", ["Cannot serve the metrics"])

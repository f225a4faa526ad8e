"""The probes, with a clock that the test moves."""

import threading
from datetime import timedelta

import pytest
import urllib3

from commval_operator.controller.loop import Controller
from commval_operator.kube.client import ApiError
from commval_operator.kube.kinds import VALIDATIONS
from commval_operator.metrics.probes import serve_probes
from tests.operator.builders import NOW, SETTINGS

METADATA = {
    "namespace": "ns",
    "name": "v",
    "uid": "u",
    "resourceVersion": "1",
    "creationTimestamp": NOW.isoformat(),
}


class Cluster:
    """Stands in for the client: an API server that is empty, down, or never answers a write."""

    def __init__(self):
        self.now, self.down, self.validations = NOW, False, []
        self.answer = threading.Event()

    def pages(self, kind, *_, **__):
        if self.down:
            raise ApiError(0, "connection refused")
        items = self.validations if kind is VALIDATIONS else []
        yield {"metadata": {"resourceVersion": "1"}, "items": items}

    def replace_status(self, *_):
        self.answer.wait()


@pytest.fixture
def probed():
    cluster = Cluster()
    controller = Controller(cluster, SETTINGS, lambda: cluster.now)
    server = serve_probes(controller.probes, "127.0.0.1", 0)

    def probes():
        url = f"http://127.0.0.1:{server.server_port}"
        return [
            urllib3.request("GET", url + path, retries=False).status
            for path in ("/healthz", "/readyz")
        ]

    yield cluster, controller, probes
    cluster.answer.set()
    server.shutdown()
    server.server_close()


def test_it_is_ready_once_it_has_read_and_dead_once_passes_stop(probed):
    cluster, controller, probes = probed
    assert probes() == [200, 503]
    controller.run_once()
    assert (probes(), controller.observed_at) == ([200, 503], None), "no node has a series yet"
    controller.node_cache.resync()
    controller.slice_cache.resync()
    controller.run_once()
    assert probes() == [200, 200]
    cluster.now += timedelta(minutes=6)
    assert probes() == [503, 503]
    controller.run_once()
    assert probes() == [200, 200]


def test_an_api_server_that_is_down_is_no_reason_to_restart(probed):
    cluster, controller, probes = probed
    cluster.down = True
    controller.run_once()
    assert probes() == [200, 503]
    cluster.down = False
    controller.node_cache.resync()
    controller.slice_cache.resync()
    controller.run_once()
    cluster.down, cluster.now = True, NOW + timedelta(hours=1)
    controller.run_once()
    assert (probes(), controller.observed_at, controller.errors) == ([200, 200], NOW, 2)


def test_it_is_dead_when_passes_go_on_but_actions_hang(probed):
    cluster, controller, probes = probed
    cluster.validations = [{"metadata": METADATA, "spec": {"suspend": True}}]
    controller.run_once()
    cluster.now += timedelta(minutes=16)
    controller.run_once()
    assert probes()[0] == 503

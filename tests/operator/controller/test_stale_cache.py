"""Watches that lag, repeat themselves or fall silent cost time, and never a result."""

import copy
import itertools

import pytest

from commval_operator.controller.execute import StepExecutor
from commval_operator.controller.loop import Controller
from commval_operator.controller.observe import RESYNC, NamespaceObserver
from commval_operator.kube import kinds
from commval_operator.kube.cache import Cache
from commval_operator.kube.client import ApiError
from commval_operator.kube.parsing import parse_job, parse_pod
from commval_operator.model import actions as do
from commval_operator.model import names
from commval_operator.model.snapshot import Children, Group
from tests.operator.builders import NOW, SETTINGS, rack, run, validation
from tests.operator.site import QUICK, Site

TRAYS = {"target": {"expectedNodes": 3}}
RUNNING, ENDED = {"running": {}}, {"terminated": {"exitCode": 0}}


class ApiServer:
    """Lists objects, each of which has the version of its last change."""

    def __init__(self):
        self.objects, self.versions, self.down = {}, itertools.count(100), False

    def put(self, kind, name, **content):
        labels = {names.RUN_LABEL: "run", names.ROLE_LABEL: names.LAUNCHER}
        metadata = {"namespace": "ns", "name": name, "uid": name, "labels": labels}
        stamps = {"resourceVersion": str(next(self.versions)), "creationTimestamp": str(NOW)}
        self.objects[kind, name] = {"metadata": metadata | stamps, "spec": {}, **content}
        return copy.deepcopy(self.objects[kind, name])

    def launcher(self, state):
        status = {"containerStatuses": [{"name": names.LAUNCHER, "state": state}]}
        return self.put(kinds.PODS, "launcher", status=status)

    def pages(self, kind, namespace, metadata_only, labels="", fields="", not_before=""):
        if self.down:
            raise ApiError(0, "connection refused")
        items = [
            item
            for (of, name), item in self.objects.items()
            if of is kind and fields in ("", f"metadata.name={name}")
        ]
        yield {"metadata": {"resourceVersion": str(next(self.versions))}, "items": items}


@pytest.fixture
def server():
    return ApiServer()


@pytest.fixture
def pods(server):
    return Cache(server, "ns", kinds.PODS, parse_pod)


def test_a_late_event_does_not_undo_what_was_read(server, pods):
    late = server.launcher(RUNNING)
    server.launcher(ENDED)
    pods.read("launcher")
    pods.on_event(late, deleted=False)
    assert pods.objects()["launcher"].ended


@pytest.mark.parametrize("find_out", [lambda cache: cache.read("launcher"), Cache.resync])
def test_a_late_event_revives_nothing(server, pods, find_out):
    late = server.launcher(RUNNING)
    server.objects.clear()
    find_out(pods)
    pods.on_event(late, deleted=False)
    assert pods.objects() == {}


def test_a_late_deletion_spares_a_successor_of_the_same_name(server, pods):
    deleted = server.launcher(ENDED)
    pods.on_event(server.launcher(RUNNING), deleted=False)
    pods.on_event(deleted, deleted=True)
    assert not pods.objects()["launcher"].ended


@pytest.mark.parametrize("missed", [1, 60])
def test_a_resync_finds_all_that_a_silent_watch_missed(server, pods, missed):
    pods.on_event(server.put(kinds.PODS, "deleted"), deleted=False)
    pods.on_event(server.launcher(RUNNING), deleted=False)
    server.objects.clear()
    added = [server.put(kinds.PODS, f"new-{n}")["metadata"]["name"] for n in range(missed)]
    server.launcher(ENDED)
    pods.resync()
    assert pods.objects().keys() == {"launcher", *added}
    assert pods.objects()["launcher"].ended


def test_a_resync_reads_nothing_that_the_watch_told_of_meanwhile(server, pods, monkeypatch):
    server.launcher(RUNNING)
    (page,) = server.pages(kinds.PODS, "ns", True)

    def slow_listing(kind, namespace, metadata_only, **_):
        assert metadata_only
        pods.on_event(server.launcher(ENDED), deleted=False)
        yield page

    monkeypatch.setattr(server, "pages", slow_listing)
    pods.resync()
    assert pods.objects()["launcher"].ended


def test_the_cache_follows_an_etcd_that_was_restored(server, pods):
    pods.on_event(server.launcher(ENDED), deleted=False)
    server.versions = itertools.count(1)
    server.launcher(RUNNING)
    pods.resync()
    assert not pods.objects()["launcher"].ended
    pods.on_event(server.launcher(ENDED), deleted=False)
    assert pods.objects()["launcher"].ended


@pytest.mark.parametrize("action", [do.DeleteJob(), do.Judge("launcher"), do.Abort(())])
@pytest.mark.parametrize("unseen", [None, "launcher ended", "job finished"])
def test_a_run_is_never_ended_on_an_old_view_of_it(server, monkeypatch, action, unseen):
    job, launcher = parse_job(server.put(kinds.MPI_JOBS, "run")), server.launcher(RUNNING)
    group = Group("g", "run", Children(NOW, job, pods=(parse_pod(launcher),)), run=run())
    if unseen == "launcher ended":
        server.launcher(ENDED)
    elif unseen:
        finished = {"conditions": [{"type": "Succeeded", "status": "True"}]}
        server.put(kinds.MPI_JOBS, "run", status=finished)
    done = []
    monkeypatch.setattr(StepExecutor, "run", lambda self: done.append(self.step))
    step = do.Step((action,), validation(rack("a")), group)
    assert Controller(server, SETTINGS, lambda: NOW)._carry_out(step) is None
    assert done == ([] if unseen else [step])


def test_a_launcher_that_ended_is_not_judged_before_a_lost_worker_is_seen(server):
    observer, job = (
        NamespaceObserver(server, "ns", SETTINGS, NOW),
        server.put(kinds.MPI_JOBS, "run"),
    )
    pods = (server.put(kinds.PODS, "worker"), server.launcher(ENDED))
    for pod in pods:
        observer.caches[kinds.PODS].on_event(pod, deleted=False)
    group = Group("g", "run", Children(NOW, parse_job(job), pods=tuple(map(parse_pod, pods))))
    assert observer.confirms(group)
    del server.objects[kinds.PODS, "worker"]
    assert not observer.confirms(group)


def test_nothing_is_decided_until_a_write_without_a_reply_has_been_read(server):
    observer = NamespaceObserver(server, "ns", SETTINGS, NOW)
    observer.refresh(lambda: NOW)
    server.down = True
    observer.refresh(lambda: NOW)
    observer.read_back(kinds.CONFIG_MAPS, "run", None)
    for _ in range(2):
        with pytest.raises(ApiError):
            observer.refresh(lambda: NOW)


def test_a_steps_writes_are_in_the_next_snapshot_although_the_watch_is_silent():
    site = Site()
    site.apply("CommValidation", "v", QUICK | TRAYS)
    site.api.watchers.clear()
    site.operate()
    (seen,) = site.operator.snapshot.validations
    assert (seen.status.phase, seen.groups["a.1"].run.launched) == ("Running", True)

    site.api.create("commvalidationschedules", {"metadata": {"name": "s", "namespace": "ns"}})
    for expected in (0, 1):
        site.now += RESYNC / 2
        assert len(site.operator._observe().schedules) == expected

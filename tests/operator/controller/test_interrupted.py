"""What the operator says must not depend on where it was interrupted, or on what went first."""

import pytest

from commval import limits
from commval_operator.kube.client import ApiError
from commval_operator.model import actions as do
from commval_operator.model import names
from tests.operator.builders import scrape
from tests.operator.health.test_failures import TAINT, TRAYS, WHY, breaks, failed
from tests.operator.site import QUICK, Site


def commit_until(site, refused, **spec):
    """Ends a run, and cuts its commit short at the first write to such a path."""

    def refuse(_, path):
        if refused in path:
            raise ApiError(409, "Conflict")

    site.apply("CommValidation", "cut", QUICK | spec)
    site.operate()
    site.end_launchers()
    for _ in range(20):
        steps, _ = site.decide()
        if any(isinstance(each.actions[0], do.CommitResult) for each in steps):
            site.operator.client.before_write = refuse
        if site.carry_out(steps):
            site.operator.client.before_write = lambda *_: None
            return
    raise AssertionError(f"no commit wrote to {refused}")


def node_actions(site):
    """The marks follow the record, so they get ahead of the commit's next try."""
    site.carry_out([each for each in site.decide()[0] if isinstance(each.actions[0], do.MarkNode)])
    site.run()
    return site.api.get("commvalidations", "cut", "ns")["status"]["nodeActions"]


WRITES = ["/configmaps/commval-record", "/nodes/a-1", "/configmaps/cut-"]


@pytest.mark.parametrize("refused", WRITES)
def test_a_release_is_told_although_its_commit_was_repeated(refused):
    site = failed()
    commit_until(site, refused, target={"nodeNames": TRAYS})
    assert (node_actions(site), site.out) == (["a-1: released"], [])


@pytest.mark.parametrize("refused", WRITES)
def test_a_quarantine_is_told_although_its_commit_was_repeated(refused):
    site = Site()
    site.validate(*TRAYS)
    breaks(site)
    commit_until(site, refused, target={"nodeNames": TRAYS}, **TAINT)
    told = ["a-1: quarantined (Taint) for DataCorruption"]
    assert (node_actions(site), site.out) == (told, ["a-1"])


def test_a_persons_release_is_not_told_as_the_runs():
    site = failed()
    breaks(site)
    commit_until(site, "/configmaps/cut-", target={"nodeNames": TRAYS}, **TAINT)
    site.commval("release", "a-1", *WHY)
    assert (node_actions(site), site.out) == ([], [])


def test_a_repeated_commit_undoes_no_release_under_the_machines_new_name():
    site = Site()
    site.validate(*TRAYS)
    breaks(site)
    commit_until(site, "/configmaps/cut-", target={"nodeNames": TRAYS}, **TAINT)
    site.register("a-9", machine="a-1")
    site.commval("release", "a-9", *WHY)
    site.run()
    assert (site.state("a-9"), site.out) == ("stale", [])


@pytest.mark.parametrize("gone", [["roster"], ["report"], ["roster", "report"]], ids=" ".join)
def test_a_validation_that_goes_after_its_config_maps_invents_no_verdict(gone, monkeypatch):
    def inconclusive():
        samples = scrape(site.operator.snapshot)["commval_group_verdict"]
        shown = (labels for labels, value in samples if value)
        return {each["group"] for each in shown if each["verdict"] == "Inconclusive"}

    monkeypatch.setattr(limits, "GROUPS_IN_STATUS", 1)
    site = Site(["a-1", "a-2", "b-1", "b-2", "b-3"])
    assert site.validate(target={"expectedNodes": 3})["groupsPassed"] == "1/2"
    assert inconclusive() == {"a.1"}
    for metadata in [each["metadata"] for each in site.api.list("configmaps")]:
        if metadata["labels"][names.STORES_LABEL] in gone:
            site.api.delete("configmaps", metadata["name"], "ns")
    site.operate()
    assert inconclusive() == {"a.1"}

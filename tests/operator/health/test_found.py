"""Faults that test_properties.py has led to, each in its shortest form."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from tests.operator.health.test_failures import TAINT, TRAYS, WHY, breaks, failed
from tests.operator.site import PAIRS, QUICK, Site


def end_a_run_unseen(site, **spec):
    site.apply("CommValidation", "unseen", QUICK | {"target": {"nodeNames": TRAYS}} | spec)
    site.operate()
    site.end_launchers()


@pytest.mark.parametrize("words", [["release"], ["release", "--hold"]], ids=" ".join)
def test_a_command_leaves_the_marks_of_a_failure_that_was_stored_after_its_own_write(words):
    site = Site()
    site.commval("hold", "a-1", *WHY)
    breaks(site)
    end_a_run_unseen(site, **TAINT)
    site.person.before_write = lambda _, path: "/nodes/" in path and site.operate()
    assert site.commval(*words, "a-1", *WHY)[0] == 0
    assert (site.status()["a-1"]["state"], site.out) == ("failed", ["a-1"])


def test_a_pass_under_a_machines_former_name_does_not_half_clear_its_failure():
    site = failed()
    end_a_run_unseen(site)
    site.register("a-9", machine="a-1")
    site.run()
    assert (site.history("a-9"), site.state("a-9")) == (["Failed"], "failed")
    breaks(site, "a-9")
    site.validate()
    assert not any(each["repeated"] for each in site.status()["a-9"]["failures"])


def test_a_hold_from_a_clock_that_is_ahead_does_not_lift_later_holds_of_a_gate():
    site = Site()
    site.gate()
    with patch("commval_cli.cluster.by_hand.datetime") as clock:
        clock.now.return_value = site.now + timedelta(minutes=5)
        site.commval("hold", "a-1", *WHY)
        site.commval("release", "a-1", *WHY)
    site.wait(60)
    site.reboot("a-1")
    site.operate()
    assert site.out == ["a-1"]


def test_what_its_replacement_passes_is_not_taken_off_a_gpus_failure():
    def only(*sizes):
        return {"workloads": [PAIRS | {"sizes": list(sizes)}]}

    site = failed(spec=TAINT | only("1Mi", "512Mi"))
    bad = site.swap("a-1", 2)
    site.validate(*TRAYS, **only("512Mi"))
    site.swap("a-2", 0, bad)
    site.validate("a-2", "a-3", **only("1Mi"))
    assert site.state("a-2") == "failed"

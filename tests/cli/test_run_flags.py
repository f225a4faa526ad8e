"""From `commval run`'s file and flags to the specs that it runs."""

from pathlib import Path

import pytest

from commval.errors import InputError
from commval.loading.flags import load_with_flags
from commval.loading.loader import load_resources

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(tmp_path):
    def with_flags(spec, **flags):
        path = tmp_path / "spec.yaml"
        head = "apiVersion: commval.dev/v1alpha1\nkind: CommValidation\nmetadata: {name: mine}"
        path.write_text(f"{head}\nspec: {spec}")
        [resource] = load_with_flags(spec and path, flags)
        return resource

    return with_flags


@pytest.mark.parametrize(
    ("spec", "flags", "expected"),
    [
        (None, {}, ("quick", "quick", 0)),
        (None, {"profile": "standard"}, ("standard", "standard", 0)),
        (None, {"profile": "burn-in"}, ("burn-in", "burn-in", 3600)),
        (None, {"duration": "2h"}, ("burn-in", "burn-in", 7200)),
        (None, {"profile": "burn-in", "duration": "90"}, ("burn-in", "burn-in", 90)),
        ("{}", {"profile": None}, ("mine", "standard", 0)),
        ("{profile: quick}", {"duration": "1h30m"}, ("mine", "burn-in", 5400)),
        ("{profile: burn-in, duration: 8h}", {"duration": "5m"}, ("mine", "burn-in", 300)),
        ("{profile: burn-in, duration: 5m}", {"profile": "burn-in"}, ("mine", "burn-in", 300)),
        ("{profile: burn-in, duration: 8h}", {"profile": "quick"}, ("mine", "quick", 0)),
    ],
)
def test_flags_choose_the_profile(load, spec, flags, expected):
    resource = load(spec, **flags)
    assert (resource.name, resource.spec.profile, resource.spec.burn_in_seconds) == expected


@pytest.mark.parametrize(
    ("spec", "flags", "problem"),
    [
        (None, {"duration": "soon"}, "^--duration: 'soon' is not a duration"),
        (None, {"duration": ""}, "^--duration: '' is not a duration"),
        ("{}", {"duration": "0s"}, "^--duration: '0s' is not a duration"),
        (None, {"duration": "400d"}, "^--duration: '400d' is over the limit"),
        (None, {"duration": "2h", "profile": "standard"}, "cannot go with --profile standard"),
        ("{workloads: [{type: fabric-health}]}", {"backend": "cpu"}, "with --backend cpu: spec"),
        (
            "{workloads: [{type: allreduce, thresholds: [{size: 8Gi, minBusBandwidthGBps: 1}]}]}",
            {"profile": "quick"},
            "with --profile quick: .*8Gi never runs",
        ),
    ],
)
def test_a_bad_flag_is_named(load, spec, flags, problem):
    with pytest.raises(InputError, match=problem):
        load(spec, **flags)


def test_without_flags_every_example_stays_as_it_is():
    for path in EXAMPLES.glob("*.yaml"):
        assert load_with_flags(path, {}) == load_resources(path), path

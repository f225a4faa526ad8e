"""What the chart's defaults add to a spec."""

from dataclasses import replace

import pytest

from commval_operator.settings import Defaults
from tests.operator.builders import SETTINGS, node, validation


@pytest.mark.parametrize(
    ("target", "label", "expected"),
    [
        ({}, "rack", 16),
        ({"rackLabel": "own", "expectedNodes": 9}, "own", 9),
        ({"nodeNames": ["a"]}, "rack", None),
        ({"groups": [{"name": "g", "nodeNames": ["a"]}]}, "rack", None),
        ({"groupBy": "node"}, "rack", None),
    ],
)
def test_the_charts_defaults_fill_what_a_spec_leaves_out(target, label, expected):
    given = {"rackLabel": "rack", "expectedNodes": 16, "runtimeClassName": "nvidia"}
    defaults = Defaults.model_validate(given | {"tolerations": [{"key": "all"}]})
    own = validation([node("a")], target=target, tolerations=[{"key": "own"}]).spec
    spec = replace(SETTINGS, defaults=defaults).with_defaults(own)
    assert (spec.target.rack_label, spec.target.expected_nodes) == (label, expected)
    assert [spec.runtime_class_name, *(t.key for t in spec.tolerations)] == ["nvidia", "all", "own"]

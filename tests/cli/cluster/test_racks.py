"""The commands that take `--rack`."""

import pytest

from commval.errors import InputError
from commval_cli.cluster.installation import Operator, read_health
from commval_cli.cluster.nodes import nodes_of_racks
from commval_operator.model import names
from tests.operator.site import Site


def test_racks_are_named_as_status_names_them():
    site = Site(("left-10", "left-2", "right-1", "lone-1"))
    site.edit("lone-1", {names.CLIQUE_LABEL: None})
    health = read_health(site.person, Operator("ns", site.settings))
    assert {each["rack"] for each in site.status().values()} == {"left.1", "right.1", "no-clique"}
    assert nodes_of_racks(health, ["right.1", "left.1"]) == ["left-2", "left-10", "right-1"]
    assert nodes_of_racks(health, []) == []
    with pytest.raises(InputError, match=r"no rack named left.*did you mean .?left\.1"):
        nodes_of_racks(health, ["left"])
    with pytest.raises(InputError, match="no-clique is not a rack"):
        nodes_of_racks(health, ["no-clique"])

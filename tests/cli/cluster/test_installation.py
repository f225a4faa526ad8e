"""Which namespace a command works in, and what it refuses for the operator's sake."""

import pytest

from commval.errors import InputError
from commval_cli.cluster.installation import find_operator, serving_operator
from commval_operator.kube.client import ApiError


class Deployments:
    default_namespace = "default"

    def __init__(self, *namespaces, flags=(), visible=True):
        self._namespaces, self._flags, self._visible = namespaces, flags, visible

    def items(self, kind, namespace=None, labels=""):
        if not self._visible:
            raise ApiError(403, "forbidden")
        pod = {"containers": [{"args": ["run", "--workloads-image=i", *self._flags]}]}
        for each in self._namespaces:
            metadata = {"name": "commval", "namespace": each}
            yield {"metadata": metadata, "spec": {"template": {"spec": pod}}}


@pytest.mark.parametrize(
    ("client", "asked", "chosen"),
    [
        (Deployments("commval"), None, "commval"),
        (Deployments("commval", "default"), None, "default"),
        (Deployments("a", "b"), "b", "b"),
        (Deployments("commval", visible=False), None, "default"),
    ],
)
def test_the_namespace(client, asked, chosen):
    assert serving_operator(client, asked).namespace == chosen


def test_of_two_operators_none_is_guessed():
    with pytest.raises(InputError, match="pass -n with one of a, b"):
        serving_operator(Deployments("a", "b"), None)


def test_a_hold_needs_node_actions():
    find_operator(Deployments("a", flags=["--node-actions"]), None).require_node_actions("a hold")
    with pytest.raises(InputError, match=r"a hold needs .*nodeActions\.enabled=true"):
        find_operator(Deployments("a"), None).require_node_actions("a hold")

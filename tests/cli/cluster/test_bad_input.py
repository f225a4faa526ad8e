"""The cluster commands and the operator, given nothing that they can use."""

import json
import os
import socket
import subprocess
import sys

import pytest

from commval.errors import InputError
from commval_operator.arguments import parser
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import NODES


@pytest.fixture
def deaf_cluster(tmp_path):
    """A kubeconfig for a loopback port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{holder.getsockname()[1]}"
        context = {"cluster": "c", "user": "u", "namespace": "team"}
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "only", "context": context}],
            "current-context": "only",
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield str(path)


@pytest.mark.parametrize("content", [None, "", "{", "[1]", "a: b"])
def test_an_unusable_kubeconfig_is_bad_input(tmp_path, content):
    path = tmp_path / "kubeconfig"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match="cannot use the kubeconfig"):
        Client.from_kubeconfig(str(path))


def test_contexts(deaf_cluster):
    client = Client.from_kubeconfig(deaf_cluster)
    assert client.default_namespace == "team"
    with pytest.raises(ApiError, match=r"cannot reach the API server at .*refused"):
        client.get(NODES, None, "a")
    with pytest.raises(InputError, match="typo"):
        Client.from_kubeconfig(deaf_cluster, "typo")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["doctor"], ["plan", "examples/quick.yaml"], ["report", "x"], ["status"]]
)
def test_an_unreachable_cluster_is_one_line_and_exit_code_2(deaf_cluster, command, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-m", "commval", *command],
        env={"PATH": os.environ["PATH"], "KUBECONFIG": deaf_cluster},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert "cannot reach the API server" in line


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run"], "--workloads-image"),
        (["run", "--workloads-image=i", "--namespace=*"], "not a namespace's name"),
        (["uninstall", "--deployment=commval"], "NAMESPACE/NAME"),
    ],
)
def test_bad_operator_arguments_are_named(arguments, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        parser().parse_args(arguments)
    assert complaint in capsys.readouterr().err

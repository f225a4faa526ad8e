import pytest

from commval_workloads.backends import hosts

HEADER = "Iface\tDestination\tGateway \tFlags\n"
DOCKER = "docker0\t000011AC\t00000000\t0001\n"
DEFAULT = "enP5p9s0\t00000000\t0100000A\t0003\n"


@pytest.mark.parametrize(
    ("resolved", "routes", "interface"),
    [
        ("127.0.1.1", DOCKER + DEFAULT, "enP5p9s0"),
        ("127.0.1.1", DOCKER, None),
        ("10.0.0.7", DOCKER + DEFAULT, None),
    ],
)
def test_gloo_is_steered_only_on_a_host_whose_name_is_loopback(
    monkeypatch, tmp_path, resolved, routes, interface
):
    (tmp_path / "route").write_text(HEADER + routes)
    monkeypatch.setattr(hosts, "ROUTES", tmp_path / "route")
    monkeypatch.setattr(hosts.socket, "gethostbyname", lambda _: resolved)
    assert hosts.gloo_interface() == interface

"""`ibstat`, `ibstatus` and `ibv_devinfo`: the RDMA ports that seem to be in use, and do not work.

Nothing says which ports are cabled, so each is compared with the like ports of its host.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from commval.importers.input.fields import figure, squeezed
from commval.importers.model import grouped
from commval.importers.parser import Parser
from commval.words import listed

_ADAPTER = re.compile(r"(?:CA:? '|Infiniband device '|hca_id:\s+)([\w.-]{1,64})(?:' port (\d+))?")
_PORT = re.compile(r"Port (\d{1,3}):|port: (\d{1,3})")
_FIELD = re.compile(r"([A-Za-z_ ]{1,20}): (?:\d: |PORT_)?(\S{1,40})")
_FIELDS = {
    "ca type": "model", "vendor_part_id": "model", "system image guid": "card",
    "sys_image_guid": "card", "state": "state", "physical state": "physical",
    "phys state": "physical", "rate": "rate", "link layer": "layer", "link_layer": "layer",
}  # fmt: skip
_RAILS = (4, 8, 16)
"""How many compute ports a machine has."""
_SDR_GBPS = 10
_MOST_PORTS = 256


@dataclass
class _Port:
    adapter: str
    number: str = ""
    model: str = ""
    card: str = ""
    state: str = ""
    physical: str = ""
    rate: str = ""
    layer: str = ""

    @property
    def active(self) -> bool:
        return self.state.lower() == "active"

    @property
    def gbps(self) -> float:
        return figure(self.rate) or 0

    @property
    def guid(self) -> int | None:
        """Its card's, unless someone blanked it out before sharing the file."""
        digits = self.card.removeprefix("0x").replace(":", "")
        return int(digits, 16) if re.fullmatch(r"[\da-f]+", digits) else None

    @property
    def infiniband(self) -> bool:
        return self.layer != "Ethernet"


class Ibstat(Parser):
    programs = "ibstat|ibstatus|ibv_devinfo"
    opening = r"CA:? '|Infiniband device '|hca_id:\s|ibpanic: "

    def start(self) -> None:
        self._port: _Port | None = None
        self._ports: dict[str, _Port] = {}

    def feed(self, line: str) -> bool:
        line = squeezed(line)
        if adapter := _ADAPTER.match(line):
            self._port = _Port(adapter[1], adapter[2] or "1")
        elif line.startswith("ibpanic: "):
            self.found.failures.add_gap(
                f"On {self.source.in_words}, an InfiniBand tool gave up: {line}",
                "Check that the NIC is on the PCI bus, and look for its driver's errors in the "
                "kernel log. In a container, check that it has /dev/infiniband.",
            )
        elif (port := self._port) is None:
            return False
        elif number := _PORT.fullmatch(line):
            self._port = _Port(port.adapter, number[1] or number[2], port.model, port.card)
        elif (field := _FIELD.match(line)) and (name := _FIELDS.get(field[1].lower())):
            if getattr(port, name):  # Another tool's line, after the last port.
                return False
            setattr(port, name, field[2])
            if name == "state":
                self._add(port)
        else:
            return False
        return True

    def _add(self, port: _Port) -> None:
        name = f"{port.adapter} port {port.number}"
        if name in self._ports or len(self._ports) == _MOST_PORTS:
            self.finish()
        self._ports[name] = port

    def finish(self) -> None:
        ports, self._ports = _for_jobs(list(self._ports.values())), {}
        if self._port and not self._port.state:
            self.found.failures.add_gap(
                f"The output ends before the state of {self._port.adapter} "
                f"on {self.source.in_words}.",
                "Give the whole output of ibstat.",
            )
        if problems := [f"{p.adapter} port {p.number} {what}" for p, what in _problems(ports)]:
            linked = [each for each in ports if each.infiniband and each.state.lower() != "down"]
            unmanaged = linked and not any(each.active for each in linked)
            host = self.source.host
            line = f"On {self.source.in_words}, {listed(problems)}"
            self.found.failures.add("no-subnet-manager" if unmanaged else "nic-port", line, host)


def _for_jobs(ports: list[_Port]) -> list[_Port]:
    """Without the four ports at 100 Gb/s by which an HGX B200 manages its NVSwitches."""
    working = (port for port in ports if port.infiniband and port.active)
    bridge = [port for port in working if port.gbps == 100 and port.model in ("MT4129", "")]
    # They are of one chip, whose GUIDs are consecutive.
    guids = [port.guid for port in bridge if port.guid is not None] or [0]
    is_one_chip = len(bridge) == 4 and max(guids) - min(guids) < 4
    # Beside four to seven more, they may be slow ones of the eight rails.
    has_bridge = is_one_chip and not 8 <= sum(port.infiniband for port in ports) < 12
    return [
        replace(port, card=port.adapter) if port.guid is None else port
        for port in ports
        if not (has_bridge and port in bridge) and not port.adapter.startswith("smi")
    ]


def _problems(ports: list[_Port]) -> Iterator[tuple[_Port, str]]:
    on_card = Counter(port.card for port in ports)
    for like in grouped(ports, lambda port: (port.model, port.infiniband, on_card[port.card])):
        best = max((port.gbps for port in like if port.active), default=0)
        is_short = _lacks_rails(like, ports, best)
        # Management ports run at many rates, and ibstatus does not tell adapters apart.
        compared = is_short or (like[0].model and (like[0].infiniband or len(like) in _RAILS))
        for port in like:
            is_a_rail = is_short and not _is_a_second_port(port, like)
            if not port.active and (is_a_rail or _is_in_use(port, like, ports)):
                yield port, f"is {port.state}" + (f" ({port.physical})" if port.physical else "")
            elif port.active and compared and 0 < port.gbps < best:
                yield port, f"runs at {port.rate} Gb/s beside ports at {best:g}"
            elif port.active and port.layer == "InfiniBand" and 0 < port.gbps <= _SDR_GBPS:
                yield port, "runs at the lowest speed, SDR"


def _lacks_rails(like: list[_Port], ports: list[_Port], best: float) -> bool:
    """Whether these are the host's compute ports, and too few of them run at the `best` rate."""
    others = [each for each in ports if each.active and each not in like]
    rails = max((count for count in _RAILS if count <= len(like)), default=0)
    fast = sum(each.active and each.gbps == best for each in like)
    is_fastest = best > 0 and all(each.gbps <= best for each in others)
    return fast < rails and (_claim(like), is_fastest) > (_claim(others), False)


def _claim(ports: list[_Port]) -> tuple[int, bool]:
    """The set with more cards is the one for jobs. In a tie, as on a GB200 tray, InfiniBand is."""
    return len({each.card for each in ports}), any(each.infiniband for each in ports)


def _is_a_second_port(port: _Port, like: list[_Port]) -> bool:
    """Whether its card works as well as any. Without GUIDs, every other port is then down."""
    up, states = Counter(each.card for each in like if each.active), [each.active for each in like]
    alternate = {*states[::2]}.isdisjoint(states[1::2])
    return alternate or up[port.card] == max(up.values(), default=1)


def _is_in_use(port: _Port, like: list[_Port], ports: list[_Port]) -> bool:
    """Whether a port that is not active is more than a spare."""
    up = Counter(each.card for each in like if each.active)
    lacks_a_rail = any(len(like) / 2 < up.total() < count <= len(like) for count in _RAILS)
    if port.state.lower() != "down" or lacks_a_rail:
        return True
    # An Ethernet port says Disabled whether it is spare or has lost its link.
    if not port.infiniband or port.physical in ("Disabled", ""):
        has_rails = port.infiniband or len(like) in _RAILS
        return has_rails and not any(each.active for each in ports)
    if up:
        return up[port.card] < max(up.values())
    return len(like) in _RAILS or not any(each.active and each.infiniband for each in ports)

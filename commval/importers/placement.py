"""Which of a file's tables its logs and status dumps speak of."""

import re
from collections.abc import Sequence

from commval.evidence.model import Fault, FaultKind
from commval.importers.groups import Group
from commval.importers.input.host_labels import is_placeholder
from commval.importers.model.runs import Device
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST
from commval.importers.reader import Contents
from commval.judge import match_message
from commval.judge.model.roster import same_device
from commval.report.model import Finding, FindingKind, GroupReport, Suspect

_ADDRESS = re.compile(r"[\d.]+")


class Placement:
    """Status dumps are judged together, whichever tables ran: one switch serves all their hosts."""

    def __init__(self, contents: Contents, tables: Sequence[Group]) -> None:
        self._tables = tables
        self._by_host: dict[str, list[tuple[Group, str]]] = {}
        for group in tables:
            for host in group.hosts:
                for name in dict.fromkeys((host, _short(host))):
                    self._by_host.setdefault(name, []).append((group, host))
            if len(tables) == len(group.hosts) == 1:
                self._by_host[UNNAMED_HOST] = [(group, group.hosts[0])]
        self._cut_off = [each for each in tables if not all(run.ended for run in each.runs)]
        self.rest = Group(machines=contents.machines)
        """The status dumps, and what hosts outside every table said about their own hardware."""
        for failure in contents.failures:
            self._place_failure(failure)
        for xid in contents.xids:
            for group, node in self._homes(xid.node):
                group.xids.append(xid.model_copy(update={"node": node}))
        self._name_models()
        (tables[0] if tables else self.rest).bare_log = contents.log
        for group in tables or [self.rest]:
            group.remarks += contents.notes

    def _find(self, host: str) -> list[tuple[Group, str]]:
        if exact := self._by_host.get(UNNAMED_HOST if is_placeholder(host) else host):
            return exact
        # A short name stands for a full one, but two full names are two hosts.
        return [each for each in self._by_host.get(_short(host), []) if "." not in each[1]]

    def _homes(self, host: str | None) -> list[tuple[Group, str | None]]:
        if host and (found := self._find(host)):
            return list(found)
        if not self._tables or (host and host != UNNAMED_HOST and not is_placeholder(host)):
            return [(self.rest, host)]
        return [(group, None) for group in self._cut_off or self._tables]

    def _place_failure(self, failure: Fault) -> None:
        signature = match_message(failure.message)
        own_hardware = bool(signature and signature.points_at_reporter and not signature.echo)
        homes = [home for host in failure.nodes or [""] for home in self._homes(host or None)]
        if self._tables and not own_hardware:
            # A launcher, or a pod with a name of its own, complains about the job that it ran.
            homes = [home for home in homes if home[0] is not self.rest]
            homes = homes or [(group, None) for group in self._cut_off or self._tables]
        hosts: dict[int, tuple[Group, list[str]]] = {}
        for group, host in homes:
            hosts.setdefault(id(group), (group, []))[1].extend(filter(None, [host]))
        for group, nodes in hosts.values():
            placed = failure.model_copy(update={"nodes": nodes or failure.nodes})
            group.failures.append(placed)
            if signature and signature.kind is FindingKind.SETUP_ERROR and signature.aftermath:
                group.handicaps.append(placed)

    def _name_models(self) -> None:
        """dcgmi does not say what a GPU is, which decides how many links it should have."""
        for machine in self.rest.machines:
            for group, host in self._find(machine.host)[:1]:
                model = next(each.name for each in group.devices if each.host == host)
                for gpu in machine.gpus.values():
                    gpu.name = gpu.name or model

    def hand_over(self, report: GroupReport) -> None:
        """Moves to the tables what was found about their hosts."""
        dumped = [each for machine in self.rest.machines for each in self._homes(machine.host)]
        concerned = list({id(each): each for each, _ in dumped if each is not self.rest}.values())
        kept = []
        for finding in report.findings:
            homes = [each for suspect in finding.suspects for each, _ in self._homes(suspect.node)]
            groups = {id(each): each for each in homes or concerned or [self.rest]}
            for group in groups.values():
                if group is self.rest:
                    kept.append(finding)
                elif finding.kind is FindingKind.SETUP_ERROR:
                    said = {"message": finding.message, "next_step": finding.next_step}
                    group.handicaps.append(Fault.model_validate({"kind": FaultKind.SETUP, **said}))
                else:
                    group.found.append(self._in_terms_of(group, finding))
        report.findings = kept
        for group in concerned or ([] if kept else self._tables):
            group.remarks += report.notes

    def _in_terms_of(self, group: Group, finding: Finding) -> Finding:
        moved = finding.model_copy(update={"suspects": []})
        for suspect in finding.suspects:
            host = next((name for each, name in self._find(suspect.node) if each is group), None)
            same = Suspect(node=host or suspect.node, gpu=suspect.gpu)
            if device := self._device(group, same.node, suspect):
                same.gpu, same.rank = device.gpu, device.rank
            moved.suspects.append(same)
            moved.message = moved.message.replace(str(suspect), str(same))
        return moved

    def _device(self, group: Group, host: str, suspect: Suspect) -> Device | None:
        """A job may see only some of a host's GPUs, under other numbers."""
        dumped = {(each.host, each.gpu): each.pci_address for each in self.rest.devices}
        address = dumped.get((suspect.node, -1 if suspect.gpu is None else suspect.gpu))
        devices = [each for each in group.devices if each.host == host]
        by_address = [each for each in devices if same_device(each.pci_address, address)]
        if len(by_address) == 1:
            return by_address[0]
        return next((each for each in devices if each.gpu == suspect.gpu), None)


def _short(host: str) -> str:
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0]

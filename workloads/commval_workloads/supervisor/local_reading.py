"""`commval run --profile passive`: reads this machine with the program of a cluster's readers."""

import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from commval.bundle.judge_input import JudgeInput
from commval.bundle.model import Bundle, BundledGroup
from commval.catalogue.plan import build_plan
from commval.errors import InputError
from commval.evidence.model import Fault
from commval.evidence.readings import READING_SECONDS, joined_readings, unread
from commval.judge import build_report
from commval.loading.loader import Resource

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def read_here(resources: Sequence[Resource]) -> Bundle:
    if len(resources) > 1:
        raise InputError("a passive reading runs by itself; give it a file of its own")
    name, spec, host = resources[0].name, resources[0].spec, socket.gethostname()
    gpus = spec.gpus_per_node or _gpus_on_the_bus() or 1
    plan = build_plan(spec, group=name, nodes=[host], ranks_per_node=gpus)
    given = JudgeInput(plan=plan, evidence=joined_readings({host: _reader_output()}))
    group = given.judge()
    report = build_report([group], backend=spec.backend, spec=spec, name=name)
    return Bundle(report, [BundledGroup.of(group, given)], peers=None)


def _gpus_on_the_bus() -> int:
    """NVML does not list a GPU that its driver has given up on, or that is hidden from us."""
    count = 0
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            count += vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS)
    return count


def _reader_output() -> bytes | Fault:
    command, seconds = [sys.executable, "-m", "commval_workloads.reader"], 2 * READING_SECONDS
    # Not `run`, which would wait for ever for a process that is stuck in the driver.
    reader = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        return reader.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired as error:
        reader.kill()
        return error.output or unread(f"The reader did not end in {seconds} s")

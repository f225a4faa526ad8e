"""Tells apart hosts that share a name, as containers and cloned images do."""

from collections import Counter

from commval.importers.model.runs import Device, ToolRun

_GPUS_OF_A_HOST = 8
NOTE = (
    "Several hosts share a name, so NAME#2 is the second of them in rank order. "
    "Give each its own name to have suspects named."
)


def tell_apart(run: ToolRun) -> None:
    """A host has each GPU once, so a set of GPUs that comes again is another host's.

    A single GPU that comes again is more likely shared, and is left so.
    """
    by_name: dict[str, list[Device]] = {}
    for device in run.devices:
        by_name.setdefault(device.host, []).append(device)
    renamed: dict[int, Device] = {}
    for name, devices in by_name.items():
        turns = _turns(devices)
        if turns.count(2) > 1:
            for device, turn in zip(devices, turns, strict=True):
                renamed[device.rank] = device._replace(host=f"{name}#{turn}")
    run.devices = [renamed.get(device.rank, device) for device in run.devices]
    run.names_shared |= bool(renamed)


def _turns(devices: list[Device]) -> list[int]:
    """For each rank, the how-manieth time its GPU is listed."""
    gpus = [(device.gpu, device.pci_address) for device in devices]
    # Addresses tell GPUs apart where each process sees only its own, but differ between VMs.
    if len(set(gpus)) > _GPUS_OF_A_HOST and any(device.gpu for device in devices):
        gpus = [(device.gpu, None) for device in devices]
    seen: Counter[object] = Counter()
    turns = []
    for gpu in gpus:
        seen[gpu] += 1
        turns.append(seen[gpu])
    return turns

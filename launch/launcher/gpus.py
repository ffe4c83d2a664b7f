"""The GPUs that CUDA will show a rank, in CUDA's order, found without starting CUDA."""

import os
import subprocess
from dataclasses import dataclass, replace

from launcher import note


@dataclass(frozen=True)
class Gpu:
    address: str | None  # On the PCI bus, as sysfs spells it. None if it cannot be told.
    uuid: str = ""
    model: str = ""


def installed_gpus() -> list[Gpu]:
    """In the order of the PCI bus."""
    query = ["nvidia-smi", "--query-gpu=pci.bus_id,uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.SubprocessError):
        note("nvidia-smi failed, so ranks are placed as if this host had no GPU")
        return []
    gpus = []
    for line in listing.stdout.splitlines():
        cells = [cell.strip() for cell in line.split(",", 2)]
        if len(cells) == 3 and cells[1].startswith("GPU-"):
            domain, _, rest = cells[0].lower().partition(":")
            gpus.append(Gpu(f"{domain.lstrip('0'):0>4}:{rest}", cells[1], cells[2]))
    return sorted(gpus, key=lambda gpu: str(gpu.address))


def follows_the_bus(gpus: list[Gpu]) -> bool:
    """Whether CUDA numbers these in bus order. By default it puts faster models first."""
    models = {gpu.model for gpu in gpus}
    return len(models) <= 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def visible_gpus(installed: list[Gpu]) -> list[Gpu]:
    """Applies CUDA_VISIBLE_DEVICES, which CUDA reads up to the first entry that names no GPU."""
    numbered = installed
    if not follows_the_bus(installed):
        numbered = [replace(gpu, address=None) for gpu in installed]
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is None:
        return numbered
    visible = []
    for entry in map(str.strip, selection.split(",")):
        named = [gpu for gpu in installed if gpu.uuid.startswith(entry)]
        if entry.isdecimal() and int(entry) < len(numbered):
            visible.append(numbered[int(entry)])
        elif entry.startswith("GPU-") and len(named) == 1:
            visible.append(named[0])
        elif entry.startswith("MIG-") and installed:
            visible.append(Gpu(address=None))
        else:
            break
    return visible


def count_gpus() -> int:
    return len(visible_gpus(installed_gpus()))

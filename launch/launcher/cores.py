"""Deals a host's cores to its ranks. Each rank works out the same deal by itself."""

import itertools
import os
from pathlib import Path

from launcher.gpus import Gpu

Cpus = frozenset[int]  # Hardware threads, by the kernel's numbers.


def read_cpus(path: str) -> Cpus:
    """Reads a list such as 0-3,8 from sysfs. It is empty where the kernel has no such file."""
    try:
        text = (Path(os.environ.get("SHOAL_SYSFS", "/sys")) / path).read_text().strip()
    except OSError:
        return Cpus()
    spans = [part.split("-") for part in text.split(",") if part]
    return Cpus(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))


def format_cpus(cpus: Cpus) -> str:
    starts = sorted(cpu for cpu in cpus if cpu - 1 not in cpus)
    ends = sorted(cpu for cpu in cpus if cpu + 1 not in cpus)
    return ",".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def whole_cores(cpus: Cpus) -> list[Cpus]:
    """Groups the threads by core, and lists the cores of one socket together."""

    def neighbours(cpu: int, kind: str) -> Cpus:
        return read_cpus(f"devices/system/cpu/cpu{cpu}/topology/{kind}_siblings_list") | {cpu}

    cores = {neighbours(cpu, "thread") & cpus for cpu in cpus}
    return sorted(cores, key=lambda core: (min(neighbours(min(core), "core")), min(core)))


def share_of(pool: Cpus, index: int, sharers: int, most_cores: int | None) -> Cpus:
    """One of `sharers` even parts. Cores are split only if there are too few of them."""
    units = whole_cores(pool)
    if len(units) < sharers:
        units = [Cpus({cpu}) for core in units for cpu in sorted(core)]
    if len(units) < sharers:
        return pool  # Only the scheduler can share so few evenly.
    mine = units[len(units) * index // sharers : len(units) * (index + 1) // sharers]
    return Cpus().union(*mine[:most_cores])


def choose_cpus(
    rank: int, ranks: int, gpus: list[Gpu], allowed: Cpus, most_cores: int | None = None
) -> Cpus:
    """The share of `allowed` for a local rank, which takes GPU `rank` modulo the GPUs.

    It lies near that GPU if every rank can have such a share to itself.
    """
    near = [
        read_cpus(f"bus/pci/devices/{gpu.address}/local_cpulist") & allowed
        if gpu.address
        else Cpus()
        for gpu in gpus
    ]
    pools = [near[other % len(near)] if near else allowed for other in range(ranks)]
    too_small = any(len(pool) < pools.count(pool) for pool in pools)
    if too_small or any(a & b for a, b in itertools.combinations(set(pools), 2)):
        pools = [allowed] * ranks
    pool = pools[rank]
    return share_of(pool, pools[:rank].count(pool), pools.count(pool), most_cores)

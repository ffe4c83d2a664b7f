"""Reads a host file, and decides how many ranks each host runs."""

import itertools
import os
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launcher import UsageError
from launcher.gpus import count_gpus
from launcher.messages import RUN_RANK, find_gpu_counts

# A name ends up in ssh's command line and in mpirun's list, so it must be nothing but a name.
HOST_LINE = re.compile(r"((?:\w[\w.-]*@)?\w[\w.-]*)(?:\s+slots=([1-9]\d*))?", re.ASCII)
SECONDS_TO_ANSWER = 90


def read_host_file(path: Path) -> dict[str, int | None]:
    """Returns each host's slots, where the file gives them."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the host file {path}: {error.strerror}") from None
    hosts: dict[str, int | None] = {}
    for number, line in enumerate(text.splitlines(), start=1):
        entry = line.partition("#")[0].strip()
        if not entry:
            continue
        match = HOST_LINE.fullmatch(entry)
        if match is None:
            raise UsageError(f"{path}:{number}: {entry!r} is neither HOST nor HOST slots=N")
        if match[1] in hosts:
            raise UsageError(f"{path}:{number}: {match[1]} is listed twice; give it slots=N")
        hosts[match[1]] = int(match[2]) if match[2] else None
    if not hosts:
        raise UsageError(f"{path} lists no host; write one on each line")
    return hosts


def count_gpus_on(host: str, rsh: list[str]) -> int:
    if host in ("localhost", socket.gethostname()):
        return count_gpus()
    names = [name for name in ("PATH", "CUDA_VISIBLE_DEVICES") if name in os.environ]
    question = ["env", *(f"{name}={os.environ[name]}" for name in names), *RUN_RANK, "--count-gpus"]
    try:
        answer = subprocess.run(
            [*rsh, host, shlex.join(question)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_TO_ANSWER,
        )
        if counts := find_gpu_counts(answer.stdout):
            return counts[0]
        cause = answer.stderr.strip() or f"{rsh[0]} ended with status {answer.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"no answer in {SECONDS_TO_ANSWER} s"
    raise UsageError(
        f"cannot count the GPUs of {host}: {cause}. Each host needs a login without a password,"
        " and Python and Shoal under the same paths as here"
    )


def fill_in_slots(hosts: dict[str, int | None], rsh: list[str]) -> dict[str, int]:
    """A host without slots gets one for each GPU, or one if it has none."""
    with ThreadPoolExecutor(max_workers=32) as pool:
        slots = pool.map(lambda host: hosts[host] or max(1, count_gpus_on(host, rsh)), hosts)
        return dict(zip(hosts, slots, strict=True))


def place_ranks(slots: dict[str, int], ranks: int) -> dict[str, int]:
    """Fills host after host, as links inside one are the fastest, then deals the rest in turn."""
    placed = {}
    for host, room in slots.items():
        placed[host] = min(room, ranks)
        ranks -= placed[host]
    for host in itertools.islice(itertools.cycle(slots), ranks):
        placed[host] += 1
    return {host: count for host, count in placed.items() if count > 0}

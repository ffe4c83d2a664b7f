"""Runs the scripts of launch/, and watches the processes that they start."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from programs import BIN, ROOT

LAUNCH = ROOT / "launch"
SHOAL = BIN / "shoal"
FAKE_RANK = [sys.executable, ROOT / "tests" / "e2e" / "cluster" / "fake_rank.py"]
NETNS = LAUNCH / "netns_hosts.sh"
RUN_NODE, RUN_HOSTS, RUN_SLURM, SCALING = (
    [sys.executable, LAUNCH / f"{name}.py"]
    for name in ("run_node", "run_hosts", "run_slurm", "scaling")
)
AWKWARD_WORDS = ["a b", ":", "", "$HOME `id`", 'it\'s "x"', "--mca", "-n", "1,2;%41", "é\n*", "--"]

# The tests' own surroundings must not reach the scripts.
HIDDEN = ("SLURM_", "CUDA_", "OMP_", "SHOAL_HOSTFILE", "SHOAL_RSH", "PYTHONUNBUFFERED")


def environment(folder, extra=None):
    """TEST_FOLDER marks the processes of one test."""
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(HIDDEN)},
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "TEST_FOLDER": str(folder),
        **(extra or {}),
    }


def processes_of(folder):
    """Those that a test started, wherever they have moved since."""
    mark = f"TEST_FOLDER={folder}".encode()
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "cmdline").read_bytes()
    return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met


@contextlib.contextmanager
def started(folder, *command, env=None):
    """Checks at the end that the command has left no process."""
    with (folder / "stderr").open("w") as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment(folder, env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    try:
        yield process
        wait_until(lambda: not processes_of(folder), seconds=15)
        assert processes_of(folder) == {}
    finally:
        for pid in processes_of(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def finish(folder, process, status=0):
    output, _ = process.communicate(timeout=200)
    errors = (folder / "stderr").read_text()
    assert process.returncode == status, errors
    return subprocess.CompletedProcess(process.args, status, output, errors)


def launch(folder, *command, env=None, status=0):
    with started(folder, *command, env=env) as process:
        return finish(folder, process, status)


def seen_by(folder, ranks):
    """What fake_rank.py has recorded, once it has on all ranks."""
    paths = [folder / f"rank-{rank}.json" for rank in range(ranks)]
    assert wait_until(lambda: all(map(Path.exists, paths))), (folder / "stderr").read_text()
    assert len(list(folder.glob("rank-*.json"))) == ranks
    return [json.loads(path.read_text()) for path in paths]


def add_program(folder, name, script):
    """Puts a shell script first on the PATH of what `folder`'s test starts."""
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def add_gpus(folder, local_cpus, models=None):
    """Mocks nvidia-smi and sysfs. GPU i is near local_cpus[i], and its UUID starts with GPU-ii."""
    lines = []
    for i, cpus in enumerate(local_cpus):
        device = folder / "sys" / "bus" / "pci" / "devices" / f"0000:{i}a:00.0"
        device.mkdir(parents=True)
        (device / "local_cpulist").write_text(f"{cpus}\n")
        model = models[i] if models else "NVIDIA H100"
        lines.append(f"echo '00000000:{i}A:00.0, GPU-{i}{i}ab-cdef, {model}'")
    add_program(folder, "nvidia-smi", "\n".join(reversed(lines)))
    return {"SHOAL_SYSFS": str(folder / "sys")}


@functools.cache
def why_no_namespaces():
    """Asks the kernel, so that a fault in netns_hosts.sh fails tests instead of skipping them."""
    needs = "ip link add br0 type bridge && ip link add veth0 type veth peer name veth1"
    needs += " && tc qdisc add dev veth0 root tbf rate 1gbit burst 64kb latency 1ms"
    done = subprocess.run(
        ["unshare", "--mount", "--net", "--uts", "sh", "-c", needs], capture_output=True, text=True
    )
    return done.stderr.strip() if done.returncode != 0 else None


def with_mock(folder, path):
    """The start of a command that sees `folder` at `path`, in a mount namespace of its own."""
    need_namespaces()
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh", folder, path]


def need_namespaces():
    if why_no_namespaces() is not None:
        pytest.skip(f"needs network namespaces: {why_no_namespaces()}")

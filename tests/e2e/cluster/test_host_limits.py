"""CPU quotas and the NUMA nodes of GPUs, on mock hosts."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from clicks import click_config, write_clicks
from launcher.quota import usable_cpus
from launchers import FAKE_RANK, RUN_NODE, SHOAL, finish, launch, seen_by, started, with_mock
from programs import write_config


@pytest.fixture
def config(tmp_path):
    write_clicks(tmp_path / "train.csv", 200)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    return write_config(tmp_path, click_config("cpu"))


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def with_quota(folder, cpus):
    """The quota is that of the topmost group, in whichever version this machine has."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    allowed = int(cpus * 100_000)
    files = {"cpu.max": f"{allowed} 100000"}
    files |= {"cpu/cpu.cfs_quota_us": allowed, "cpu/cpu.cfs_period_us": 100_000}
    return with_mock(write_files(folder / "cgroup", files), "/sys/fs/cgroup")


@pytest.mark.parametrize(
    "quota, env, threads",
    [(0.5, {}, 1), (1.9, {}, 1), (2, {}, 2), (1, {"OMP_NUM_THREADS": "3"}, 3)],
)
def test_a_quota_limits_the_threads_unless_they_are_given(tmp_path, config, quota, env, threads):
    done = launch(tmp_path, *with_quota(tmp_path, quota), SHOAL, "train", config, env=env)
    assert f"device: CPU, {threads} thread" in done.stderr


def test_ranks_that_outnumber_their_quota_do_not_spin(tmp_path):
    for quota, policy in (1.5, "passive"), (2, None):
        launch(tmp_path, *with_quota(tmp_path, quota), *RUN_NODE, "-n", 2, *FAKE_RANK, "record")
        assert seen_by(tmp_path, 2)[1]["environment"].get("OMP_WAIT_POLICY") == policy


@pytest.mark.parametrize(
    "groups, files, cpus",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "550000 100000"}, 5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "c/cpu.max": "100000 100000"}, 64),
        ("3:cpuacct,cpu:/x", {"cpu/cpu.cfs_quota_us": 150, "cpu/cpu.cfs_period_us": 50}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 50}, 64),
    ],
)
def test_the_launchers_find_the_tightest_quota(tmp_path, monkeypatch, groups, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    write_files(tmp_path, {"proc/self/cgroup": groups})
    write_files(tmp_path / "sys/fs/cgroup", files)
    assert usable_cpus(tmp_path) == cpus


def test_a_limit_on_threads_holds_for_the_readers_too(tmp_path, config):
    def most_threads(env):
        command = [SHOAL, "train", config, "--set=train.epochs=30", "--set=output=" + str(len(env))]
        with started(tmp_path, *command, env=env) as run:
            counts = []
            while run.poll() is None:
                counts.append(len(os.listdir(f"/proc/{run.pid}/task")))
                time.sleep(0.001)
            finish(tmp_path, run)
        return max(counts)

    limited = most_threads({"OMP_NUM_THREADS": "64", "OMP_THREAD_LIMIT": "1"})
    assert limited < most_threads({"OMP_NUM_THREADS": "1"}) + 4  # 64 threads would have 16 readers.


def test_the_memory_of_a_gpu_is_not_planned_as_the_hosts(tmp_path, config):
    total = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1])
    files = {
        "node0/cpulist": "0-71",
        "node0/meminfo": "Node 0 MemTotal: 500000 kB",
        "node1/cpulist": "",
        "node1/meminfo": f"Node 1 MemTotal: {total - 500_000} kB",
    }
    gh200 = with_mock(write_files(tmp_path / "nodes", files), "/sys/devices/system/node")
    [rank] = json.loads(launch(tmp_path, *gh200, SHOAL, "plan", config, "--json").stdout)["ranks"]
    memory = rank["available_device_bytes"] + rank["host_bytes"]  # The input's part comes off it.
    assert memory == pytest.approx(500_000 * 1024, rel=1e-3)

"""Runs that are interrupted, short of resources or started wrongly."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from clicks import click_config, write_clicks
from jobs import Job
from programs import BIN, run, write_config


@pytest.fixture
def config(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    return write_config(tmp_path, {**click_config("cpu"), "output": "run"})


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_folder_is_refused_while_its_run_lives_and_free_once_it_is_killed(config, stop):
    endless = [
        BIN / "shoal",
        "train",
        config,
        "--set=train.epochs=1e6",
        "--set=checkpoint.enabled=false",
    ]
    with subprocess.Popen(endless, stderr=subprocess.PIPE) as first:
        try:
            assert first.stderr and first.stderr.readline().startswith(b"device: ")
            assert "in use by another run" in run("train", config, status=2).stderr
        finally:
            first.send_signal(stop)
            first.wait()
    if stop == signal.SIGKILL:  # As if it had been caught writing.
        (config.parent / "run" / "config.yaml.1.tmp").touch()
    run("train", config)
    assert sorted(os.listdir(config.parent / "run")) == [
        "best",
        "checkpoints",
        "config.yaml",
        "last",
        "metrics.jsonl",
        "plan.json",
        "result.json",
        "tensorboard",
    ]


def test_a_users_own_config_in_the_output_folder_is_kept(config):
    own = config.parent / "run" / "config.yaml"
    own.parent.mkdir()
    own.write_text("# Mine")
    assert "never overwrites" in run("train", config, status=2).stderr
    assert os.listdir(own.parent) == [own.name] and own.read_text() == "# Mine"


def test_usage_and_help_are_said_once_under_mpirun():
    assert (
        "config is required"
        in json.loads(run("train", "--json", ranks=2, status=2).stdout)["error"]
    )
    assert run("train", "--help", ranks=2).stdout.count("Usage: shoal train") == 1
    assert run("--version").stdout == run("version").stdout


def count_cores(cpus):
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({Path(topology.format(cpu)).read_text() for cpu in cpus})


@pytest.mark.parametrize("flags, hints", [([], 1), (["--bind-to", "none"], 0)])
def test_threads_follow_the_binding_and_the_default_gets_one_hint(config, flags, hints):
    if count_cores(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    with Job(config.parent, [["train", config, "--set=train.epochs=1e6"]] * 2, flags) as job:
        job.wait_for_training()
        first, second = map(os.sched_getaffinity, job.pids)
    said = job.err.read_text()
    assert (count_cores(first) == 1 and first.isdisjoint(second)) if hints else first == second
    assert f"device: CPU, {len(first) if hints else len(first) // 2} thread" in said
    assert said.count("hint: ") == said.count("--bind-to none") == hints


def train_within(config, memory, stack, *flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_STACK, (stack, stack))

    done = subprocess.run(
        [BIN / "shoal", "train", config, "--json", *flags],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        preexec_fn=limit,
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)["error"]


@pytest.mark.parametrize("threads, purpose", [(1, "keep the deadlines"), (3, "read the data")])
def test_room_for_too_few_threads_is_an_error_and_no_hang(config, threads, purpose):
    write_clicks(config.parent / "train.csv", 5000)
    stack = 1 << 30
    error = train_within(config, threads * stack + (776 << 20), stack, "--set=data.shuffle=0")
    assert f"cannot start a thread to {purpose}" in error


def test_a_shuffle_window_beyond_memory_is_named(config):
    data = config.parent / "train.csv"
    header, rows = data.read_text().split("\n", 1)
    data.write_text(f"{header}\n{rows * 200}")
    flags = ["--set=data.shuffle=1e9", f"--set=data.train={json.dumps([str(data)] * 500)}"]
    assert "lower data.shuffle" in train_within(config, 400 << 20, 8 << 20, *flags)

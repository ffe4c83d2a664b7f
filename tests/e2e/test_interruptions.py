"""Signals, kills and a full disk lose no finished checkpoint."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import pytest
from clicks import click_config, write_clicks
from jobs import Job
from programs import BIN, run, write_config


@pytest.fixture
def config(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 1000)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = click_config(device)
    config["tables"]["user"].update(rows=20000, dtype="fp16")
    return write_config(tmp_path, {**config, "output": "run"})


on_cpu = pytest.mark.parametrize("device", ["cpu"])


def start(config, *flags):
    return subprocess.Popen(
        [BIN / "shoal", "train", config, "--resume", "--json", *flags],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended before saying {text!r}"


def finish(config, *flags, ranks=1):
    done = run("train", config, "--resume", "--json", *flags, ranks=ranks, cwd=config.parent)
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "stop, ranks",
    [(signal.SIGTERM, 1), (signal.SIGINT, 1), (signal.SIGUSR1, 1), (signal.SIGTERM, 2)],
)
def test_a_signal_to_one_rank_makes_all_save_and_exit_75(config, stop, ranks):
    endless = ["train", config, "--json", "--set=train.epochs=1e6"]
    with Job(config.parent, [endless] * ranks) as job:
        job.wait_for_training()
        os.kill(job.pids[-1], stop)
        job.end(status=75, within=60)
    stopped = json.loads(job.out.read_text())
    assert stopped["stopped_by"] == "signal"
    assert stopped["checkpoint"].endswith(f"{stopped['steps']:09}")
    assert not (config.parent / "run" / "result.json").exists()

    longer = ["--set=train.epochs=1e6", f"--set=train.max_steps={stopped['steps'] + 5}"]
    unbroken = finish(config, *longer, "--set=output=unbroken", ranks=ranks)
    assert finish(config, *longer, ranks=ranks)["state_digest"] == unbroken["state_digest"]


@on_cpu
def test_two_runs_cannot_resume_one_folder(config):
    with start(config, "--set=train.epochs=1e6") as process:
        try:
            read_until(process, "saved ")
            assert "in use by another run" in run("train", config, "--resume", status=2).stderr
        finally:
            process.kill()


@on_cpu
def test_a_hundred_kills_lose_no_finished_checkpoint(config):
    flags = ["--set=train.epochs=1e6", "--set=checkpoint={every_steps: 1, keep: 1}"]
    checkpoints = config.parent / "run" / "checkpoints"
    draw = random.Random(1)
    newest, during_a_save = -1, 0
    for _ in range(100):
        with start(config, *flags) as process:
            read_until(process, draw.choice(["device: ", "model: ", "saved ", "saved "]))
            time.sleep(draw.uniform(0, 0.02))
            process.kill()
            errors = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL and "warning" not in errors, errors
        during_a_save += any(checkpoints.glob(".partial-*"))
        steps = [int(path.name[5:]) for path in checkpoints.glob("step-*")]
        assert max(steps, default=-1) >= newest
        newest = max(steps, default=-1)
    assert during_a_save >= 10 and newest >= 30

    end = [flags[0], f"--set=train.max_steps={newest + 3}"]
    unbroken = finish(config, *end, "--set=output=unbroken")
    assert finish(config, *end)["state_digest"] == unbroken["state_digest"]
    assert not any(checkpoints.glob(".*")) and not any(checkpoints.glob("*.damaged"))


@on_cpu
def test_a_save_that_finds_no_room_leaves_the_one_before(config):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    finish(config, "--set=train.max_steps=4", "--set=checkpoint.keep=1")
    command = [BIN / "shoal", "train", config, "--resume", "--set=checkpoint.keep=1"]
    done = subprocess.run(
        command, preexec_fn=limit_files, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1, done.stderr
    assert (
        "cannot save a checkpoint: step 10" in done.stderr
        and "rank-00000.safetensors" in done.stderr
    )
    assert os.listdir(config.parent / "run" / "checkpoints") == ["step-000000004"]
    assert finish(config)["state_digest"] == finish(config, "--set=output=other")["state_digest"]


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1500k", "none", disk], capture_output=True
    )
    if mount.returncode != 0:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", disk], check=True)


@on_cpu
def test_a_disk_that_is_too_small_is_named_before_it_costs_training(config, small_disk):
    def fail(*flags):
        flags = [f"--set=output={small_disk / 'run'}", "--resume", *flags]
        return run("train", config, *flags, status=1).stderr

    errors = fail("--set=tables.user.rows=1e5")
    assert "a checkpoint takes 4.8 MB" in errors and "epoch 1" not in errors
    errors = fail("--set=checkpoint.every_steps=4")
    assert "too little for the 4" in errors and "No space left on device" in errors
    assert os.listdir(small_disk / "run" / "checkpoints") == ["step-000000004"]

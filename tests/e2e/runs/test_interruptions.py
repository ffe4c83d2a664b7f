"""Signals, kills, closed streams and a full disk lose no work."""

import json
import os
import pty
import random
import resource
import signal
import subprocess
import time

import pytest
from clicks import click_config, write_clicks
from jobs import Job, wait_until
from programs import BIN, run, write_config


@pytest.fixture
def config(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 1000)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = click_config(device)
    config["tables"]["user"].update(rows=20000, dtype="fp16")
    return write_config(tmp_path, {**config, "output": "run"})


on_cpu = pytest.mark.parametrize("device", ["cpu"])
UNEVALUATED = ["--set=train.epochs=1e6", "--set=data.eval=null"]
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def saved_steps(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-*"))


def start(config, *flags, **options):
    return subprocess.Popen(
        [BIN / "shoal", "train", config, "--resume", "--json", *flags],
        text=True,
        **PIPES,
        **options,
    )


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended before saying {text!r}"


def finish(config, *flags, ranks=1):
    done = run("train", config, "--resume", "--json", *flags, ranks=ranks, cwd=config.parent)
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "stop, ranks",
    [
        (signal.SIGTERM, 1),
        (signal.SIGINT, 1),
        (signal.SIGHUP, 1),
        (signal.SIGUSR1, 1),
        (signal.SIGXCPU, 1),
        (signal.SIGTERM, 2),
        (signal.SIGUSR2, 2),
    ],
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
def test_a_run_under_nohup_outlives_its_terminal(config):
    command = ["nohup", BIN / "shoal", "train", config, "--set=train.epochs=1e6"]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        read_until(process, "saved ")
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert "stopped by    SIGTERM" in process.communicate(timeout=60)[0]


@on_cpu
def test_a_terminal_that_goes_away_stops_the_run_saved(config):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", BIN / "shoal", "train", config, *UNEVALUATED]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            wait_until(lambda: b"model: " in terminal.read(4096))
        assert process.wait(60) == 75
    assert saved_steps(config.parent / "run")


@on_cpu
def test_ctrl_c_on_a_pipeline_exits_75(config):
    command = [BIN / "shoal", "train", config, *UNEVALUATED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert any(b"model: " in line for line in process.stdout)
        process.stdout.close()  # As `tee` does, which gets the signal too.
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 75
    assert saved_steps(config.parent / "run")


@on_cpu
def test_a_run_whose_notes_nobody_reads_finishes(config):
    with start(config) as process:
        process.stderr.close()
        assert json.loads(process.stdout.read())["steps"] == 10
    assert process.returncode == 0


@pytest.mark.parametrize("ranks, precision", [(1, "fp8"), (2, "fp32")])
def test_a_killed_run_has_saved_by_the_clock_and_keeps_its_bits(config, ranks, precision):
    flags = [*UNEVALUATED, "--set=model.top=[64, 64]", f"--set=model.precision={precision}"]
    timed = ["train", config, *flags, "--set=checkpoint.every_minutes=0.002"]
    with Job(config.parent, [timed] * ranks) as job:
        wait_until(lambda: job.err.read_text().count("saved ") >= 2 or job.process.poll())
        assert job.process.poll() is None, job.err.read_text()
    end = [*flags, f"--set=train.max_steps={saved_steps(config.parent / 'run')[-1] + 5}"]
    resumed = finish(config, *end, ranks=ranks)
    unbroken = finish(config, *end, "--set=output=unbroken", ranks=ranks)
    assert resumed["load"] and resumed["state_digest"] == unbroken["state_digest"]


@on_cpu
def test_two_runs_cannot_resume_one_folder(config):
    with start(config, "--set=train.epochs=1e6") as process:
        try:
            read_until(process, "saved ")
            assert "in use by another run" in run("train", config, "--resume", status=2).stderr
        finally:
            process.kill()


@on_cpu
@pytest.mark.parametrize("background", ["true", "false"])
def test_kills_lose_no_finished_checkpoint(config, background):
    """The model has keyed tables and two tasks, and also saves its best evaluations."""
    kills = 100 if "SHOAL_LARGE_TESTS" in os.environ else 16
    model = json.loads(config.read_text())
    model["tasks"] = {
        "click": {"label": model["data"].pop("label")},
        "age": {"label": model["data"]["numeric"].pop(), "loss": "huber"},
    }
    model["tables"]["user"].update(ids="key", min_count=2)
    model["tables"]["item"].update(ids="key", rows=1000, ttl_steps=5)
    model["tables"]["tags"].update(rows=20000, dtype="fp16")
    write_config(config.parent, model)
    saves = f"--set=checkpoint={{every_steps: 1, keep: 1, background: {background}}}"
    flags = ["--set=train.epochs=1e6", saves]
    checkpoints = config.parent / "run" / "checkpoints"
    draw = random.Random(1)
    newest, during_a_save = -1, 0
    for kill in range(kills):
        with start(config, *flags) as process:
            if kill % 2 == 0:
                read_until(process, draw.choice(["device: ", "model: ", "saved "]))
                time.sleep(draw.uniform(0, 0.02))
            else:  # This kill is aimed at a save, however slow the steps are.
                read_until(process, "saved ")
                wait_until(lambda: any(checkpoints.glob(".partial-[0-9]*")), pause=0)
                time.sleep(draw.expovariate(500))
            process.kill()
            errors = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, errors
        assert errors.count("warning") == errors.count("is still being written"), errors
        during_a_save += any(checkpoints.glob(".partial-*"))
        steps = saved_steps(checkpoints.parent)
        assert max(steps, default=-1) >= newest
        newest = max(steps, default=-1)
        for link in (checkpoints.parent / "best", checkpoints.parent / "last"):
            assert link.exists() or not link.is_symlink()
    assert during_a_save >= kills // 10 and newest >= kills * 3 // 10

    end = [flags[0], f"--set=train.max_steps={newest + 3}"]
    unbroken = finish(config, *end, "--set=output=unbroken")
    resumed = finish(config, *end)
    assert resumed["state_digest"] == unbroken["state_digest"]
    assert resumed["best"]["step"] == unbroken["best"]["step"]
    run("inspect", checkpoints.parent / "best", "--verify")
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
    errors = fail("--set=checkpoint.every_steps=4", "--set=cluster.timeout_s=2")
    assert "retrying for up to 2 s" in errors and "--resume continues from step 4" in errors
    assert "too little for the 4" in errors and "No space left on device" in errors
    assert os.listdir(small_disk / "run" / "checkpoints") == ["step-000000004"]


def fill(disk):
    filler = disk / "filler"
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(2_000_000))
    return filler


@on_cpu
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_at_the_end_waits_for_room(config, small_disk, ranks):
    command = ["train", config, "--json", *UNEVALUATED, f"--set=output={small_disk / 'run'}"]
    with Job(config.parent, [command] * ranks) as job:
        job.wait_for_training()
        filler = fill(small_disk)
        os.kill(job.pids[-1], signal.SIGTERM)
        wait_until(lambda: "the disk is full" in job.err.read_text() or job.process.poll())
        filler.unlink()
        job.end(status=75, within=60)
    result = json.loads(job.out.read_text())
    assert saved_steps(small_disk / "run") == [result["steps"]]
    assert sum("the disk is full" in warning for warning in result["warnings"]) == 1
    run("inspect", small_disk / "run", "--verify")


@on_cpu
def test_the_result_waits_for_room_too(config, small_disk):
    flags = [f"--set=output={small_disk / 'run'}", "--set=checkpoint.enabled=false"]
    # Its notes fill the small pipe, so it cannot end before they are read.
    with start(config, *flags, "--set=train.epochs=150", pipesize=4096) as process:
        read_until(process, "AUC")
        filler = fill(small_disk)
        read_until(process, "the disk is full")
        filler.unlink()
        process.communicate(timeout=60)
    assert process.returncode == 0
    assert json.loads((small_disk / "run" / "result.json").read_text())["steps"] == 1500


def logged_step(folder):
    whole_lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]
    return json.loads(whole_lines[-1])["step"]


def limit_files_softly(pids, limit):
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


@on_cpu
def test_training_goes_on_while_periodic_saves_fail(config):
    command = ["train", config, *UNEVALUATED, "--set=checkpoint.every_steps=20"]
    with Job(config.parent, [command] * 2) as job:
        wait_until(lambda: "saved " in job.err.read_text())
        limit_files_softly(job.pids, 100_000)
        wait_until(lambda: "will retry" in job.err.read_text() or job.process.poll())
        assert job.process.poll() is None, job.err.read_text()
        before = saved_steps(config.parent / "run")[-1]
        wait_until(lambda: logged_step(config.parent / "run") > before + 100)
        limit_files_softly(job.pids, resource.RLIM_INFINITY)
        wait_until(lambda: max(saved_steps(config.parent / "run")) > before + 100)
    assert job.err.read_text().count("will retry") == 1


@on_cpu
def test_a_best_that_cannot_be_saved_costs_neither_the_run_nor_the_best_before(config):
    flags = ["--set=data.eval=train.csv", "--set=checkpoint.keep=1", "--set=train.epochs=3"]
    finish(config, *flags, "--set=train.max_steps=10")
    limited = ["prlimit", "--fsize=100000:", BIN / "shoal", "train", config, "--resume", "--json"]
    command = [*limited, *flags, "--set=cluster.timeout_s=2"]
    with subprocess.Popen(command, cwd=config.parent, text=True, **PIPES) as process:
        read_until(process, "retrying")
        process.send_signal(signal.SIGTERM)
        read_until(process, "training goes on without the best")
        limit_files_softly([process.pid], resource.RLIM_INFINITY)
        result = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 75 and result["best"]["step"] == 10
    assert saved_steps(config.parent / "run") == [10, result["steps"]]

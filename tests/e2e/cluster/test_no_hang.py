"""A job whose ranks die, stop, stall or disagree ends soon, with one message that has the cause."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from clicks import click_config, write_clicks
from jobs import Job, wait_until
from programs import BIN, run, write_config

HOST = socket.gethostname()
ENDLESS = "--set=train.epochs=1e6"
REMEDY = "raise cluster.timeout_s"


@pytest.fixture
def command(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = {**click_config("cpu"), "output": "run"}
    config["data"]["shuffle"] = 0
    return ["train", write_config(tmp_path, config), "--json"]


def timeout(seconds):
    return f"--set=cluster.timeout_s={seconds}"


def start_training(folder, command, device, seconds, ranks, nodes=None):
    # Starting a GPU can take longer than the deadline that these tests want for a step.
    seconds = max(seconds, 10) if device == "cuda" else seconds
    words = [*command, f"--set=device={device}", timeout(seconds), ENDLESS]
    return Job(folder, [words] * ranks, nodes=nodes)


@contextlib.contextmanager
def unresponsive(path):
    """Under a lease, opening the file blocks, as on a network file system that is down.

    Yields a function that says whether someone is waiting for it.
    """

    def lease():
        with contextlib.suppress(BlockingIOError):  # Someone has it open just now.
            return fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK) == 0

    signal.signal(signal.SIGIO, signal.SIG_IGN)  # Each opener would send this process one.
    with path.open() as file:
        try:
            wait_until(lease)
        except OSError as error:
            pytest.skip(f"needs file leases: {error}")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


@pytest.mark.parametrize("victim, ranks, seconds", [(1, 2, 5), (0, 3, 3)])
def test_a_stopped_rank_is_named(tmp_path, command, device, victim, ranks, seconds):
    with start_training(tmp_path, command, device, seconds, ranks) as job:
        job.wait_for_training()
        os.kill(job.pids[victim], signal.SIGSTOP)
        error = job.error()
    assert re.match(r"rank \d on \S+, step \d+: waited \d+ s for ", error)
    assert f"; rank {victim} on {HOST} does not answer" in error and REMEDY in error


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_named(tmp_path, command, device, victim):
    with start_training(tmp_path, command, device, 600, ranks=3) as job:
        job.wait_for_training()
        os.kill(job.pids[victim], signal.SIGKILL)
        error = job.error(status=128 + signal.SIGKILL)
    assert re.match(r"rank \d on \S+, step \d+: ", error)
    assert f"; rank {victim} on {HOST} does not answer" in error


@pytest.mark.parametrize("how, seconds, status", [("SIGSTOP", 3, 1), ("SIGKILL", 600, 137)])
def test_a_lost_relay_is_named(tmp_path, command, device, how, seconds, status):
    command = [*command, "--set=table_defaults.sharding=node_row"]
    with start_training(tmp_path, command, device, seconds, ranks=4, nodes="aabb") as job:
        job.wait_for_training()
        os.kill(job.pids[3], signal.Signals[how])
        error = job.error(status)
    assert f"; rank 3 on {HOST} does not answer" in error


def test_sigterm_to_one_rank_ends_all_and_blames_no_other(tmp_path, command):
    command = [*command, "--set=checkpoint.enabled=false"]
    with start_training(tmp_path, command, "cpu", 600, ranks=2) as job:
        job.wait_for_training()
        os.kill(job.pids[1], signal.SIGTERM)
        assert re.match(r"step \d+: stopped by SIGTERM; nothing was saved", job.error())


def test_time_spent_suspended_does_not_count(tmp_path, command):
    with start_training(tmp_path, command, "cpu", 3, ranks=2) as job:
        job.wait_for_training()
        for pid in job.pids:  # One after the other, so that rank 1 is caught waiting.
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.3)
        time.sleep(3.5)
        for pid in reversed(job.pids):
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.3)
        with pytest.raises(subprocess.TimeoutExpired):
            job.process.wait(1)
        assert "error" not in job.err.read_text()


def test_a_lone_rank_gives_up_on_data_that_stops_coming(tmp_path, command):
    with start_training(tmp_path, command, "cpu", 1, ranks=1) as job:
        job.wait_for_training()
        with unresponsive(tmp_path / "train.csv"):
            error = job.error()
    assert re.match(r"step \d+: waited 1 s for its next batch", error) and REMEDY in error


def test_a_rank_that_lives_but_is_stuck_says_on_what(tmp_path, command):
    deadlines = [[*command, timeout(seconds)] for seconds in (600, 3, 600)]
    with unresponsive(tmp_path / "test.csv"), Job(tmp_path, deadlines) as job:
        error = job.error()
    assert error.startswith(f"rank 1 on {HOST}: waited 3 s for the other ranks; ")
    assert f"; rank 0 on {HOST} is waiting for the data files to open; " in error


def test_a_rank_that_never_joins_ends_the_others(tmp_path, command):
    os.mkfifo(tmp_path / "silent.yaml")
    ranks = [[*command, timeout(1)]] * 2 + [["train", "silent.yaml"]]
    with Job(tmp_path, ranks) as job:
        assert job.error().startswith("rank 0: waited 1 s for all ranks to start")


def test_a_failure_that_one_rank_knows_names_rank_and_step(tmp_path, command):
    # A resume claims its folder before it opens its data, where it is held to spoil that folder.
    with contextlib.ExitStack() as lifetime:
        with unresponsive(tmp_path / "test.csv") as is_awaited:
            job = lifetime.enter_context(Job(tmp_path, [[*command, "--resume"]] * 2))
            wait_until(is_awaited)
            (tmp_path / "run" / "result.json" / "in the way").mkdir(parents=True)
        error = job.error()
    assert error.startswith(f"rank 0 on {HOST}, step 5: ") and "result.json" in error


def test_a_bad_line_names_rank_and_step(tmp_path, command, device):
    lines = (tmp_path / "train.csv").read_text().splitlines()
    lines[475] = "1,2"
    (tmp_path / "train.csv").write_text("\n".join(lines))
    with Job(tmp_path, [[*command, f"--set=device={device}"]] * 2) as job:
        error = job.error(status=2, within=60)
    assert re.match(r"rank 1, step 5: .*train.csv, line 476", error)


@pytest.mark.parametrize(
    "change, difference",
    [
        ("tables.item.dim=16", "tables.item.dim is 16 here but 8 on rank 0"),
        ("model.top=[17, 5]", "model.top[1] is 5 here but 9 on rank 0"),
        ("train.max_steps=2", "train.max_steps is 2 here but unset on rank 0"),
        ("optimizer.sparse.lr=1", "optimizer.sparse.lr is 1 here but 0.05 on rank 0"),
    ],
)
def test_another_config_is_refused_with_the_key(tmp_path, command, change, difference):
    command.append("--set=model.interaction=concat")
    with Job(tmp_path, [command, [*command, f"--set={change}"]]) as job:
        assert job.error(status=2) == f"rank 1: {difference}; all ranks need the same config"
    assert not (tmp_path / "run").exists()


def test_another_order_of_tables_is_refused(tmp_path, command):
    config = json.loads(command[1].read_text())
    config["tables"] = dict(reversed(config["tables"].items()))
    (tmp_path / "other.yaml").write_text(json.dumps(config))
    with Job(tmp_path, [command, ["train", "other.yaml"]]) as job:
        assert "entry 1 of tables is tags here but user on rank 0" in job.error(status=2)


def test_another_command_is_refused(tmp_path, command):
    bench = ["bench", *command[1:]]
    with Job(tmp_path, [bench, [*bench, "--rounds=2"]]) as job:
        assert "'bench --rounds 2' here but 'bench --rounds 7' on rank 0" in job.error(status=2)
    with Job(tmp_path, [command, [*command, "--no-such-flag"]]) as job:
        assert job.error().startswith(f"rank 1 on {HOST}: it has ended while other ranks go on")


def test_another_build_is_refused(tmp_path, command):
    build = json.loads(run("version", "--json").stdout)["build"]
    program = (BIN / "shoal").read_bytes()
    assert program.count(bytes.fromhex(build)) == 1
    other = Path(shutil.copy(BIN / "shoal", tmp_path))
    other.write_bytes(program.replace(bytes.fromhex(build), bytes.fromhex(build[::-1])))
    error = run(*command, ":", "-n", 1, other, *command, ranks=2, status=2).stderr
    assert f"rank 2: the build is {build[::-1]} here but {build} on rank 0" in error


def test_output_and_deadline_may_differ(tmp_path, command):
    with Job(tmp_path, [command, [*command, "--set=output=elsewhere", timeout(99)]]) as job:
        job.end(status=0, within=60)
    assert json.loads(job.out.read_text())["output"] == str(tmp_path / "run")

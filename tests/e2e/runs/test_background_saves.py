"""Checkpoints that are written while training goes on."""

import json
import os
import signal

import pytest
from clicks import click_config, write_clicks, write_records
from jobs import Job, wait_until
from programs import preload, run, train, write_config

# The sync of a rank's tensor file waits while the file GATES/NAME.slow exists, and then fails if
# GATES/NAME.full does.
SHIM = """
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool IsShut(int file, const char* gate) {
  char path[4096] = {}, link[4096];
  snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof(path) - 1) < 0) return false;
  snprintf(link, sizeof(link), "%s%s.%s", getenv("GATES"), strrchr(path, '/'), gate);
  return access(link, F_OK) == 0;
}

extern "C" int fsync(int file) {
  while (IsShut(file, "slow")) usleep(2000);
  if (!IsShut(file, "full")) return syscall(SYS_fsync, file);
  errno = ENOSPC;
  return -1;
}
"""
# A folder's entries lack the files of the other ranks, as when a network file system caches them.
STALE_SHIM = """
#include <dirent.h>
#include <dlfcn.h>
#include <string.h>

extern "C" dirent* readdir(DIR* folder) {
  const auto next = reinterpret_cast<dirent* (*)(DIR*)>(dlsym(RTLD_NEXT, "readdir"));
  dirent* entry = next(folder);
  while (entry != nullptr && strstr(entry->d_name, ".listing") != nullptr) entry = next(folder);
  return entry;
}
"""
ENDLESS = ["--set=train.epochs=1e6", "--set=data.eval=null", "--set=checkpoint.every_steps=5"]


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    return preload(tmp_path_factory.mktemp("shim"), SHIM)


@pytest.fixture
def gate(tmp_path, shim, monkeypatch):
    """Shuts a gate of one rank, which opens again when the returned file is removed."""
    for name, value in {**shim, "GATES": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)

    def shut(kind, rank=0):
        path = tmp_path / f"rank-{rank:05}.safetensors.{kind}"
        path.touch()
        return path

    return shut


@pytest.fixture
def config(tmp_path):
    """An epoch has 10 steps, and each of the first few gives a new best."""
    write_clicks(tmp_path / "train.csv", 1000)
    config = click_config("cpu") | {"output": "run", "checkpoint": {"background": True}}
    config["data"]["eval"] = "train.csv"
    config["tables"]["user"]["sharding"] = "row"
    return write_config(tmp_path, config)


def start(config, *flags, ranks=1):
    return Job(config.parent, [["train", config, "--json", *flags]] * ranks)


def finish(config, *flags, ranks=1):
    done = run("train", config, "--resume", "--json", *flags, ranks=ranks, cwd=config.parent)
    return json.loads(done.stdout)


def wait_for(job, text):
    wait_until(lambda: text in job.err.read_text() or job.process.poll() is not None)
    assert text in job.err.read_text()


def read_log(folder, event):
    path = folder / "run" / "metrics.jsonl"
    lines = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [line for line in lines if line["event"] == event]


def wait_for_step(folder, step):
    wait_until(lambda: any(line["step"] >= step for line in read_log(folder, "steps")))


def entries(folder):
    """The step of each checkpoint, and the name of anything else."""
    names = sorted(os.listdir(folder / "run" / "checkpoints"))
    return [int(name[5:]) if name.startswith("step-") else name for name in names]


def contents(checkpoint):
    files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    manifest = json.loads(files.pop("manifest.json"))
    del manifest["run"]["train_seconds"]
    return files, [manifest[key] for key in ("state_digest", "run", "files", "tensors")]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_files_are_those_of_a_direct_save(tmp_path, device, ranks):
    """On each rank, the keyed and the cached table are copied in several blocks."""
    config = {
        "device": device,
        "data": {
            "format": "synthetic",
            "numeric": ["price"],
            "synthetic": {"ids": "uniform", "bags": {"keyed": 40}},
        },
        "table_defaults": {"dim": 16, "rows": 1000, "pooling": "mean"},
        "tables": {
            "keyed": {"ids": "key", "rows": 20000, "dim": 256, "sharding": "row"},
            "counted": {"ids": "key", "min_count": 2},
            "cached": {"rows": 150000, "placement": "cached", "cache_fraction": 0.1},
            "narrow": {"dtype": "int8", "column_blocks": 2},
        },
        "model": {"interaction": "concat", "top": [8]},
        "optimizer": click_config(device)["optimizer"],
        "train": {"batch": 128, "max_steps": 6},
        "checkpoint": {"every_steps": 3},
    }
    beside, direct = (
        train(tmp_path, config, {"output": str(on), "checkpoint.background": on}, ranks=ranks)
        for on in (True, False)
    )
    assert beside["stderr"].count("training waited") == 1
    assert "training waited" not in direct["stderr"]
    assert beside["state_digest"] == direct["state_digest"]
    for name in ("checkpoints/step-000000003", "last"):
        assert contents(tmp_path / "True" / name) == contents(tmp_path / "False" / name)


def test_by_default_only_a_large_checkpoint_is_written_in_the_background(config):
    flags = ["--set=checkpoint={every_steps: 1}", "--set=train.max_steps=2", "--set=data.eval=null"]
    flags += ["--set=optimizer.sparse={name: sgd, lr: 0.05}"]
    for rows, is_large in ((1000, False), (8_100_000, True)):
        sized = f"--set=tables.user.rows={rows}", f"--set=output={config.parent / str(rows)}"
        assert ("training waited" in run("train", config, *flags, *sized).stderr) == is_large


def test_without_memory_for_a_copy_every_save_is_waited_for(config):
    flags = ["--set=checkpoint.every_steps=3", "--set=checkpoint.keep=9"]
    flags += ["--set=tables.user.rows=1e5", "--set=cluster.host_memory=16MB"]
    errors = run("train", config, *flags, cwd=config.parent).stderr
    assert errors.count("training waits while it saves") == 1 and "cluster.host_memory" in errors
    assert "training waited" not in errors and entries(config.parent) == [3, 6, 9, 10]


@pytest.mark.parametrize("ranks", [1, 2])
def test_saves_are_left_out_during_a_write_and_a_signal_waits_for_it(config, gate, ranks):
    slow = gate("slow", ranks - 1)
    with start(config, *ENDLESS, ranks=ranks) as job:
        wait_for_step(config.parent, 30)
        assert [name[:9] for name in entries(config.parent)] == [".partial-"]
        os.kill(job.pids[-1], signal.SIGTERM)
        with pytest.raises(AssertionError, match="never held"):
            wait_until(lambda: job.process.poll() is not None, seconds=0.5)
        slow.unlink()
        job.end(status=75, within=60)
    result = json.loads(job.out.read_text())
    (left_out,) = (text for text in result["warnings"] if "checkpoint.every_steps" in text)
    assert left_out.startswith("step 10 is not saved, since step 5 is still being written")
    assert entries(config.parent) == [5, result["steps"]]
    first, last = read_log(config.parent, "checkpoint")
    assert first["step"] == 5 and first["waited_seconds"] < first["seconds"]
    assert last["waited_seconds"] == last["seconds"]

    # The line of step 5 follows those of later steps, which a resume from it still forgets.
    os.rename(result["checkpoint"], config.parent / "moved")
    finish(config, *ENDLESS, "--set=train.max_steps=8", ranks=ranks)
    assert sum(line["steps"] for line in read_log(config.parent, "steps")) == 8


def test_a_kill_while_one_rank_writes_leaves_the_checkpoint_before(config, gate):
    flags = [*ENDLESS, "--set=checkpoint.keep=1"]
    finish(config, *flags, "--set=train.max_steps=2", ranks=2)
    slow = gate("slow", 1)
    with start(config, *flags, "--resume", ranks=2):
        wait_for_step(config.parent, 30)
    slow.unlink()
    assert entries(config.parent)[1:] == [2]
    flags.append("--set=train.max_steps=7")
    resumed = finish(config, *flags, ranks=2)
    assert entries(config.parent) == [7]
    unbroken = finish(config, *flags, "--set=output=unbroken", ranks=2)
    assert resumed["load"] and resumed["state_digest"] == unbroken["state_digest"]


def test_a_new_best_waits_for_the_write_before_it(config, gate):
    slow = gate("slow")
    with start(config, "--set=train.epochs=3", "--set=checkpoint.keep=9") as job:
        wait_for(job, "epoch 2, step 20")
        assert max(line["step"] for line in read_log(config.parent, "steps")) == 20
        slow.unlink()
        job.end(status=0, within=60)
    assert entries(config.parent) == [10, 20, 30] and "is not saved" not in job.err.read_text()


def test_a_write_is_published_while_training_stands_still(config, gate):
    """The first rank waits for a step of the second, whose process is stopped."""
    slow = gate("slow", 0)
    with start(config, *ENDLESS, ranks=2) as job:
        wait_until(lambda: any(config.parent.glob("run/checkpoints/.partial-*/1.listing")))
        os.kill(job.pids[1], signal.SIGSTOP)
        slow.unlink()
        wait_until((config.parent / "run" / "last").exists)
        assert entries(config.parent) == [5]
        run("inspect", config.parent / "run", "--verify")


def test_a_stale_view_of_the_folder_only_delays_a_checkpoint(config, monkeypatch):
    for name, value in preload(config.parent, STALE_SHIM).items():
        monkeypatch.setenv(name, value)
    with start(config, *ENDLESS, ranks=2) as job:
        wait_for_step(config.parent, 30)
        assert [name[:9] for name in entries(config.parent)] == [".partial-"]
        os.kill(job.pids[0], signal.SIGTERM)
        job.end(status=75, within=60)
    assert entries(config.parent) == [5, json.loads(job.out.read_text())["steps"]]
    run("inspect", config.parent / "run" / "checkpoints" / "step-000000005", "--verify")


def test_a_run_that_fails_finishes_its_write(config, gate):
    records = write_clicks(config.parent / "train.csv", 2000)
    for record in records[500:]:
        record.update(age=3e38, importance=3e38, clicked=0.5)
    write_records(config.parent / "train.csv", records)
    flags = ["--set=data.shuffle=0", "--set=data.numeric_transform=none", "--set=data.eval=null"]
    slow = gate("slow", 1)
    with start(config, *flags, "--set=checkpoint.every_steps=5", ranks=2) as job:
        wait_for_step(config.parent, 15)
        slow.unlink()
        assert "10 steps in a row" in job.error()
    assert entries(config.parent) == [5]


def test_a_disk_that_stalls_ends_the_run(config, gate):
    gate("slow")
    with start(config, *ENDLESS, "--set=cluster.timeout_s=1") as job:
        assert "waited 1 s for the disk" in job.error()


def test_training_goes_on_while_the_writes_of_one_rank_fail(config, gate):
    full = gate("full", 1)
    with start(config, *ENDLESS, ranks=2) as job:
        wait_for_step(config.parent, 30)
        assert not any(config.parent.glob("run/checkpoints/step-*"))
        full.unlink()
        wait_for(job, "training waited")
        os.kill(job.pids[0], signal.SIGTERM)
        job.end(status=75, within=60)
    (warning,) = (line for line in job.err.read_text().splitlines() if "will retry" in line)
    assert "rank-00001.safetensors: No space left" in warning
    assert all(isinstance(entry, int) for entry in entries(config.parent))


def test_a_rank_whose_writes_fail_does_not_hide_the_signal_of_another(config, gate):
    """The second rank has a failure to report in every step, since a step outlasts its write."""
    full = gate("full", 1)
    flags = ["--set=checkpoint.every_steps=1", "--set=train.batch=1000", "--set=model.top=[256]"]
    with start(config, *ENDLESS, *flags, ranks=2) as job:
        wait_for(job, "will retry")
        os.kill(job.pids[0], signal.SIGTERM)
        logged = read_log(config.parent, "steps")[-1]["step"]
        wait_for(job, "retrying for up to")
        full.unlink()
        job.end(status=75, within=60)
    assert json.loads(job.out.read_text())["steps"] <= logged + 4


def test_a_best_that_finds_the_disk_full_is_written_again_from_its_copy(config, gate):
    flags = ["--set=train.epochs=3", "--set=checkpoint.keep=9"]
    finish(config, *flags, "--set=output=direct", "--set=checkpoint.background=false", ranks=2)
    slow, full = gate("slow", 1), gate("full", 1)
    with start(config, *flags, ranks=2) as job:
        wait_for(job, "epoch 2, step 20")
        slow.unlink()
        wait_for(job, "the disk is full")
        full.unlink()
        job.end(status=0, within=60)
    assert entries(config.parent) == [10, 20, 30]
    name = "checkpoints/step-000000010"
    assert contents(config.parent / "run" / name) == contents(config.parent / "direct" / name)


def test_bests_that_cannot_be_written_give_way_to_the_one_on_the_disk(config, gate):
    flags = ["--set=train.epochs=1e6", "--set=checkpoint.keep=1", "--set=cluster.timeout_s=2"]
    finish(config, *flags, "--set=train.max_steps=10")
    slow, full = gate("slow"), gate("full")
    with start(config, *flags, "--resume") as job:
        wait_for(job, "epoch 3, step 30")  # This best comes while that of step 20 is being written.
        os.kill(job.pids[0], signal.SIGTERM)
        slow.unlink()
        wait_until(lambda: job.err.read_text().count("goes on without the best") == 2)
        full.unlink()
        job.end(status=75, within=60)
    result = json.loads(job.out.read_text())
    assert result["best"]["step"] == 10 and entries(config.parent) == [10, result["steps"]]
    assert (config.parent / "run" / "best").resolve().name == "step-000000010"

"""File systems that have no locks and cannot sync a folder, as Lustre may be mounted."""

import json

import pytest
from clicks import click_config, write_clicks
from jobs import Job, wait_until
from programs import preload, run, write_config

SHIM = """
#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int flock(int, int) {
  errno = LOCK_ERROR;
  return -1;
}

extern "C" int fsync(int file) {
  struct stat info;
  if (fstat(file, &info) != 0 || !S_ISDIR(info.st_mode)) return syscall(SYS_fsync, file);
  errno = SYNC_ERROR;
  return -1;
}
"""


def preloaded(folder, lock_error, sync_error):
    """The environment in which flock, and fsync of a folder, fail so."""
    return preload(folder, SHIM, f"-DLOCK_ERROR={lock_error}", f"-DSYNC_ERROR={sync_error}")


@pytest.fixture
def config(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 200, seed=1)
    return write_config(tmp_path, click_config("cpu") | {"output": "run"})


@pytest.mark.parametrize("errors", [("ENOSYS", "EINVAL"), ("ENOLCK", "EOPNOTSUPP")])
def test_every_command_writes_its_files(tmp_path, config, errors):
    options = {"cwd": tmp_path, "env": preloaded(tmp_path, *errors)}
    run("train", config, "--set=train.max_steps=2", **options)
    run("train", config, "--resume", ranks=2, **options)
    run("export", "run", "--out=served", **options)
    run("convert", config, "--out=fast", **options)
    run("tune", config, "--set=tuning={max_ms: 0.2, rotating_buffer: 64kB}", **options)
    run("predict", "served", "test.csv", "--out=scores.csv", **options)
    for name in ("run/result.json", "fast/train.shoal", "shoal-tuning.csv", "scores.csv"):
        assert (tmp_path / name).stat().st_size > 0


def test_a_living_run_keeps_its_folder_and_a_killed_one_resumes(tmp_path, config, monkeypatch):
    for name, value in preloaded(tmp_path, "ENOSYS", "EINVAL").items():
        monkeypatch.setenv(name, value)
    with Job(tmp_path, [["train", config, "--set=train.epochs=1000000"]]) as job:
        wait_until(lambda: "saved " in job.err.read_text() or job.process.poll() is not None)
        assert job.process.poll() is None, job.err.read_text()
        assert "in use by another run" in run("train", config, "--resume", status=2).stderr
    done = run("train", config, "--resume", "--json")
    assert "cannot lock" in done.stderr and "Function not implemented" in done.stderr
    assert json.loads(done.stdout)["load"] is not None


def test_a_folder_whose_sync_fails_is_an_error_with_its_cause(tmp_path, config):
    done = run("train", config, env=preloaded(tmp_path, "ENOSYS", "EIO"), status=1)
    assert "Input/output error" in done.stderr

"""Groups and slices stay within their memory, and say so when they cannot."""

import json
import math
import os
import resource
import subprocess

import pytest
from clicks import write_records
from programs import BIN, run, train, write_config
from scoring import read_rows
from watch_log import watch_config, write_watch_log

ROWS_IN_MEMORY = 1 << 21


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    write_watch_log(folder / "train.csv", 300)
    write_watch_log(folder / "test.csv", 10_001, seed=1)
    train(folder, watch_config(), {"data.eval": None})
    return folder / "run"


def error_of(model, data, *flags, **options):
    return json.loads(run("eval", model, data, "--json", *flags, status=2, **options).stdout)[
        "error"
    ]


@pytest.mark.parametrize("ranks", [1, 3])
def test_too_many_slices_are_refused(model, ranks):
    error = error_of(model, model.parent / "test.csv", "--slice=row", ranks=ranks)
    assert "the column row has more than 10000 distinct values" in error


def test_a_long_value_and_an_unknown_column_are_refused(tmp_path, model):
    rows = read_rows((model.parent / "train.csv").read_text())
    rows[7]["session"] = "x" * 1001
    write_records(tmp_path / "long.csv", rows)
    assert "more than 1000 bytes" in error_of(model, tmp_path / "long.csv", "--slice=session")
    for flag in "--slice", "--group-by":
        assert "session" in error_of(model, tmp_path / "long.csv", flag, "sesion")


def test_one_giant_group_spills_and_has_the_auc_of_all_rows(tmp_path):
    rows = ROWS_IN_MEMORY + 5000
    env = {"TMPDIR": str(tmp_path)}
    result = json.loads(run(rows, 1, program="metrics_bench", env=env).stdout)
    assert result["gauc"] == pytest.approx(result["auc"], abs=1e-7)
    # A row is positive with the chance that its uniform score gives.
    assert result["auc"] == pytest.approx(5 / 6, abs=2 / math.sqrt(rows))
    assert not list(tmp_path.iterdir())
    done = run(rows, 1, program="metrics_bench", env={"TMPDIR": str(tmp_path / "gone")}, status=1)
    assert "gone: No such file or directory; set TMPDIR" in done.stderr


def test_a_disk_that_fills_up_ends_a_run_after_a_save(tmp_path):
    write_watch_log(tmp_path / "train.csv", 200)
    write_watch_log(tmp_path / "test.csv", 100_000, seed=1)
    config = {**watch_config(), "tasks": {f"t{i}": {"label": "clicked"} for i in range(32)}}
    spill = tmp_path / "spill"
    spill.mkdir()
    done = subprocess.run(
        [BIN / "shoal", "train", write_config(tmp_path, config)],
        env={**os.environ, "TMPDIR": str(spill)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 1 and f"{spill}: File too large; set TMPDIR" in done.stderr
    assert "step 2 is saved" in done.stderr and not list(spill.iterdir())

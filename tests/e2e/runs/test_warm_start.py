"""checkpoint.init_from."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from clicks import click_config, write_clicks, write_records
from programs import run, train
from safetensors.numpy import load_file


@pytest.fixture
def source(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = click_config("cpu")
    config["tables"]["tags"].update(dtype="int8", column_blocks=2)
    return train(tmp_path, config, {"output": "first"})


def start_from(folder, device, overrides, **options):
    config = click_config(device)
    config["tables"]["tags"].update(dtype="int8", column_blocks=2)
    start = {"checkpoint.init_from": "first", "train.max_steps": 0, "seed": 9}
    return train(folder, config, {**start, **overrides}, **options)


def tensors(result):
    return load_file(Path(result["checkpoint"]) / "rank-00000.safetensors")


def test_the_same_model_gets_every_bit_and_starts_at_step_0(tmp_path, source, device):
    result = start_from(tmp_path, device, {"table_defaults.sharding": "column"}, ranks=2)
    assert (result["steps"], result["state_digest"]) == (0, source["state_digest"])
    assert "new: none\n  dropped: none" in result["stderr"]


def test_a_changed_model_gets_what_matches_and_a_report(tmp_path, source, device):
    changes = {
        "tables.user": None,
        "tables.visitor": {"rows": 30, "features": ["user"]},
        "tables.item.rows": 250,
        "tables.item.dtype": "fp16",
        "tables.tags": {"rows": 11, "optimizer": {"name": "adam", "lr": 0.1}},
        "model.top": [17, 5],
    }
    result = start_from(tmp_path, device, changes)
    fresh = tensors(start_from(tmp_path, device, {**changes, "checkpoint.init_from": None}))
    old, new = tensors(source), tensors(result)
    report = dict(
        line.strip().split(": ") for line in result["stderr"].splitlines() if line.startswith("  ")
    )
    assert {"tables.item", "dense.top.0.weight"} < set(report["loaded"].split(", "))
    assert {"tables.visitor", "dense.top.1.weight"} < set(report["new"].split(", "))
    assert "tables.user" in report["dropped"]

    for name in ("dense.top.0.weight", "dense.top.0.weight.state0", "tables.item.state0"):
        assert np.array_equal(new[name][: len(old[name])], old[name]), name
    for name in ("dense.top.1.weight", "tables.visitor.weight", "tables.tags.state0"):
        assert np.array_equal(new[name], fresh[name]), name
    item = "tables.item.weight"
    assert np.array_equal(new[item], np.vstack([old[item].astype(np.float16), fresh[item][200:]]))
    scale, bias = (old[f"tables.tags.{part}"].repeat(4, axis=1) for part in ("scale", "bias"))
    assert new["tables.tags.weight"] == pytest.approx(
        old["tables.tags.weight"] * scale + bias, abs=1e-6
    )


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"tables.user.rows": 98}, "tables.user.rows is 98 here but 97"),
        ({"tables.item.ids": "hash"}, "tables.item.ids is hash here but index"),
        ({"checkpoint.init_from": "nowhere"}, "nowhere: no such folder"),
    ],
)
def test_ids_that_would_find_other_rows_are_refused(tmp_path, source, changes, cause):
    assert cause in start_from(tmp_path, "cpu", changes, status=2)["error"]


def test_a_packed_export_can_be_trained_further(tmp_path, source):
    run("export", tmp_path / "first", "--out", tmp_path / "packed", "--tables=int8")
    result = start_from(tmp_path, "cpu", {"checkpoint.init_from": "packed"})
    old, new = (tensors(each)["tables.item.weight"] for each in (source, result))
    assert 0 < np.abs(new - old).max() < np.ptp(old) / 255
    assert "new: the optimizer state of tables.user" in result["stderr"]


def test_a_source_that_has_seen_the_evaluation_data_is_refused(tmp_path, source):
    write_clicks(tmp_path / "new.csv", 300, seed=2)
    (tmp_path / "renamed.csv").write_bytes((tmp_path / "train.csv").read_bytes())
    leak = {"data.train": "new.csv", "data.eval": "renamed.csv"}
    for ranks in (1, 2):
        error = start_from(tmp_path, "cpu", leak, ranks=ranks, status=2)["error"]
        assert "trained on" in error and "renamed.csv, which is in data.eval" in error
    held = {"data.eval": None, "data.holdout": 0.2}
    assert "data.holdout would" in start_from(tmp_path, "cpu", held, status=2)["error"]

    # Rows that the source held out stay so while their files lead and the share does not grow.
    train(tmp_path, click_config("cpu"), {**held, "output": "held"})
    held["checkpoint.init_from"] = "held"
    start_from(tmp_path, "cpu", {**held, "data.train": ["train.csv", "new.csv"]})
    start_from(tmp_path, "cpu", {**held, "data.holdout": 0.1})
    for change in ({"data.train": ["new.csv", "train.csv"]}, {"data.holdout": 0.3}):
        error = start_from(tmp_path, "cpu", held | change, status=2)["error"]
        assert "train.csv that data.holdout would" in error


HELD = {"data.eval": None, "data.holdout": 0.2}


def test_a_holdout_is_judged_by_the_rows_of_a_rewritten_file(tmp_path, source):
    train(tmp_path, click_config("cpu"), {**HELD, "output": "held"})
    old = write_clicks(tmp_path / "train.csv", 500)
    new = write_clicks(tmp_path / "new.csv", 500, seed=2)
    mended = [{**old[0], "age": 99}, *old[1:]]
    for origin, records, status in [
        ("first", old + new[:100], 2),
        ("first", new, 0),
        ("held", new, 0),
        ("held", mended + new[:100], 0),
        ("held", old[:3] + old[4:], 2),
        ("held", old[:300] + old[301:] + new, 2),
        ("held", old[200:] + new[:200], 2),
    ]:
        write_records(tmp_path / "train.csv", records)
        result = start_from(
            tmp_path, "cpu", {**HELD, "checkpoint.init_from": origin}, status=status
        )
        assert status == 0 or "train.csv that data.holdout would" in result["error"]


def test_rows_are_remembered_through_warm_starts_and_exports(tmp_path, source):
    for seed, name in enumerate(["day2.csv", "day3.csv"]):
        write_clicks(tmp_path / name, 300, seed + 2)
    second = {"data.train": "day2.csv", "train.max_steps": None, "output": "second"}
    start_from(tmp_path, "cpu", second)
    run("export", "second", "--out=shipped", cwd=tmp_path)
    (tmp_path / "old.gz").write_bytes(gzip.compress((tmp_path / "train.csv").read_bytes()))
    (tmp_path / "train.csv").unlink()
    for origin in ("first", "second", "shipped"):
        third = {"checkpoint.init_from": origin, "data.train": "day3.csv"}
        for inputs in ({}, {"data.numeric": ["age"]}):
            leak = {**third, **inputs, "data.eval": "old.gz"}
            error = start_from(tmp_path, "cpu", leak, status=2)["error"]
            assert "old.gz, which is in data.eval" in error
        assert "trained on rows" not in start_from(tmp_path, "cpu", third)["stderr"]
    held = {**HELD, "checkpoint.init_from": "shipped", "data.train": "old.gz"}
    assert "an export does not say" in str(start_from(tmp_path, "cpu", held)["warnings"])


def test_eval_says_when_the_model_was_trained_on_the_data(tmp_path, source):
    def warnings(data):
        done = run("eval", "first", data, "--json", "--set=device=cpu", cwd=tmp_path)
        return [text for text in json.loads(done.stdout)["warnings"] if "was trained on" in text]

    assert len(warnings("train.csv")) == 1 and not warnings("test.csv")


def test_rows_that_ftrl_would_erase_get_a_warning(tmp_path, source):
    ftrl = {"tables.user.optimizer": {"name": "ftrl", "lr": 1}}
    warning = "its state, which the source lacks for tables.user. "
    assert warning in start_from(tmp_path, "cpu", ftrl | {"output": "second"})["stderr"]
    again = start_from(tmp_path, "cpu", ftrl | {"checkpoint.init_from": "second"})
    assert "ftrl computes" not in again["stderr"]

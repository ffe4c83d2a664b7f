"""Data that changes under a run, or between its end and a resume, never passes unseen."""

import gzip
import json
import os
import random
import shutil

import pandas as pd
import pytest
from clicks import click_config, write_clicks, write_records
from jobs import Job, wait_until
from programs import run, set_flags, write_config
from typed_files import criteo_arrays, criteo_model, write_day

ACCEPT = "--accept-changed-data"
HOLDOUT = {"data.eval": None, "data.holdout": 0.2}
ROWS = 12000  # A file whose middle is far from both of its ends.


@pytest.fixture
def config(tmp_path):
    write_clicks(tmp_path / "test.csv", ROWS, seed=1)
    config = click_config("cpu") | {"output": "run", "train": {"batch": 500}}
    config["data"]["shuffle"] = 500
    return write_config(tmp_path, config)


@pytest.fixture
def records(tmp_path):
    return write_clicks(tmp_path / "train.csv", ROWS)


def resume(config, overrides=None, *flags, **options):
    flags = ["--resume", "--json", *flags, *set_flags(overrides or {})]
    return json.loads(run("train", config, *flags, cwd=config.parent, **options).stdout)


def flip_label(path, share=0.5):
    """In place, and at the same size."""
    with open(path, "r+b") as file:
        file.seek(int(share * path.stat().st_size))
        file.readline()
        label = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(b"1" if label == b"0" else b"0")


def write_gzip(path, records):
    write_records(path, records)
    path.write_bytes(gzip.compress(path.read_bytes()))


def write_parquet(path, records):
    pd.DataFrame(records).astype(str).to_parquet(path, row_group_size=1000)


def stop_at_bad_row(config, records, write=write_records, ranks=1):
    """Before the reader has come to the end of a text file. Returns the keys and the bad row."""
    keys = {**HOLDOUT, "checkpoint.every_steps": 1}
    bad = 2001
    write(
        config.parent / "train.csv",
        [*records[:bad], {**records[bad], "age": "?"}, *records[bad + 1 :]],
    )
    assert "is saved" in resume(config, keys, ranks=ranks, status=2)["error"]
    return keys, bad


@pytest.mark.parametrize("write, ranks", [(write_records, 1), (write_gzip, 2), (write_parquet, 1)])
def test_with_a_holdout_a_bad_row_may_be_mended_but_not_deleted(config, records, write, ranks):
    records = records * 3
    data = config.parent / "train.csv"
    keys, bad = stop_at_bad_row(config, records, write, ranks)
    write(data, records[:bad] + records[bad + 1 :])
    error = resume(config, keys, ACCEPT, ranks=ranks, status=2)["error"]
    assert "train.csv" in error and "bad_rows: skip" in error

    write(data, records)
    keys["checkpoint.every_steps"] = None
    mended = resume(config, keys, ACCEPT, ranks=ranks)
    unbroken = resume(config, {**keys, "output": "unbroken"}, ranks=ranks)
    assert (mended["state_digest"], mended["eval"]) == (unbroken["state_digest"], unbroken["eval"])


def test_the_bad_row_may_be_skipped_instead(config, records):
    keys, _ = stop_at_bad_row(config, records)
    assert resume(config, {**keys, "data.bad_rows": "skip"})["skipped_rows"] == 1


def test_with_a_holdout_rows_keep_their_places_and_may_get_other_values(config, records):
    resume(config, HOLDOUT)
    longer = {**HOLDOUT, "train.epochs": 2}
    data = config.parent / "train.csv"
    for shifted in [
        records[:-1],
        records[:1] + records,
        records + records[:1],
        records[:6000] + records[6001:] + records[:1],
        random.Random(0).sample(records, len(records)),
    ]:
        write_records(data, shifted)
        assert "bad_rows: skip" in resume(config, longer, ACCEPT, status=2)["error"]
    write_records(data, [{**r, "clicked": 1 - r["clicked"], "age": r["age"] + 1} for r in records])
    assert "evaluation data has changed" in str(resume(config, longer, ACCEPT)["warnings"])


def test_with_a_holdout_files_keep_their_places(config, records):
    for i, name in enumerate("abc"):
        write_records(config.parent / name, records[1000 * i : 1000 * (i + 1)])
    resume(config, {**HOLDOUT, "data.train": ["a", "b"]})
    for files in [["b"], ["b", "a"], ["c", "a", "b"]]:
        error = resume(config, {**HOLDOUT, "data.train": files}, ACCEPT, status=2)["error"]
        assert "data.holdout goes by each row's place" in error
    for old, new in ["ac", "ba", "cb"]:
        (config.parent / old).rename(config.parent / new)
    error = resume(config, {**HOLDOUT, "data.train": ["a", "b"]}, ACCEPT, status=2)["error"]
    assert "stand in other places" in error


def test_a_holdout_of_arrays_may_get_other_labels_but_no_other_order(tmp_path):
    labels, dense, bags = criteo_arrays(500, [1, 1], numerics=2)
    write_day(tmp_path / "a", labels, dense, bags)
    model = criteo_model({"train": "a_dense.npy", "holdout": 0.2}, 2, 2)
    config = write_config(tmp_path, model | {"output": "run", "checkpoint": {}})
    resume(config)
    write_day(tmp_path / "a", labels[::-1], dense[::-1], [bag[::-1] for bag in bags])
    assert "stand in other places" in resume(config, {}, ACCEPT, status=2)["error"]
    write_day(tmp_path / "a", 1 - labels, dense, bags)
    assert "a_labels.npy has changed" in str(resume(config, {}, ACCEPT)["warnings"])


def test_a_file_that_was_trained_on_cannot_become_the_evaluation(config, records):
    resume(config, {"train.max_steps": 3})
    swapped = {"data.train": "test.csv", "data.eval": "train.csv"}
    assert "which the run has trained on" in resume(config, swapped, ACCEPT, status=2)["error"]


def test_a_file_that_has_left_the_training_data_is_remembered(config, records):
    write_clicks(config.parent / "b.csv", 1000, seed=2)
    resume(config, {"data.train": ["b.csv", "train.csv"], "train.max_steps": 3})
    resume(config, {"train.max_steps": 4}, ACCEPT)
    error = resume(config, {"data.eval": "b.csv"}, status=2)["error"]
    assert "b.csv, which the run has trained on" in error


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_label_changed_in_the_middle_is_seen_and_a_copy_resumes(config, records, ranks):
    folder = config.parent
    resume(config, {"train.max_steps": 15}, ranks=ranks)
    copy = shutil.copy(folder / "train.csv", folder / "copy.csv")
    flip_label(folder / "train.csv")
    assert "train.csv has changed" in resume(config, ranks=ranks, status=2)["error"]

    os.utime(folder / "test.csv", (1e9, 1e9))
    keys = {"data.train": str(copy)}
    resumed = resume(config, keys, ranks=ranks)
    unbroken = resume(config, {**keys, "output": "unbroken"}, ranks=ranks)
    assert resumed["state_digest"] == unbroken["state_digest"] and resumed["warnings"] == []

    flip_label(folder / "test.csv")
    assert "evaluation data has changed" in str(resume(config, keys, ranks=ranks)["warnings"])


def test_a_large_file_is_hashed_beside_training_and_read_again_only_if_touched(config, records):
    data = config.parent / "train.csv"
    write_records(data, [{**record, "unused": "x" * 7000} for record in records])
    keys = {"train.epochs": 3, "data.eval": None}
    resume(config, keys)
    before = data.stat()
    flip_label(data, share=0.95)
    assert "train.csv has changed" in resume(config, keys, status=2)["error"]
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert resume(config, keys)["warnings"] == []


def test_a_run_starts_without_reading_a_terabyte(config, records):
    os.truncate(config.parent / "train.csv", 1 << 40)
    keys = {"train.max_steps": 1, "data.label": {"column": "clicked", "positive": 1}}
    checkpoint = config.parent / resume(config, keys)["checkpoint"]
    (file,) = json.loads((checkpoint / "manifest.json").read_text())["run"]["train_files"]
    assert file["bytes"] == 1 << 40 and 0 < file["hashed_bytes"] < 1 << 30


def cut_rows(path):
    os.truncate(path, path.read_bytes().index(b"\n", path.stat().st_size // 2) + 1)


def add_row(path):
    with open(path, "ab") as file:
        file.write(b"1,1,1,1,a,1,,,\r\n")


def endless(config, keys, ranks):
    flags = set_flags({"train.epochs": 100_000, **keys})
    return Job(config.parent, [["train", config, "--json", *flags]] * ranks)


@pytest.mark.parametrize(
    "name, change, keys, ranks",
    [
        ("train.csv", cut_rows, {"data.eval": None}, 1),
        ("train.csv", add_row, HOLDOUT, 2),
        ("train.csv", flip_label, {}, 1),
        ("test.csv", cut_rows, {}, 2),
        ("test.csv", flip_label, {"train.eval_every_steps": 2}, 1),
    ],
)
def test_a_file_that_changes_under_a_run_ends_it_after_a_save(
    config, records, name, change, keys, ranks
):
    path = config.parent / name
    original = path.read_bytes()
    with endless(config, keys, ranks) as job:
        job.wait_for_training()
        change(path)
        error = job.error(status=2)
    assert f"{name} has changed" in error and " is saved" in error
    path.write_bytes(original)
    assert resume(config, keys)["warnings"] == []


def test_a_file_that_is_only_touched_or_replaced_by_its_copy_ends_no_run(config, records):
    data = config.parent / "train.csv"
    with endless(config, {}, ranks=1) as job:
        job.wait_for_training()
        os.replace(shutil.copy(data, config.parent / "copy"), data)
        (config.parent / "test.csv").touch()
        evaluations = job.err.read_text().count("AUC")
        wait_until(lambda: job.err.read_text().count("AUC") > evaluations + 2)
        assert job.process.poll() is None


GAINS = {
    "0.csv.gz": lambda text: gzip.compress(text)[:40],
    "train.csv.gz": gzip.compress,
    "z.parquet": lambda text: b"PAR1\x15\x04",
    "a.npy": lambda text: b"",
    "fast.shoal": lambda text: b"",
    "test.csv": lambda text: text[:20],
}


@pytest.mark.parametrize("pattern, ranks", [("days", 1), ("days/*", 2)])
def test_a_resume_keeps_its_files_whatever_their_folder_gains(config, records, pattern, ranks):
    (days := config.parent / "days").mkdir()
    write_records(days / "train.csv", records[:2000])
    write_records(days / "more.txt", records[2000:3000])
    keys = {"data.train": pattern}
    unbroken = resume(config, {**keys, "output": "unbroken"}, ranks=ranks)
    resume(config, {**keys, "train.max_steps": 2}, ranks=ranks)
    for name, make in GAINS.items():
        (days / name).write_bytes(make((days / "train.csv").read_bytes()))
    (days / "dangling").symlink_to("nowhere")
    resumed = resume(config, {**keys, "train.max_steps": 4}, ranks=ranks)
    assert "keeps the files that it started with" in resumed["warnings"][0]

    days.rename(config.parent / "moved")
    moved = resume(config, {"data.train": "moved/*"}, ranks=ranks)
    assert moved["state_digest"] == unbroken["state_digest"]


def test_a_file_that_moves_to_another_partition_has_changed(tmp_path, config, records):
    def move(source, target):
        (tmp_path / target).mkdir(parents=True)
        (tmp_path / source / "train.csv").rename(tmp_path / target / "train.csv")
        day = {"rows": 9, "features": [{"column": "day", "optional": True}]}
        return {"data.train": target, "tables.day": day, "train.max_steps": 2}

    resume(config, move(".", "try=1/day=3"))
    resume(config, move("try=1/day=3", "try=2/day=3"))
    error = resume(config, move("try=2/day=3", "try=2/day=4"), status=2)["error"]
    assert "day=4/train.csv is new" in str(error)

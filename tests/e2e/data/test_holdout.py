"""Holdouts by time and by group, against the same splits made in pandas."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash
from programs import run, set_flags, train, write_config
from test_lanes import ACCEPT, config_for, numbered, read_passes, resume, rows_of, write_table

START = pd.Timestamp("2024-01-25")
FROM = "2024-01-31 12:00:00"
BY_TIME = {"column": "ts", "from": FROM}


def log(count=1200, first=0, days=7, shuffled=False):
    """Row n holds n. Its time rises from START over so many days, unless it is shuffled."""
    frame = numbered(first, count).to_pandas()
    seconds = frame.n.to_numpy() * days * 86400 // count
    if shuffled:
        seconds = np.random.default_rng(0).permutation(seconds)
    return frame.assign(ts=START + pd.to_timedelta(seconds, unit="s"), user=frame.n * 7919 % 97)


def save(path, frame):
    path.parent.mkdir(exist_ok=True, parents=True)
    if ".csv" in path.suffixes:
        frame.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        write_table(path, pa.Table.from_pandas(frame, preserve_index=False))
    return path.name


def model(files, holdout=BY_TIME, **data):
    config = config_for(files, holdout=holdout, **data) | {"output": "run"}
    config["data"]["numeric"] = ["n"]
    return config


def sides(folder, files, holdout, ranks=1, **data):
    _, (first, _, held_out) = read_passes(folder, config_for(files, holdout=holdout, **data), ranks)
    return first, held_out


def assert_split(folder, files, holdout, frame, held, **options):
    first, held_out = sides(folder, files, holdout, **options)
    assert held.any() and not held.all()
    assert rows_of(held_out) == sorted(frame.n[held])
    assert rows_of(first) == sorted(frame.n[~held])
    return first, held_out


def refusal(folder, config):
    return train(folder, config, status=2)["error"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_one_start_splits_every_format_alike(tmp_path, shuffled):
    frame = log(1800, shuffled=shuffled)
    frame.loc[frame.n % 50 == 7, "ts"] = pd.NaT
    endings = ["csv", "csv.gz", "jsonl", "parquet", "orc", "arrow"]
    files = [
        save(tmp_path / f"{i}.{ending}", frame[frame.n % 6 == i])
        for i, ending in enumerate(endings)
    ]
    assert_split(tmp_path, files, BY_TIME, frame, frame.ts >= FROM)


SPELLINGS = {
    "%Y-%m-%dT%H:%M:%S.000000001Z": "2024-01-31T13:00+01:00",
    "%Y/%m/%d %H:%M": "2024/1/31 12:00",
    "%Y%m%dT%H%M%SZ": FROM,
    "%d.%m.%Y %H:%M:%S": FROM,
    "%d/%m/%Y %H:%M:%S": "31/01/2024 12:00",
    "%m/%d/%y %I:%M:%S %p": "1/31/2024 12:00 PM",
    "%d/%b/%Y:%H:%M:%S +0000": "Jan 31, 2024 12:00",
    "%a %b %d %H:%M:%S +0000 %Y": "Wed, 31 Jan 2024 12:00:00 GMT",
    "%Y%m%d%H": 2024013112,
    "%s.25": "1.7067024e9",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_times_have_many_spellings(tmp_path, spelling):
    frame = log(300, days=14)
    seconds = (frame.ts - pd.Timestamp(0)).dt.total_seconds() + 0.25
    cells = seconds if "%s" in spelling else frame.ts.dt.strftime(spelling)
    name = save(tmp_path / "a.csv", frame.assign(ts=cells))
    holdout = {"column": "ts", "from": SPELLINGS[spelling]}
    assert_split(tmp_path, name, holdout, frame, frame.ts >= FROM)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_zones_count_and_nanoseconds_are_exact(tmp_path, ending):
    frame = log(300)
    zoned = frame.ts.dt.tz_localize("UTC").dt.tz_convert("America/St_Johns")
    name = save(tmp_path / f"a.{ending}", frame.assign(ts=zoned, ns=2**62 + frame.n))
    assert_split(tmp_path, name, BY_TIME, frame, frame.ts >= FROM)
    assert_split(tmp_path, name, {"column": "ns", "from": 2**62 + 257}, frame, frame.n >= 257)


def mix(bits):
    bits = (bits + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def draw(user):
    return mix(mix(0x67726F757073) ^ xxhash.xxh3_64_intdigest(str(user).encode())) / 2**64


def test_groups_are_held_out_whole_by_the_documented_hash(tmp_path):
    frame = log()
    held = (frame.user.map(draw) < 0.3) & (frame.n % 40 != 0)
    frame["user"] = frame.user.where(frame.n % 40 != 0)  # Floats, with gaps.
    files = [save(tmp_path / "a.csv", frame[:500]), save(tmp_path / "b.parquet", frame[500:])]
    holdout = {"column": "user", "share": 0.3}
    assert_split(tmp_path, files, holdout, frame, held)
    assert_split(tmp_path, files, holdout, frame, held, lanes=4, ranks=3)


@pytest.mark.parametrize("layout", ["one.csv", "one.parquet", "days", "folders"])
def test_lanes_end_together_on_both_sides_whatever_the_ranks(tmp_path, layout):
    frame = log(7000)
    files, holdout = layout, {"column": "ts", "from": "2024-01-30"}
    for day, rows in frame.groupby(frame.ts.dt.date):
        if layout == "days":
            save(tmp_path / layout / f"{day}.csv.gz", rows)
        elif layout == "folders":
            save(tmp_path / layout / f"ts={day}" / "0.parquet", rows.drop(columns="ts"))
    if "." in layout:
        save(tmp_path / layout, frame)
    passes = assert_split(tmp_path, files, holdout, frame, frame.ts >= "2024-01-30", lanes=7)
    for batches in passes:
        assert len(batches) <= len(rows_of(batches)) // 64 + 2
    assert sides(tmp_path, files, holdout, ranks=3, lanes=7) == passes


def test_the_metrics_are_those_of_files_split_in_pandas(tmp_path, device):
    frame = log(shuffled=True)
    held = frame.ts >= FROM
    names = [
        save(tmp_path / f"{i}.csv", rows) for i, rows in enumerate([frame[~held], frame[held]])
    ]
    config = model(save(tmp_path / "all.parquet", frame)) | {"device": device}
    own = train(tmp_path, config)
    apart = {"data.train": names[0], "data.eval": names[1], "data.holdout": None, "output": "b"}
    other = train(tmp_path, config, apart)
    assert (own["state_digest"], own["eval"]) == (other["state_digest"], other["eval"])
    assert f"holding out {100 * held.mean():.3g}% of the rows by column 'ts'" in own["stderr"]

    save(tmp_path / "new.csv", frame[held].drop(columns="ts"))
    scored = json.loads(run("eval", "run", "new.csv", "--json", cwd=tmp_path).stdout)
    assert scored["auc"] == own["eval"]["auc"]


@pytest.mark.parametrize(
    "keys", [{}, {"data.negative_rate": 0.5}, {"train.finish_on_holdout": True}]
)
def test_converted_data_keeps_the_holdout(tmp_path, keys):
    config = model(save(tmp_path / "a.csv", log(shuffled=True)))
    direct = train(tmp_path, config, keys)
    run("convert", write_config(tmp_path, config), *set_flags(keys), "--out", "fast", cwd=tmp_path)
    converted = json.loads(run("train", "fast/config.yaml", "--json", cwd=tmp_path).stdout)
    assert converted["state_digest"] == direct["state_digest"]
    assert converted["eval"] == direct["eval"]
    assert "no column 'ts' to hold out by" in refusal(
        tmp_path, model("fast/train.shoal") | {"output": "b"}
    )


@pytest.mark.parametrize(("lanes", "ranks"), [(1, 1), (4, 3)])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, lanes, ranks):
    frame = log(3000)
    files = [save(tmp_path / "a.csv", frame[::-2]), save(tmp_path / "b.parquet", frame[::2])]
    config = model(files, {"column": "ts", "from": "2024-01-30"}, lanes=lanes, shuffle=400)
    whole = train(tmp_path, config, {"output": "whole"}, ranks=ranks)
    assert "ended apart" not in whole["stderr"]
    resume(tmp_path, config, {"train.max_steps": 13}, ranks=ranks)
    resumed = resume(tmp_path, config, ranks=ranks)
    assert (resumed["state_digest"], resumed["eval"]) == (whole["state_digest"], whole["eval"])


def test_rows_and_files_may_be_added_on_a_resume(tmp_path):
    frame = log()
    config = model([save(tmp_path / "a.csv", frame[100:1150])])
    resume(tmp_path, config)
    save(tmp_path / "a.csv", frame[:1150])
    config["data"]["train"].append(save(tmp_path / "b.csv", frame[1150:]))
    assert ACCEPT in resume(tmp_path, config, {"train.epochs": 2}, status=2)["error"]
    resumed = resume(tmp_path, config, {"train.epochs": 2}, ACCEPT)
    assert resumed["eval"]["samples"] == (frame.ts >= FROM).sum()


def test_a_warm_start_must_not_be_judged_on_times_that_its_source_has_seen(tmp_path):
    frame = log()
    train(tmp_path, model(save(tmp_path / "a.csv", frame[:1150])))
    save(tmp_path / "a.csv", frame)

    def start(holdout, status):
        config = model("a.csv", holdout) | {"output": "next", "checkpoint": {"init_from": "run"}}
        return train(tmp_path, config, status=status)

    error = start({"column": "ts", "from": "2024-01-31"}, 2)["error"]
    assert f"set data.holdout.from to {FROM} or later" in error
    for other in (0.1, {"column": "user", "share": 0.2}):
        assert "data.holdout would now evaluate on" in start(other, 2)["error"]
    start({"column": "ts", "from": "2024-01-31T18:00"}, 0)


def test_a_source_that_has_finished_has_seen_all_its_times(tmp_path):
    frame = log()
    train(
        tmp_path, model(save(tmp_path / "a.csv", frame[:1150])), {"train.finish_on_holdout": True}
    )
    config = model(save(tmp_path / "a.csv", frame))
    config |= {"output": "next", "checkpoint": {"init_from": "run"}}
    latest, new = map(str, frame.ts[1149:1151])
    error = train(tmp_path, config, {"data.holdout.from": latest}, status=2)["error"]
    assert f"set data.holdout.from later than {latest}" in error
    assert train(tmp_path, config, {"data.holdout.from": new})["eval"]["samples"] == 50


def test_a_file_that_is_wholly_held_out_does_not_count_as_trained_on(tmp_path):
    frame = log(4000)
    held = frame.ts >= FROM
    files = [save(tmp_path / "a.csv", frame[~held]), save(tmp_path / "b.csv", frame[held])]
    train(tmp_path, model(files))
    for name in files:
        warned = "was trained on" in run("eval", "run", name, cwd=tmp_path).stderr
        assert warned == (name == "a.csv")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("2024-02-30", "'2024-02-30' is not a time"),
        ("17", "'17' is a number, but data.holdout.from is the date"),
        ("01/02/2024", "'01/02/2024' is a date whose day or month may come first"),
    ],
)
@pytest.mark.parametrize(("ending", "place"), [("csv", "line 1192"), ("parquet", "row 1191")])
def test_a_time_that_cannot_be_read_is_one_bad_row(tmp_path, cell, cause, ending, place):
    frame = log()
    held = (frame.ts >= FROM).sum()
    frame["ts"] = frame.ts.astype(str).where(frame.n != 1190, cell)
    config = model(save(tmp_path / f"a.{ending}", frame), lanes=2)
    assert f"a.{ending}, {place}, column 'ts': {cause}" in refusal(tmp_path, config)
    result = train(tmp_path, config, {"data.bad_rows": "skip"})
    assert (result["skipped_rows"], result["eval"]["samples"]) == (1, held - 1)
    assert result["samples"] == len(frame) - held


def test_a_start_that_does_not_fit_the_data_is_explained(tmp_path):
    name = save(tmp_path / "a.csv", log(168))
    span = "column 'ts' runs from 2024-01-25 to 2024-01-31 23:00:00"
    for holdout, message in [
        ({"from": "2024-02-01"}, f"168 records for evaluation: `from` is 2024-02-01, and {span}"),
        ({"from": "2023-12"}, f"168 records for training: `from` is 2023-12, and {span}"),
        ({"from": "soon"}, "data.holdout.from: 'soon' is not a time"),
        ({"from": "01/02/2024"}, "set data.holdout.day_first"),
        ({"from": FROM, "share": 0.1}, "never read with a share"),
        ({"from": FROM, "column": "tz"}, "there is no column 'tz'"),
        ({"share": 1e-6, "column": "user"}, "too few values"),
        ({}, "expected a share, or a column and `from`"),
    ]:
        assert message in refusal(tmp_path, model(name, {"column": "ts"} | holdout))
    skipping = model(name, {"column": "ts", "from": 5}, bad_rows="skip")
    assert "line 2, column 'ts': '2024-01-25 00:00:00' is a date" in refusal(tmp_path, skipping)
    old = model(name, {"column": "ts", "from": "01/26/2024", "day_first": False})
    assert "data.holdout keeps 85.7% of the rows from training" in train(tmp_path, old)["stderr"]


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "jsonl", "parquet", "orc", "arrow"])
def test_the_last_rows_are_the_same_in_any_format_and_lanes(tmp_path, ending):
    frame = log(3001)
    files = [
        save(tmp_path / f"a.{ending}", frame[:2900]),
        save(tmp_path / "b.csv", frame[2900:]),
    ]
    for options in ({"lanes": 1}, {"lanes": 7, "ranks": 3 if ending == "csv" else 1}):
        assert_split(tmp_path, files, {"last": 0.25}, frame, frame.n >= 2251, **options)


def test_the_last_rows_are_resumed_converted_and_finished_on_as_the_latest_are(tmp_path):
    frame = log()
    name = save(tmp_path / "a.csv", frame)
    keys = {"train.finish_on_holdout": True, "train.evals_per_epoch": 2}
    latest = model(name, {"column": "ts", "from": str(frame.ts[900])}, lanes=3)
    wanted = train(tmp_path, latest, keys | {"output": "latest"})
    config = model(name, {"last": 0.25}, lanes=3)
    resume(tmp_path, config, keys | {"train.max_steps": 5})
    resumed = resume(tmp_path, config, keys)
    assert (resumed["state_digest"], resumed["eval"]) == (wanted["state_digest"], wanted["eval"])
    assert "holding out the last 300 of 1200 rows" in resumed["stderr"]

    run("convert", write_config(tmp_path, config), "--out", "fast", cwd=tmp_path)
    files = ["fast/train.shoal", "fast/eval.shoal"]
    scored = json.loads(run("eval", "run/best", files[1], "--json", cwd=tmp_path).stdout)
    assert scored["auc"] == pytest.approx(wanted["eval"]["auc"])
    again = train(tmp_path, model(files, {"last": 0.3}) | {"output": "again"})
    assert (again["samples"], again["eval"]["samples"]) == (840, 360)


def test_the_last_rows_never_move_onto_rows_that_were_trained_on(tmp_path):
    frame = log(2400)
    config = model([save(tmp_path / "a.csv", frame[:1200])], {"last": 0.2})
    resume(tmp_path, config)
    train(tmp_path, config, {"output": "final", "train.finish_on_holdout": True})
    few, many = save(tmp_path / "b.csv", frame[1200:1250]), save(tmp_path / "c.csv", frame[1250:])

    def starts(source, files, last=0.2, status=0):
        keys = {"output": f"{source}-{len(files)}", "checkpoint.init_from": source}
        result = train(tmp_path, model(files, {"last": last}), keys, status=status)
        assert status == 0 or "data.holdout would now evaluate on" in result["error"]

    starts("run", ["a.csv"], last=0.3, status=2)
    starts("run", [few, "a.csv"], status=2)
    starts("run", ["a.csv", few])
    starts("final", ["a.csv", few], status=2)
    starts("final", ["a.csv", few, many])
    save(tmp_path / "a.csv", frame[:1100])
    starts("run", ["a.csv"], status=2)
    error = resume(tmp_path, config, {"train.epochs": 2}, ACCEPT, status=2)["error"]
    assert "data.holdout takes the last rows" in error


def test_last_rows_that_cannot_be_are_explained(tmp_path):
    name = save(tmp_path / "a.csv", log(100))
    for holdout, message in [
        ({"last": 0.001}, "none of the 100 records for evaluation; raise `last`"),
        ({"last": 0.999}, "none of the 100 records for training; lower `last`"),
        ({"last": 0.1, "share": 0.1}, "`last` goes with no other key"),
        ({"last": 0.1, "column": "ts"}, "`last` goes with no other key"),
    ]:
        assert message in refusal(tmp_path, model(name, holdout))

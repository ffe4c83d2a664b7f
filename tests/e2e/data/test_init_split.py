"""Which rows `shoal init` holds out of planted logs, and which column it groups by."""

import numpy as np
import pandas as pd
import pytest
from drafts import init, train

START = pd.Timestamp("2024-01-25")


def planted(rows=1500, days=30):
    """Returns a log without times, and its rows' times, which rise."""
    draw = np.random.default_rng(0)
    item = draw.integers(0, 40, rows)
    frame = pd.DataFrame(
        {
            "y": (draw.random(rows) < np.where(item % 2, 0.7, 0.2)).astype(int),
            "user_id": draw.integers(0, 120, rows),
            "item_id": item,
        }
    )
    seconds = np.sort(draw.choice(days * 86400, rows, replace=False))
    return frame, pd.Series(START + pd.to_timedelta(seconds, unit="s"))


def drafted(folder, frame, *args, **options):
    frame.to_csv(folder / "log.csv", index=False)
    return init(folder, *args, **options)


def epoch(times):
    return (times - pd.Timestamp(0)) // pd.Timedelta(seconds=1)


SPELT = {
    "timestamp:float": lambda times: epoch(times).astype(float),
    "created_at": lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "hour": lambda times: times.dt.strftime("%y%m%d%H"),
    "day": lambda times: (times - START).dt.days,
    "date": lambda times: times.dt.strftime("%m/%d/%Y"),
    "when": lambda times: times,
}


@pytest.mark.parametrize("name", SPELT)
def test_the_latest_rows_are_held_out_of_a_shuffled_log(tmp_path, name):
    frame, times = planted()
    frame[name] = cells = SPELT[name](times).astype(str)
    frame["signup_date"] = (START - pd.to_timedelta(frame.user_id * 3, unit="D")).dt.date
    frame["stocked"] = START - pd.to_timedelta(frame.user_id * 977 + 5, unit="m")
    frame["watch_time"] = frame.index % 311
    result = drafted(tmp_path, frame.sample(frac=1, random_state=0))
    split = result["split"]
    assert (split["kind"], split["column"], result["group"]) == ("time", name, "user_id")
    assert name in result["left_out"] and result["warnings"] == []
    held_out = len(frame) - cells.tolist().index(split["from"])
    assert held_out == round(split["share"] * len(frame)) == pytest.approx(300, abs=30)
    assert split["reason"] in result["yaml"] and split["reason"] in result["stderr"]
    evaluated = train(tmp_path, "--set=train.epochs=1")["eval"]
    assert evaluated["samples"] == held_out and evaluated["gauc"] is not None


def test_attributes_cycles_and_durations_are_not_the_time(tmp_path):
    frame, times = planted()
    frame = frame.assign(
        release_date=(START - pd.to_timedelta(frame.index % 7, unit="D")).date,
        date=START - pd.to_timedelta(frame.item_id, unit="D"),
        day=times.dt.day,
        hour=times.dt.hour,
        time=frame.index * 37 % 900,
        purchase_time=times.where(frame.user_id < 9),
    )
    result = drafted(tmp_path, frame)
    assert result["split"]["kind"] == "random" and result["parsed"]["data"]["holdout"] == 0.2
    assert "'user_id', which recur" in result["split"]["reason"]
    assert "optimistic" not in result["split"]["reason"]


def test_the_time_that_orders_the_rows_wins_and_flags_overrule(tmp_path):
    frame, times = planted()
    frame = frame.assign(updated_ts=epoch(times).sample(frac=1, random_state=0).array, seen=times)
    assert drafted(tmp_path, frame)["split"]["column"] == "seen"
    result = init(tmp_path, "--time", "updated_ts", "--group", "item_id", "--numeric", "updated_ts")
    assert (result["split"]["column"], result["group"]) == ("updated_ts", "item_id")
    assert "updated_ts" in result["numeric"]
    result = init(tmp_path, "--time", "none", "--group", "none")
    assert (result["split"]["kind"], result["group"]) == ("random", None)
    error = drafted(tmp_path, frame.assign(city="Oslo"), "--time", "city", status=2)["error"]
    assert "--time: column 'city' holds no times: 'Oslo' is not a time" in error


@pytest.mark.parametrize(("days", "start"), [(7, "2024-01-31"), (2, "2024-01-26")])
def test_partition_folders_are_cut_between_days(tmp_path, days, start):
    frame, times = planted(days=days)
    frame.assign(date=times.dt.date).to_parquet(tmp_path / "log", partition_cols=["date"])
    split = init(tmp_path, data="log")["split"]
    assert (split["from"], split["share"]) == (start, pytest.approx((times >= start).mean()))


def test_without_a_fit_cut_it_falls_back_and_says_why(tmp_path):
    frame, times = planted(days=2)
    late = times >= "2024-01-26"
    split = drafted(tmp_path, frame.assign(date=times.dt.date, y=frame.y * ~late))["split"]
    assert split["kind"] == "random"
    assert "'date' is the time, but no cut leaves enough rows" in split["reason"]


def test_a_word_for_a_missing_time_does_not_stop_training(tmp_path):
    frame, times = planted()
    result = drafted(tmp_path, frame.assign(ts=times.astype(str).where(frame.index != 9, "?")))
    assert result["split"]["kind"] == "time" and "'?'" in result["warnings"][0]
    assert train(tmp_path, "--set=train.epochs=1")["skipped_rows"] == 0


@pytest.mark.parametrize("layout", ["log.csv.gz", "log.parquet", "by_time", "by_user"])
def test_the_cut_follows_all_rows_and_not_the_scanned_ones(tmp_path, layout):
    frame, times = planted(240_000 if layout == "by_time" else 30_000)
    frame["ts"] = epoch(times)
    if layout == "log.parquet":
        frame.to_parquet(tmp_path / layout, row_group_size=7000)
    elif layout == "log.csv.gz":
        frame.to_csv(tmp_path / layout, index=False)
    else:
        (tmp_path / layout).mkdir()
        for part, rows in frame.groupby(frame.index // 2000 if layout == "by_time" else "user_id"):
            rows.to_csv(tmp_path / layout / f"{part}.csv", index=False)
    result = init(tmp_path, "--scan-rows=2000", data=layout)
    assert result["sampled"]
    assert (frame.ts >= int(result["split"]["from"])).mean() == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize("shuffled", [False, True])
def test_without_a_time_requests_stay_whole(tmp_path, shuffled):
    frame, _ = planted()
    frame["request_id"] = frame.index // 5 * 7919 % 10007
    frame["query"] = [f"q{item // 2}" for item in frame.item_id]
    result = drafted(tmp_path, frame.sample(frac=1, random_state=0) if shuffled else frame)
    assert result["parsed"]["data"]["holdout"] == {"column": "request_id", "share": 0.2}
    assert (result["split"]["kind"], result["group"]) == ("group", "request_id")
    assert list(result["left_out"]) == ["request_id"]
    assert train(tmp_path, "--set=train.epochs=1")["eval"]["samples"] % 5 == 0


def drifting(rows=3000):
    """A log in order of time, whose items are asked for most when they are new."""
    draw = np.random.default_rng(1)
    frame, _ = planted(rows)
    item = frame.index // 15 + 300 - draw.exponential(25, rows).astype(int)
    return frame.assign(item_id=item * 7919 % 1009, price=draw.random(rows))


def test_the_last_rows_are_held_out_of_a_log_in_order(tmp_path):
    frame = drifting()
    result = drafted(tmp_path, frame.assign(row=frame.index))
    assert result["split"]["kind"] == "last" and "order of time" in result["split"]["reason"]
    assert result["parsed"]["data"]["holdout"] == {"last": 0.2}
    assert train(tmp_path, "--set=train.epochs=1")["eval"]["samples"] == 600
    assert init(tmp_path, "--time", "none")["split"]["kind"] == "random"


NOT_IN_ORDER = {
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "backwards": lambda log: log[::-1],
    "by label": lambda log: log.sort_values("y", kind="stable"),
    "by item": lambda log: log.sort_values("item_id"),
    "by user": lambda log: log.assign(user_id=log.index // 9 * 31 % 997),
    "by category": lambda log: log.assign(kind=[f"k{row // 400}" for row in log.index]),
    "by price": lambda log: log.assign(price=np.sort(log.price)),
    "in clumps": lambda log: log.assign(
        item_id=np.random.default_rng(0).integers(0, 99, 300).repeat(10)
    ),
    "ending in one class": lambda log: log.assign(y=log.y.where(log.index < 2350, 0)),
}


@pytest.mark.parametrize("order", NOT_IN_ORDER)
def test_other_orders_get_a_random_holdout(tmp_path, order):
    split = drafted(tmp_path, NOT_IN_ORDER[order](drifting()))["split"]
    assert split["kind"] == "random"
    in_doubt = order in ("backwards", "in clumps", "ending in one class")
    assert ("may be optimistic" in split["reason"]) == in_doubt


def test_the_order_must_span_the_files(tmp_path):
    frame = drifting()
    for name, parts, kind in [
        ("days", [frame[:1100], frame[1100:2000], frame[2000:]], "last"),
        ("swapped", [frame[2500:], frame[:2500]], "random"),
        ("shards", [frame[::2], frame[1::2]], "random"),
    ]:
        (tmp_path / name).mkdir()
        for number, part in enumerate(parts):
            part.to_csv(tmp_path / name / f"{number}.csv", index=False)
        assert init(tmp_path, data=name)["split"]["kind"] == kind, name


def test_evaluation_files_replace_the_holdout_and_are_checked(tmp_path):
    frame, times = planted()
    frame["ts"] = times
    frame[1200:].drop(columns="ts").to_parquet(tmp_path / "test.parquet")
    result = drafted(tmp_path, frame[:1200], "--eval", "test.parquet")
    data = result["parsed"]["data"]
    assert (result["split"]["kind"], data["eval"]) == ("eval", "test.parquet")
    assert "holdout" not in data
    assert train(tmp_path, "--set=train.epochs=1")["eval"]["samples"] == 300

    frame[1200:].drop(columns="item_id").to_csv(tmp_path / "narrow.csv")
    frame[:900].to_csv(tmp_path / "head.csv")
    for name, cause in [
        ("narrow.csv", "no column 'item_id'"),
        ("head.csv", "have rows in common"),
        ("log.csv", "the same files"),
    ]:
        assert cause in init(tmp_path, "--eval", name, status=2)["error"]


def test_movielens_is_split_by_time_and_grouped_by_user(tmp_path, real_data):
    path = real_data / "movielens_small" / "train.csv.gz"
    result = init(tmp_path, data=path, label="label")
    split = result["split"]
    assert (split["kind"], split["column"], result["group"]) == ("time", "timestamp", "user_id")
    held_out = (pd.read_csv(path).timestamp >= int(split["from"])).mean()
    assert held_out == pytest.approx(0.1, abs=0.001)


def test_no_time_is_a_feature_whatever_the_split(tmp_path):
    frame, times = planted()
    uncut = frame.assign(hour=np.where(frame.index < 400, 14102100, 14102101))
    result = drafted(tmp_path, uncut)
    assert result["split"]["kind"] == "random" and "hour" in result["left_out"]
    both = frame.assign(time_ms=1000 * epoch(times), date=times.dt.strftime("%Y%m%d"))
    result = drafted(tmp_path, both.sort_values("user_id"))
    assert set(result["left_out"]) == {"time_ms", "date"}


def test_an_hour_of_the_day_stays_a_feature_in_a_file_that_is_sorted_by_it(tmp_path):
    frame, times = planted()
    result = drafted(tmp_path, frame.assign(hour=times.dt.hour).sort_values("hour"))
    assert result["split"]["kind"] == "random" and "hour" in result["tables"]

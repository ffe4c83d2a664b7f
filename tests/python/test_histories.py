"""shoal.histories, against a plain loop."""

import datetime
import decimal
import gzip
import random
import signal
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import shoal
from programs import ROOT

duckdb = pytest.importorskip("duckdb")
pl = pytest.importorskip("polars")

from shoal import _event_order, _histories  # noqa: E402

LOG = {"user": ["a", "b", "a", "a", "a"], "item": [1, 2, 3, 4, 5], "ts": [30, 10, 9, 20, 20]}
EXPECTED = [[3, 4, 5], [], [], [3], [3]]


def by_loop(users, items, times, length):
    events = [
        (time, place, user, item)
        for place, (user, item, time) in enumerate(zip(users, items, times, strict=True))
        if None not in (user, item, time)
    ]
    events.sort()
    return [
        [what for then, _, who, what in events if who == user and time is not None and then < time][
            -length:
        ]
        for user, time in zip(users, times, strict=True)
    ]


def history_of(events, **options):
    return shoal.histories(events, **options)["history"].to_pylist()


def run_script(script, *args):
    command = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize("seed", range(12))
def test_matches_a_loop(seed, monkeypatch, tmp_path):
    draw = random.Random(seed)
    monkeypatch.setattr(_event_order, "_BATCH_ROWS", draw.choice([7, 50, 1000]))
    monkeypatch.setattr(_histories, "_BATCH_ROWS", draw.choice([30, 1000]))
    monkeypatch.setattr(_histories, "_MOST_ITEMS_AT_ONCE", draw.choice([3, 1000]))
    rows = draw.randrange(1, 200)

    def column(spell):
        distinct, gaps = draw.choice([1, 4, 60]), draw.choice([0, 0.2])
        return [
            None if draw.random() < gaps else spell(draw.randrange(distinct)) for _ in range(rows)
        ]

    users, items = column(draw.choice([int, "ü{}".format])), column(draw.choice([int, str]))
    times, length = column(lambda n: n - 2), draw.choice([1, 3, 100])
    table = pa.table({"user": users, "item": items, "ts": times, "place": range(rows)})
    events = pa.Table.from_batches(table.to_batches(draw.choice([11, 1000])))
    result = shoal.histories(events, length=length)
    assert result["history"].to_pylist() == by_loop(users, items, times, length)
    assert result.drop_columns("history") == table
    shoal.histories(events.to_reader(), length=length, out=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == result.to_pylist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame(LOG, index=[5, 4, 3, 2, 2]).astype({"user": "category"}),
        lambda: pl.DataFrame(LOG).cast({"user": pl.Categorical}),
        lambda: pl.LazyFrame(LOG),
        lambda: ds.dataset(pa.table(LOG)),
        lambda: duckdb.from_arrow(pa.table(LOG)),
    ],
)
def test_takes_each_kind_of_frame(make, tmp_path, capfd):
    result = shoal.histories(make())
    assert result.to_pydict() == {**LOG, "history": EXPECTED}
    assert shoal.histories(make(), out=tmp_path / "out.parquet") is None
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == result.to_pydict()
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1, 2], pa.int8()),
        pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
        pa.array([1.0, 2.5], pa.float32()),
        pa.array([True, False]),
        pa.array(["007", "7"], pa.string_view()),
        pa.array(["a", "A"]).dictionary_encode(),
        pa.array([b"\xff", b"\0"], pa.binary(1)),
        pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes], pa.uuid()),
        pa.array([decimal.Decimal(1), decimal.Decimal(10**30)], pa.decimal128(38, 2)),
        pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]),
    ],
    ids=lambda ids: str(ids.type),
)
def test_keeps_the_types_of_ids(ids):
    twice = pa.chunked_array([ids, ids])
    zoned = pa.array([1, 1, 2, 2], pa.timestamp("ns", "Asia/Tokyo"))
    events = pa.table({"user": twice, "item": twice, "ts": zoned})
    result = shoal.histories(events)
    assert result["history"].to_pylist() == [[], [], *([one] for one in ids.to_pylist())]
    assert result.drop_columns("history") == events


@pytest.mark.parametrize(
    "times",
    [
        ["10", "9", " 1e2", "NA"],
        ["9007199254740993", "9007199254740992", "9007199254740993.5", ""],
        ["2024-01-01T12:00:00Z", "2024-01-01 13:00:00+02:00", "2024/01/02", "NaT"],
        [
            "2024-01-01 00:00:00.000000002",
            "2024-01-01 00:00:00.000000001",
            "2024-01-01 01:00 UTC",
            None,
        ],
        ["2024/1/9 9:05", "2024-01-09 10:00:00 +0100", "2024-1-10", "null"],
        [0.5, -1.0, float("inf"), float("nan")],
    ],
)
def test_orders_times_by_their_value(times):
    events = pa.table({"user": [1] * 4, "item": [1, 2, 3, 4], "ts": times})
    assert history_of(events) == [[2], [], [2, 1], []]


def test_nan_and_empty_text_are_missing():
    events = {"user": ["", "", "a", "a", "a"], "item": [1, 2, np.nan, 4, 5], "ts": range(5)}
    assert history_of(pa.table(events)) == [[], [], [], [], [4]]


def test_users_are_spelt_as_for_the_engine():
    events = {"user": [42, " 42", 42.0, "042", " ", " "], "item": range(6), "ts": range(6)}
    assert history_of(events) == [[], [0], [0, 1], [], [], []]


def test_a_log_without_rows_gives_a_table_without_rows(tmp_path):
    assert shoal.histories(pa.table(LOG)[:0]).schema == shoal.histories(LOG).schema
    shoal.histories(pd.DataFrame(columns=list(LOG)), out=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"time": "when"}, "no column 'when' among 'user', 'item', 'ts'; name it with time="),
        ({}, {"length": 0}, "length must be 1 or more"),
        ({"history": [0] * 5}, {}, "already have a column 'history'"),
        ({"item": [[1]] * 5}, {}, "column 'item' must hold one number or text"),
        ({"model": [object()] * 5}, {}, "column 'model' holds objects"),
        ({"ts": ["01/02/2024"] * 5}, {}, "row 1, column 'ts': '01/02/2024' is no time"),
        ({"ts": ["1", "2", "3", "2024-01-01", "5"]}, {}, "row 4, column 'ts'"),
        ({"ts": ["1", "2", "1e30", "4", "5"]}, {}, "row 3, column 'ts'"),
    ],
)
def test_refuses_bad_input_and_keeps_the_former_output(change, options, message, tmp_path):
    out = tmp_path / "out.parquet"
    out.write_text("former")
    with pytest.raises(ValueError, match=message):
        shoal.histories({**LOG, **change}, out=out, **options)
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "former"


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_csv_keeps_ids_as_they_are_written(delimiter, tmp_path):
    path = tmp_path / "it's [a] log; --.csv.gz"
    text = '\ufeff"the ""user""",item,ts,price,zip\r\n'
    text += "007,1.10,10,1.5,01\r\n7,1.1,9,,2\r\n007,NA,9,2,3\r\n"
    path.write_bytes(gzip.compress(text.replace(",", delimiter).encode()))
    assert shoal.histories(path, user='the "user"').to_pydict() == {
        'the "user"': ["007", "7", "007"],
        "item": ["1.10", "1.1", "NA"],
        "ts": [10, 9, 9],
        "price": [1.5, None, 2.0],
        "zip": ["01", "2", "3"],
        "history": [["NA"], [], []],
    }


@pytest.fixture
def days(tmp_path):
    folder = tmp_path / "log"
    for day in (10, 9):
        (folder / f"day={day}").mkdir(parents=True)
        table = pa.table({"user": [1], "item": pa.array([day], pa.int8() if day == 9 else None)})
        pq.write_table(table, folder / f"day={day}" / "part.parquet")
    (folder / "_SUCCESS").write_text("done")
    (folder / "README.md").write_text("A log.")
    return folder


@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet", "**"])
def test_reads_folders_and_globs_in_order(days, pattern):
    result = shoal.histories(days / pattern, time="day")
    assert result.to_pydict() == {
        "user": [1, 1],
        "item": [9, 10],
        "day": [9, 10],
        "history": [[], [9]],
    }


def test_never_writes_over_its_input(days, tmp_path):
    part = days / "day=9" / "part.parquet"
    before = part.read_bytes()
    (tmp_path / "link.parquet").symlink_to(part)
    for events, out in [
        (part, tmp_path / "link.parquet"),
        (days, days / "new.parquet"),
        (days / "*" / "*.parquet", part),
        (ds.dataset(part), part),
    ]:
        with pytest.raises(ValueError, match="is the input"):
            shoal.histories(events, time="item", out=out)
    assert part.read_bytes() == before


def test_names_a_file_that_it_cannot_read(tmp_path):
    (tmp_path / "cut.csv").write_text("user,item,ts\n1,2,3\n1,2\n")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1\x15\x04")
    (tmp_path / "latin.csv").write_text("user,item,ts\nZürich,2,3\n", "cp1252")
    (tmp_path / "wide.csv").write_text("user,item,ts\n1,2,3\n", "utf-16")
    for name in ("cut.csv", "cut.parquet", "latin.csv", "wide.csv", "absent.csv"):
        with pytest.raises(ValueError, match=name):
            shoal.histories(tmp_path / name)


def test_spills_a_heavy_user_with_many_ties(tmp_path, monkeypatch):
    rows, tie, memory = 1_500_000, 100_000, 48 << 20
    monkeypatch.setattr(_event_order, "MEMORY_BYTES", memory)
    spilled = []
    sort = _event_order._sort

    def sort_and_look(database, *arguments):
        sort(database, *arguments)
        spilled.extend(tmp_path.glob(".*/duckdb_temp*"))

    monkeypatch.setattr(_event_order, "_sort", sort_and_look)
    place = np.arange(rows)
    events = {"user": np.zeros(rows, int), "item": place, "ts": -(place // tie)}
    shoal.histories(events, length=2, out=tmp_path / "out.parquet")
    history = pq.read_table(tmp_path / "out.parquet")["history"].combine_chunks()
    ends = (place[:-tie] // tie + 2) * tie
    assert np.array_equal(history.flatten(), np.stack([ends - 2, ends - 1], 1).ravel())
    assert np.array_equal(history.value_lengths(), np.where(place < rows - tie, 2, 0))
    assert spilled and len(list(tmp_path.iterdir())) == 1


def test_ctrl_c_ends_a_sort_and_leaves_nothing(tmp_path):
    script = f"""
import os, signal, sys, threading, shoal
from shoal import _event_order

def sort_forever(database, *_):
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    _event_order._execute(database, "SELECT max(hash(range)) FROM range(1000000000000)")

signal.signal(signal.SIGINT, signal.default_int_handler)
_event_order._sort = sort_forever
shoal.histories({LOG}, out=sys.argv[1])
"""
    done = run_script(script, tmp_path / "out.parquet")
    assert done.returncode == -signal.SIGINT, done.stderr
    assert list(tmp_path.iterdir()) == []

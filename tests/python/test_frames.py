"""Tables in memory as data: each must give what the same rows give in a file."""

import datetime
import decimal
import gc
import json
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import programs
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import shoal
from shoal import _frames

duckdb = pytest.importorskip("duckdb")
pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("ignore::shoal.ShoalWarning")
READERS = {"pandas": pd.read_csv, "polars": pl.read_csv, "pyarrow": pyarrow.csv.read_csv}
QUICK = {"device": "cpu", "train.max_steps": 20}


def draw_log(rows, seed=0):
    draw = np.random.default_rng(seed)
    user, item = draw.integers(0, 50, rows), draw.integers(0, 30, rows)
    return pa.table(
        {
            "label": (draw.random(rows) < 0.2 + 0.5 * (item % 2)).astype(int),
            "ts": 1_700_000_000 + 60 * np.arange(rows),
            "price": pa.array(draw.integers(1, 400, rows) / 4, mask=draw.random(rows) < 0.1),
            "user": pa.array(user, mask=draw.random(rows) < 0.1),
            "item": [f"i{one}" for one in item],
            "tags": ["|".join(f"t{tag}" for tag in range(one % 4)) for one in user],
        }
    )


def rechunk(table, seed):
    """Gives each column pieces of its own, which start within longer arrays."""
    draw = np.random.default_rng(seed)
    columns = []
    for column in table.columns:
        longer = pa.concat_arrays([*column[:3].chunks, *column.chunks])[3:]
        cuts = sorted([0, len(column), *draw.integers(0, len(column), 9)] * 2)
        pieces = [longer[begin:end] for begin, end in zip(cuts, cuts[1:], strict=False)]
        columns.append(pa.chunked_array(pieces))
    return pa.table(columns, table.column_names)


def config_of(**data):
    return {
        "device": "cpu",
        "data": {"label": "label", "numeric": ["price"], **data},
        "table_defaults": {"rows": 1000, "dim": 4, "init_range": 0.5},
        "tables": {"user": {}, "item": {}, "tags": {}},
        "model": {"bottom": [4], "interaction": "dot", "top": [8]},
        "optimizer": dict.fromkeys(["sparse", "dense"], {"name": "adagrad", "lr": 0.02}),
        "train": {"batch": 128},
    }


def check_fit_against_program(path):
    def without_path(config):
        return re.sub(r"\n  train: .*", "", config, count=1)

    programs.run("init", path, "--label", "label", "--out", "init.yaml")
    done = programs.run("train", "init.yaml", "--json", *programs.set_flags(QUICK))
    for name, read in READERS.items():
        fitted = shoal.fit(read(path), "label", overrides=QUICK, output=name)
        assert without_path(fitted.init["yaml"]) == without_path(Path("init.yaml").read_text())
        assert fitted.result["state_digest"] == json.loads(done.stdout)["state_digest"], name


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def log():
    return draw_log(5000)


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    return shoal.train(config_of(), log, output=tmp_path_factory.mktemp("model") / "run")


def test_fit_gives_the_programs_digest(log):
    pyarrow.csv.write_csv(log, "log.csv")
    check_fit_against_program("log.csv")


def test_fit_gives_the_programs_digest_on_real_data(real_data):
    check_fit_against_program(real_data / "movietweetings" / "train.csv.gz")


def test_fit_evaluates_a_frame_on_a_file(log):
    pyarrow.csv.write_csv(log[4000:], "eval.csv")
    on_file = shoal.fit(log[:4000], "label", eval="eval.csv", overrides=QUICK, output="a")
    on_frame = shoal.fit(log[:4000], "label", eval=log[4000:], overrides=QUICK, output="b")
    assert on_file.result["eval"] == on_frame.result["eval"]


@pytest.mark.parametrize(
    ("seed", "data"),
    list(
        enumerate(
            [
                {"holdout": 0.2},
                {"holdout": {"last": 0.3}, "shuffle": 700},
                {"holdout": {"column": "ts", "from": 1_700_200_000}, "shuffle": 0},
                {"holdout": {"column": "user", "share": 0.3}, "group": "user", "format": "csv"},
            ]
        )
    ),
)
def test_any_chunks_give_the_files_run(log, seed, data):
    pyarrow.csv.write_csv(log, "log.csv")
    on_file = shoal.train(config_of(**data), "log.csv", output="file").result
    on_frame = shoal.train(config_of(**data), rechunk(log, seed), output="frame").result
    assert (on_frame["state_digest"], on_frame["eval"]) == (
        on_file["state_digest"],
        on_file["eval"],
    )


def test_lanes_are_those_of_the_parquet_file(log):
    large = pa.concat_tables([log.select(["label", "price", "user"])] * 250)
    pq.write_table(large, "log.parquet")
    config = config_of(lanes=2, shuffle=1000, numeric_scaling="none") | {"tables": {"user": {}}}
    digests = [
        shoal.train(config, data, overrides=QUICK | more, output=str(run)).result["state_digest"]
        for run, (data, more) in enumerate(
            [("log.parquet", {}), (large, {}), (large, {"data.lanes": 1})]
        )
    ]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "make",
    [
        lambda table: table.to_pandas().set_axis(range(len(table), 0, -1)).rename_axis("user"),
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pandas().astype(object),
        lambda table: table.to_pandas().astype("category"),
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: pl.from_arrow(table).cast({"item": pl.Categorical, "user": pl.Int128}),
        lambda table: pl.from_arrow(table).cast({"item": pl.Enum(table["item"].unique())}),
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(1),
        lambda table: rechunk(table, 0),
        ds.dataset,
        duckdb.from_arrow,
        pa.Table.to_pydict,
        lambda table: {name: table[name].to_numpy() for name in table.column_names},
    ],
)
def test_each_kind_of_frame_predicts_the_same(model, log, make):
    rows = log[100:400].combine_chunks()
    assert np.array_equal(model.predict(make(rows)), model.predict(rows))


NOON = datetime.datetime(2024, 3, 1, 12)
BAGS = [["a", "b"], [], None]


@pytest.mark.parametrize(
    ("column", "values", "cells"),
    [
        ("user", pd.Series([7, None, 100_000]), ["7", "", "100000"]),
        ("user", pd.Series([7, pd.NA, 2**63], dtype="UInt64"), ["7", "", str(2**63)]),
        ("user", pd.Series([7, "007", 8.0], dtype=object), ["7", "007", "8"]),
        ("user", pd.Series([2**70, np.nan, -1], dtype=object), [str(2**70), "", "-1"]),
        ("user", pd.Series([7, "x", None]).astype("category"), ["7", "x", ""]),
        ("user", pd.cut(pd.Series([1, 5, 99]), [0, 2, 9]), ["(0, 2]", "(2, 9]", ""]),
        (
            "user",
            pd.Series(["2024-03", None, "2024-04"], dtype="period[M]"),
            ["2024-03", "", "2024-04"],
        ),
        ("user", pd.Series([0, 3, 0], dtype="Sparse[int]"), ["0", "3", "0"]),
        ("user", [NOON.date(), NOON, pd.NaT], ["2024-03-01", "2024-03-01 12:00:00", ""]),
        ("user", pd.Series([NOON] * 3).dt.tz_localize("Etc/GMT-1"), ["2024-03-01 11:00:00"] * 3),
        ("user", [decimal.Decimal("7.00"), decimal.Decimal("1.50"), None], ["7", "1.50", ""]),
        ("user", [True, False, None], ["True", "False", ""]),
        ("user", pl.Series([None] * 3), [""] * 3),
        ("user", pl.Series([7, "x", None], dtype=pl.Object), ["7", "x", ""]),
        ("user", np.array([1, 2, 3], ">i4"), ["1", "2", "3"]),
        ("user", pd.array([2**60 + 1, None, 1]), [str(2**60 + 1), "", "1"]),
        ("price", np.array([0.5, np.nan, 3], np.float16), ["0.5", "", "3"]),
        ("price", pl.Series([0.5, float("nan"), None]), ["0.5", "", ""]),
        ("price", pd.Series([0.5, "2", None], dtype=object), ["0.5", "2", ""]),
        ("tags", pl.Series(BAGS), ["a|b", "", ""]),
        ("tags", pa.array(BAGS, pa.large_list(pa.large_string())), ["a|b", "", ""]),
        ("tags", pa.array([["x"], ["a", "b"], ["c"], []])[1:], ["a|b", "c", ""]),
        ("tags", pd.Series([np.array([1, 2]), np.array([3]), np.nan]), ["1|2", "3", ""]),
        ("tags", pd.Series([np.array([1.0, np.nan]), np.array([]), (3,)]), ["1", "", "3"]),
        ("tags", pd.Series([["a", 1], {"c", "b"}, [None]]), ["a|1", "b|c", ""]),
        ("tags", pd.Series([["a", "é"], "bc", "d|e"]), ["a|é", "bc", "d|e"]),
        ("tags", np.arange(6).reshape(3, 2), ["0|1", "2|3", "4|5"]),
    ],
)
def test_odd_types_give_what_their_text_gives(model, log, column, values, cells):
    rows = log[:3].to_pydict()
    pyarrow.csv.write_csv(pa.table({**rows, column: cells}), "rows.csv")
    assert np.array_equal(model.predict({**rows, column: values}), model.predict("rows.csv"))


def test_candidates_may_be_a_frame(log):
    tower = {"op": "linear", "width": 4}
    config = config_of() | {
        "data": {},
        "tables": {"user": {}, "item": {}},
        "model": {"blocks": {"q": {**tower, "in": "user"}, "c": {**tower, "in": "item"}}},
        "tasks": {"match": {"loss": "retrieval", "query": "q", "candidate": "c"}},
    }
    towers = shoal.train(config, log, overrides=QUICK)
    stock = pa.table({"item": log["item"].unique()})
    pq.write_table(stock, "stock.parquet")
    assert towers.recommend(log[:9], stock) == towers.recommend(log[:9], "stock.parquet")
    assert np.array_equal(towers.embed(stock, "c"), towers.embed("stock.parquet", "c"))


def test_bool_labels_are_labels(model, log):
    frame = log[:500].to_pandas()
    assert model.evaluate(frame.astype({"label": bool}))["auc"] == model.evaluate(frame)["auc"]


def test_unused_columns_may_hold_anything(model, log):
    frame = log[:3].to_pandas()
    odd = {
        0: [object()] * 3,
        ("a", 1): [1j] * 3,
        "deep": [[[1]]] * 3,
        "odd": [{1: 2}, {"a": []}, 3],
    }
    wide = pd.concat([frame, pd.DataFrame(odd), frame[["ts"]]], axis=1)
    assert _frames.to_table(wide).column_names[6:] == ["0", "a.1", "deep", "odd", "ts"]
    assert np.array_equal(model.predict(wide), model.predict(frame))


def test_the_texts_of_polars_can_be_shuffled(model, log):
    frame = pl.from_arrow(log[:300]).with_columns(pl.col("tags").str.split("|"))
    assert model.importance(frame) == model.importance(log[:300])


def test_frames_are_not_copied_and_are_let_go():
    numbers = np.arange(1000)
    for frame in ({"x": numbers}, pd.DataFrame({"x": numbers}, copy=False)):
        assert np.shares_memory(_frames.to_table(frame)["x"].chunk(0).to_numpy(), numbers)
    gc.collect()
    before = pa.total_allocated_bytes()
    with _frames.addresses(pa.table({"x": range(1000)}), "data"):
        assert pa.total_allocated_bytes() >= before + 8000
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(price=["1", "2", "x"]), "^frame 'data', row 3, column 'price': "),
        (lambda f: f.assign(user=[1, 2, 2.0**60]), "row 3, column 'user': .* stored as a float"),
        (lambda f: f.assign(user=[object()] * 3), "^frame 'data': column 'user' holds"),
        (lambda f: f.set_index("user"), "^frame 'data': there is no column 'user'"),
        (lambda f: pd.concat([f, f[["user"]]], axis=1), "are both named 'user'"),
        (lambda f: f[:0], "^frame 'data' has no rows"),
        (lambda f: {**f, "user": [1]}, "column 'user' has 1 values, and column 'label' has 3"),
        (lambda f: [], "empty list of paths"),
    ],
)
def test_bad_frames_are_refused_by_name(model, log, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(change(log[:3].to_pandas()))


@pytest.mark.parametrize(
    "data",
    [None, np.zeros((2, 2)), [{"user": 1}], pd.Series(["a", 1]), pl.Series([1]), {"user": "a"}],
)
def test_other_objects_are_refused(data):
    with pytest.raises(ValueError, match="must be a table|column 'user' must have"):
        _frames.to_table(data)


def test_a_warning_names_the_frame_and_a_late_row(log):
    frame = log.to_pandas().astype({"price": object})
    frame.loc[4500, "price"] = "x"
    with pytest.warns(shoal.ShoalWarning, match="frame 'train', row 4501"):
        shoal.train(config_of(bad_rows="skip"), frame)


def test_resume_goes_by_content(log):
    config = config_of(holdout=0.1)
    whole = shoal.train(config, log, output="whole").result["state_digest"]
    shoal.train(config, log, overrides=QUICK, output="run")
    changed = log.to_pandas()
    changed.loc[2500, "item"] = "other"
    with pytest.raises(ValueError, match="data.train differs: frame 'train' has changed"):
        shoal.train(config, changed, output="run", resume=True)
    resumed = shoal.train(config, pl.from_arrow(rechunk(log, 1)), output="run", resume=True)
    assert resumed.result["state_digest"] == whole


def test_rows_that_were_trained_on_are_known_again(model, log):
    with pytest.raises(ValueError, match="overlap: frame 'train' and frame 'eval' have rows in"):
        shoal.train(config_of(), log, log[2000:])
    pyarrow.csv.write_csv(log, "log.csv")
    for same in (log.to_pandas(), "log.csv"):
        with pytest.warns(shoal.ShoalWarning, match="trained on"):
            model.evaluate(same)


def test_a_run_on_a_frame_opens_in_another_process(model, log, tmp_path):
    run = model.path.parent.parent
    pq.write_table(log, "log.parquet")
    programs.run("export", run, "--out", "export")
    programs.run("predict", "export", "log.parquet", "--out", "out.parquet")
    np.testing.assert_allclose(pq.read_table("out.parquet")[0], model.predict(log), atol=1e-6)
    programs.run("eval", run, "log.parquet")
    config = config_of(train="log.parquet") | {"checkpoint": {"init_from": str(run)}}
    programs.train(tmp_path, config, QUICK)
    done = programs.run("train", run / "config.yaml", "--set=output=again", status=2)
    assert "frame 'train' was a table in memory" in done.stderr


def test_a_stored_address_reaches_no_other_frame(model, log):
    with _frames.addresses(log, "train"), pytest.raises(ValueError, match="was a table in memory"):
        shoal.train(model.path.parent.parent / "config.yaml", output="again")


def test_a_call_keeps_a_frame_that_is_freed_meanwhile(log, tmp_path):
    config, results = config_of(holdout=0.1), []
    epochs = {"train.epochs": 5}
    with _frames.addresses(log, "train") as paths:
        thread = threading.Thread(
            target=lambda: results.append(
                shoal.train(config, paths, overrides=epochs, output="run")
            )
        )
        thread.start()
        while thread.is_alive() and not (tmp_path / "run").exists():
            thread.join(0.001)
    thread.join()
    expected = shoal.train(config, log, overrides=epochs, output="kept").result["state_digest"]
    assert results[0].result["state_digest"] == expected

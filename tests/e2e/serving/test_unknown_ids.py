"""The warning that most of a scored column's ids have no row."""

import datetime
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clicks import write_records
from exports import export
from programs import run, train

SGD = {"name": "sgd", "lr": 0.01}


def config_of(device, *tables):
    return {
        "device": device,
        "output": "run",
        "data": {"train": "train.csv", "shuffle": 0},
        "table_defaults": {"dim": 2, "ids": "key", "rows": 8192},
        "tables": {name: {} for name in tables},
        "model": {"interaction": "concat", "top": [2]},
        "tasks": {"click": {"label": "y", "wide": True}},
        "optimizer": {"sparse": SGD, "dense": SGD},
        "train": {"batch": 50},
    }


def of_unknown_ids(result):
    return [text for text in result["warnings"] if "are unknown" in text]


@pytest.mark.parametrize("ranks", [1, 3])
def test_ids_that_are_spelt_otherwise_than_in_training(tmp_path, device, ranks):
    rows = range(200)
    days = [datetime.date(2024, 3, 1 + i % 20) for i in rows]
    towns = [f"Orléans {i % 30}" for i in rows]
    table = {"y": [i % 2 for i in rows], "day": days, "town": towns, "user": [i % 40 for i in rows]}
    pq.write_table(pa.table(table), tmp_path / "train.parquet")
    records = [
        {
            "y": i % 2,
            "day": f"{days[i]:%d.%m.%Y}",
            "town": towns[i] if i < 50 else unicodedata.normalize("NFD", towns[i]),
            "user": i % 40 if i < 100 else -i,  # Half of them are not most.
        }
        for i in rows
    ]
    write_records(tmp_path / "test.csv", records)
    config = config_of(device, "day", "town", "user")
    config["data"] |= {"train": "train.parquet", "eval": "test.csv"}
    config["tables"]["town"]["sharding"] = "row"

    def assert_warns(result):
        day, town = of_unknown_ids(result)
        assert "column 'day'" in day and "(200 of 200)" in day and "spelt otherwise" in day
        assert "column 'town'" in town and "(150 of 200)" in town

    def score(command, model, *flags, data="test.csv"):
        flags = [*flags, "--json", f"--set=device={device}"]
        return json.loads(run(command, model, data, *flags, cwd=tmp_path, ranks=ranks).stdout)

    assert_warns(train(tmp_path, config, ranks=ranks))
    export(tmp_path / "run", tmp_path / "export")
    for model in ("run", "export"):
        assert_warns(score("eval", model))
        assert_warns(score("predict", model, "--out=scores.csv"))
        (town,) = of_unknown_ids(score("embed", model, "--block=town", "--out=towns.parquet"))
        assert "(150 of 200)" in town
    assert not of_unknown_ids(score("predict", "run", "--out=scores.csv", data="train.parquet"))


def test_neither_early_evaluations_nor_the_rehearsals_of_tuning_count(tmp_path, device):
    records = [{"y": i % 2, "user": i, "price": i} for i in range(500)]
    write_records(tmp_path / "train.csv", records)
    write_records(tmp_path / "test.csv", [record | {"price": -1} for record in records[200:300]])
    config = config_of(device, "user")
    config["data"] |= {"eval": "test.csv", "numeric": ["price"]}
    config["train"]["eval_every_steps"] = 1
    assert not of_unknown_ids(train(tmp_path, config))
    (warning,) = of_unknown_ids(train(tmp_path, config, {"output": "early", "train.max_steps": 2}))
    assert "(100 of 100)" in warning

    flags = ["--json", f"--set=device={device}", "--set=tuning.mode=tune"]
    done = run("eval", "early/last", "test.csv", *flags, cwd=tmp_path)
    assert "(100 of 100)" in of_unknown_ids(json.loads(done.stdout))[0]

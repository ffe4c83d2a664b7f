"""Sequences and negatives under every plan train the model of one rank."""

import itertools
import json
import random

import numpy as np
import pytest
from clicks import write_records
from keyed_runs import train_in
from programs import run, set_flags, train, write_config

SGD = {"name": "sgd", "lr": 0.5}
ADAM = {"name": "adam", "lr": 0.05, "eps": 1e-3}
KEYS = {"ids": "key", "rows": 3 * 4096}
# Each table is read by a sequence, by a pooled feature and by a task that draws negatives from it.
TABLES = {
    "whole": {"sharding": "table", "optimizer": ADAM},
    "rows": {"sharding": "row", "optimizer": ADAM, "placement": "cached", "cache_fraction": 0.3},
    "node_rows": {"sharding": "node_row", "optimizer": {"name": "approx_rowwise_adagrad", "lr": 1}},
    "columns": {"sharding": "column", "optimizer": SGD | {"max_gradient": 1e-3}, "dim": 10},
    "copies": {"sharding": "replicated", "optimizer": ADAM},
    "frozen": {"sharding": "row", "trainable": False},
    "keys": {"sharding": "row", "optimizer": ADAM, "min_count": 3, **KEYS},
    "host_keys": {"sharding": "table", "placement": "host", "ttl_steps": 1, **KEYS},
}


def history_config(folder, device, tables, batch, pooled=True):
    """Three steps, of which the last is partial. Ids are skewed, and some histories are empty."""
    draw = random.Random(batch)

    def ids(count, most=40):
        return "|".join(str(int(most * draw.random() ** 3)) for _ in range(count))

    for name, most in [("train", 40), ("test", 4000)]:
        records = [{"label": i % 2} for i in range(3 * batch - 1)]
        for record, table in itertools.product(records, tables):
            record[f"{table}_item"] = ids(1)
            record[f"{table}_history"] = ids(draw.choice([0, 1, 4, 9, 14]), most)
        write_records(folder / f"{name}.csv", records)
    config = {
        "device": device,
        "data": {"train": "train.csv", "eval": "test.csv", "shuffle": 0},
        "table_defaults": {"rows": 41, "dim": 8, "ids": "modulo", "init_range": 0.5},
        "tables": {},
        "model": {"precision": "fp32", "blocks": {}},
        "tasks": {},
        "optimizer": {"sparse": SGD, "dense": SGD | {"lr": 0.05}},
        "train": {"batch": batch, "epochs": 1},
    }
    blocks = config["model"]["blocks"]
    for name, table in tables.items():
        history = {"column": f"{name}_history", "max_length": 12}
        features = [history | {"pooling": "none"}]
        features += [f"{name}_item"] if pooled else []
        config["tables"][name] = table | {"features": features}
        blocks[f"{name}_out"] = {
            "op": "linear",
            "in": history["column"],
            "width": table.get("dim", 8),
        }
        config["tasks"][f"{name}_next"] = {
            "loss": "next_item",
            "in": f"{name}_out",
            "items": history["column"],
            "negatives": 24,
            "temperature": 0.5,
        }
    if pooled:
        blocks["top"] = {"op": "mlp", "in": [f"{name}_item" for name in tables], "widths": [8]}
        config["tasks"]["click"] = {"label": "label", "in": "top"}
    return config


def assert_same_model(result, alone, start, tolerance=1e-3):
    assert result["steps"] == 3
    assert result["tensors"].keys() == alone["tensors"].keys()
    for name, expected in alone["tensors"].items():
        actual = result["tensors"][name]
        if expected.dtype != np.float32:
            assert np.array_equal(actual, expected), name
            continue
        change = np.linalg.norm(expected - start["tensors"][name])
        rounding = np.linalg.norm(expected) * 2**-22 if change > 0 else 0
        assert np.linalg.norm(actual - expected) <= tolerance * change + rounding, name
    assert result["train_loss"] == pytest.approx(alone["train_loss"], rel=tolerance / 10)
    assert result["warnings"] == alone["warnings"]


def train_alone(folder, config):
    """Also returns a run that learns nothing, which has the keys' initial values."""
    still = json.loads(json.dumps(config))
    for table in still["tables"].values():
        table.get("optimizer", {})["lr"] = 1e-30
    for optimizer in still["optimizer"].values():
        optimizer["lr"] = 1e-30
    start = train_in(folder, "start", still)
    for name, tensor in start["tensors"].items():
        if "state" in name:
            tensor[:] = 0
    return train_in(folder, "alone", config), start


@pytest.mark.parametrize(
    ("batch", "pooled", "jobs"), [(37, True, [3, "aabb"]), (2, True, [3]), (16, False, [2])]
)
def test_every_sharding_trains_the_model_of_one_rank(tmp_path, device, batch, pooled, jobs):
    config = history_config(tmp_path, device, TABLES, batch, pooled)
    alone, start = train_alone(tmp_path, config)
    if batch > 2:  # The count of unknown ids is one of occurrences, on any plan.
        assert any("are unknown" in warning for warning in alone["warnings"])
    for ranks in jobs:
        assert_same_model(train_in(tmp_path, f"on_{ranks}", config, ranks=ranks), alone, start)


@pytest.mark.parametrize(("wire", "tolerance"), [("bf16", 0.05), ("fp16", 0.005)])
def test_narrow_wires_round_and_repeat(tmp_path, device, wire, tolerance):
    tables = {"a": {"sharding": "column"}, "b": {"sharding": "row", **KEYS}}
    config = history_config(tmp_path, device, tables, batch=20)
    alone, start = train_alone(tmp_path, config)
    config["cluster"] = {"wire_dtype": wire}
    first = train_in(tmp_path, "first", config, ranks=2)
    assert_same_model(first, alone, start, tolerance)
    assert (
        train(tmp_path, config, {"output": "again"}, ranks=2)["state_digest"]
        == first["state_digest"]
    )


def test_a_resumed_run_draws_the_same_negatives(tmp_path, device):
    tables = {"keys": TABLES["keys"] | {"dtype": "bf16", "ttl_steps": 2}}
    config = history_config(tmp_path, device, tables, batch=10) | {"output": "broken"}
    unbroken = train(tmp_path, config, {"output": "unbroken", "train.epochs": 2}, ranks=2)
    train(tmp_path, config, ranks=2)
    flags = ["--resume", "--set=train.epochs=2"]
    resumed = report_of("train", tmp_path, config, *flags, ranks=2, cwd=tmp_path)
    assert resumed["steps"] == 6
    assert resumed["state_digest"] == unbroken["state_digest"]


def synthetic_histories(sharding, **table):
    features = ["item", {"column": "history", "pooling": "none", "max_length": 60}]
    bags = {"history": {"min": 1, "max": 80}}
    return {
        "device": "cpu",
        "data": {"format": "synthetic", "synthetic": {"bags": bags}},
        "tables": {
            "item": {"rows": 9000, "dim": 16, "sharding": sharding, "features": features, **table}
        },
        "model": {
            "blocks": {
                "end": {"op": "last", "in": "history"},
                "out": {"op": "multiply", "in": ["end", "item"]},
            }
        },
        "optimizer": {"sparse": SGD, "dense": SGD | {"lr": 0.01}},
        "train": {"batch": 64},
    }


def report_of(command, folder, config, *flags, **options):
    return json.loads(
        run(command, write_config(folder, config), "--json", *flags, **options).stdout
    )


def test_a_repeated_id_travels_once(tmp_path):
    def sent(overrides):
        flags = ["--rounds=1", "--as-rank=1/2", *set_flags(overrides)]
        return report_of("bench", tmp_path, synthetic_histories("table"), *flags)["exchanged_bytes"]

    one_by_one = sent({"tables.item.rows": 20, "optimizer.sparse.max_gradient": 1})
    assert one_by_one > 32 * 30 * 16 * 4
    assert sent({"tables.item.rows": 20}) < one_by_one / 10


@pytest.mark.parametrize(
    ("sharding", "ranks", "table"),
    [("auto", 1, {}), ("row", 2, KEYS), ("column", 2, {}), ("replicated", 2, {})],
)
def test_memory_and_traffic_are_as_planned(tmp_path, sharding, ranks, table):
    config = synthetic_histories(sharding, **table)
    planned = report_of("plan", tmp_path, config, f"--ranks={ranks}")["ranks"]
    measured = report_of("bench", tmp_path, config, "--rounds=1", "--profile", ranks=ranks)
    fullest = max(rank["device_bytes"] for rank in planned)
    assert fullest == pytest.approx(measured["peak_device_bytes"], rel=0.1)
    sent = np.mean([rank["bytes_inside_node"] for rank in planned])
    assert sent == pytest.approx(measured["bytes_inside_node"], rel=0.1)
    phases = measured["profile"]["phases"]
    lookups = [one for phase in phases for one in phase["kernels"] if one["name"] == "Lookup"]
    assert sum(one["bytes"] for one in lookups) > 64 / ranks * 30 * 16 * 4

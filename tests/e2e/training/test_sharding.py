"""The plan changes only rounding: any sharding on any ranks trains the model of one rank."""

import json
import random

import numpy as np
import pytest
from clicks import click_config, write_clicks, write_records
from dumps import dump_run
from programs import run, set_flags, train, write_config
from random_models import (
    DTYPES,
    RULES,
    SHARDINGS,
    STEPS,
    all_rules_and_types,
    is_allowed,
    random_config,
    random_table,
)


def table_values(tensors, name):
    """A table's weights, and for each the distance to the next value that could be stored."""
    weights, scale = tensors[f"tables.{name}.weight"], tensors.get(f"tables.{name}.scale")
    if scale is None:
        return weights, np.abs(weights)
    widen = np.ones(weights.shape[1] // scale.shape[1])
    scale, bias = np.kron(scale, widen), np.kron(tensors[f"tables.{name}.bias"], widen)
    return weights * scale + bias, scale


def assert_as_one_rank(folder, config, ranks, plan_seed=None, tolerance=1e-3):
    alone, before, expected = dump_run(folder, config)
    result, same_start, after = dump_run(folder, config, ranks, plan_seed)
    assert result["steps"] == alone["steps"] == STEPS
    assert same_start.keys() == before.keys()
    assert all(np.array_equal(same_start[name], before[name]) for name in before)

    names = set(expected)
    for name, table in config["tables"].items():
        if (dtype := table.get("dtype", "fp32")) == "fp32":
            continue
        names -= {f"tables.{name}.{part}" for part in ("weight", "scale", "bias")}
        (values, _), (reference, size) = table_values(after, name), table_values(expected, name)
        unit = {"fp16": size / 1024 + 2**-24, "bf16": size / 128, "int8": size}[dtype]
        excess = np.maximum(np.abs(values - reference) - STEPS * unit, 0)
        change = np.linalg.norm(reference - table_values(before, name)[0])
        assert np.linalg.norm(excess) <= tolerance * change, name
    for name in names:
        change = np.linalg.norm(expected[name] - before[name])
        # A tensor that barely moves is still rounded to fp32 at each step.
        rounding = np.linalg.norm(before[name]) * 2**-23 if change > 0 else 0
        assert np.linalg.norm(after[name] - expected[name]) <= tolerance * change + rounding, name
    for key in ("train_loss", "log_loss"):
        assert result[key] == pytest.approx(alone[key], rel=tolerance / 10)


@pytest.mark.parametrize("seed", range(24))
def test_random_models(tmp_path, device, seed):
    draw = random.Random(seed)
    tables = {}
    for name in "abcdef"[: draw.randint(1, 6)]:
        sharding = draw.choice([*SHARDINGS, "auto"])
        rule = draw.choice([rule for rule in RULES if is_allowed(sharding, rule)])
        dtype = draw.choice(DTYPES) if seed % 3 == 0 else "fp32"
        tables[name] = random_table(draw, name, sharding, rule, dtype)
    config = random_config(draw, tmp_path, device, tables, draw.choice([2, 7, 48, 61, 200]))
    ranks = [4, 3, 2, 3, 4, 2, 4, 1][seed % 8]
    assert_as_one_rank(tmp_path, config, ranks, plan_seed=seed if seed % 2 else None)


def tables_for_nodes(draw, dtypes=("fp32",)):
    """Tables that are cut by row, and then some others."""
    shardings = ["node_row", "row", *draw.choices([*SHARDINGS, "row", "auto"], k=draw.randrange(5))]
    tables = {}
    for name, sharding in zip("abcdef", shardings, strict=False):
        rule = draw.choice([rule for rule in RULES if is_allowed(sharding, rule)])
        tables[name] = random_table(draw, name, sharding, rule, draw.choice(dtypes))
    return tables


@pytest.mark.parametrize("seed", range(16))
def test_random_models_on_several_nodes(tmp_path, device, seed):
    draw = random.Random(seed)
    tables = tables_for_nodes(draw, DTYPES if seed % 3 == 0 else ["fp32"])
    config = random_config(draw, tmp_path, device, tables, draw.choice([2, 7, 48, 61, 200]))
    nodes = ["aabb", "abab", "aaab", "aabb", "abb", "aabb", "abcb", "aabbb"][seed % 8]
    assert_as_one_rank(tmp_path, config, nodes, plan_seed=seed if seed % 4 else None)


WIDE_MODELS = {
    "concat": {"top": [640, 512, 512, 512]},
    "cross": {"cross": {"layers": 3, "rank": 320}, "top": [512, 64], "bottom": [512]},
    "dot": {"top": [32, 640, 512]},
}


@pytest.mark.parametrize("interaction", WIDE_MODELS)
def test_dense_gradients_that_are_summed_in_buckets(tmp_path, device, interaction):
    draw = random.Random(0)
    tables = {name: random_table(draw, name, "table", "adagrad", "fp32") for name in "ab"}
    for table in tables.values():
        table.update(dim=8, column_blocks=1)
    config = random_config(draw, tmp_path, device, tables, batch=12)
    config["model"] |= {"interaction": interaction, "bottom": [8], **WIDE_MODELS[interaction]}
    assert_as_one_rank(tmp_path, config, ranks=3)


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_narrow_products_in_buckets_match_one_rank_and_repeat(tmp_path, device, precision):
    """On Hopper these layers are fused across the early bucket's end, and grouped in each."""
    draw = random.Random(0)
    table = random_table(draw, "a", "table", "sgd", "fp32") | {"dim": 64, "column_blocks": 1}
    config = random_config(draw, tmp_path, device, {"a": table}, batch=64)
    config["model"] |= {"bottom": [64], "top": [1024, 2048, 1024], "precision": precision}
    config["optimizer"]["dense"] = {"name": "sgd", "lr": 0.01}
    # A gradient that one rank alone gave would be off by half, and a missing one by all.
    assert_as_one_rank(tmp_path, config, ranks=2, tolerance=0.1)
    first, second = (train(tmp_path, config, {"output": out}, ranks=2) for out in "xy")
    assert first["state_digest"] == second["state_digest"]


def test_the_first_bucket_is_summed_before_the_tables_get_their_gradients(tmp_path):
    config = {
        "device": "cpu",
        "data": {"format": "synthetic"},
        "tables": {"a": {"rows": 100, "dim": 8, "sharding": "table"}},
        "model": {"interaction": "concat", **WIDE_MODELS["concat"]},
        "optimizer": {"sparse": {"name": "sgd", "lr": 0.01}, "dense": {"name": "sgd", "lr": 0.01}},
        "train": {"batch": 8},
    }
    flags = ["--json", "--rounds=1", "--profile", "--as-rank=0/2"]
    result = json.loads(run("bench", write_config(tmp_path, config), *flags).stdout)
    sent = [one for one in result["profile"]["operations"] if one["name"].startswith("the ")]
    dense = "the sum of the dense gradients"
    assert [one["name"] for one in sent[-4:]] == [dense, "the exchange of gradients", dense, dense]
    weights = 8 * 640 + 640 * 512 + 2 * 512 * 512
    assert weights < sum(one["bytes"] for one in sent if one["name"] == dense) / 4 < 1.01 * weights


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("sharding", SHARDINGS)
def test_every_rule_and_type(tmp_path, device, sharding, ranks):
    draw = random.Random(ranks)
    tables = all_rules_and_types(draw, sharding)
    config = random_config(draw, tmp_path, device, tables, batch=30)
    # Small steps, so that a stored value which rounds the other way moves nothing else.
    config["optimizer"]["dense"]["lr"] = 1e-3
    assert_as_one_rank(tmp_path, config, ranks)


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_one_table_of_three_rows_on_four_ranks_of_which_one_has_only_empty_bags(
    tmp_path, device, sharding
):
    draw = random.Random(0)
    table = {"rows": 3, "dim": 2, "sharding": sharding, "features": [{"column": "ids"}]}
    config = random_config(draw, tmp_path, device, {"only": table}, batch=8)
    config["data"]["shuffle"] = 0
    records = [{"label": i % 2, "x": i, "ids": "" if i % 8 in (2, 3) else i % 3} for i in range(24)]
    write_records(tmp_path / "train.csv", records)
    assert_as_one_rank(tmp_path, config, ranks=4)


@pytest.mark.parametrize("sharding", ["table", "row", "node_row"])
def test_buffers_grow_with_a_batch_of_longer_bags(tmp_path, device, sharding):
    draw = random.Random(0)
    feature = {"column": "ids", "pooling": "mean", "weights": "weights"}
    tables = {"a": {"rows": 50, "dim": 4, "sharding": sharding, "features": [feature]}}
    config = random_config(draw, tmp_path, device, tables, batch=6)
    config["data"]["eval"] = "test.csv"
    bags = [[str(draw.randrange(50)) for _ in range(i**2 // 9)] for i in range(60)]
    records = [
        {"label": i % 2, "x": 1, "ids": "|".join(bag), "weights": "|".join(bag)}
        for i, bag in enumerate(bags)
    ]
    write_records(tmp_path / "test.csv", records)
    write_records(tmp_path / "train.csv", [{**record, "x": 2} for record in records[:18]])
    assert_as_one_rank(tmp_path, config, ranks=2)


@pytest.mark.parametrize("sharding", ["row", "node_row", "replicated"])
def test_batches_of_many_ids_that_fill_their_buffers_unevenly(tmp_path, device, sharding):
    """A GPU sorts them in several tiles, launched for more ids than there are. One row is hot."""
    draw = random.Random(0)
    tables = {"a": {"rows": 3000, "dim": 4, "sharding": sharding, "features": [{"column": "ids"}]}}
    config = random_config(draw, tmp_path, device, tables, batch=600)
    config["data"]["shuffle"] = 0
    bags = [
        [int(3000 * draw.random() ** 9) for _ in range(length)]
        for length in (90, 7, 40)
        for _ in range(600)
    ]
    records = [{"label": bag[0] % 2, "x": 1, "ids": "|".join(map(str, bag))} for bag in bags]
    write_records(tmp_path / "train.csv", records)
    assert_as_one_rank(tmp_path, config, ranks=2)


@pytest.fixture
def mixed(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 300)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = click_config(device)
    config["tables"]["whole"] = {"rows": 50, "features": ["user"]}
    config["tables"]["summed"] = {"rows": 50, "features": ["tags"]}
    shardings = ["column", "row", "replicated", "table", "node_row"]
    for table, sharding in zip(config["tables"].values(), shardings, strict=True):
        table["sharding"] = sharding
    return config


@pytest.mark.parametrize("wire, tolerance", [("fp16", 0.01), ("bf16", 0.08)])
@pytest.mark.parametrize("ranks", [3, "aabb"])
def test_a_narrow_wire_stays_near(tmp_path, mixed, wire, tolerance, ranks):
    mixed["cluster"] = {"wire_dtype": wire}
    mixed["model"].update(interaction="concat", top=[])  # No ReLU for the rounding to flip.
    assert_as_one_rank(tmp_path, mixed, ranks, tolerance=tolerance)


@pytest.mark.parametrize("precision, ranks", [("fp32", 3), ("bf16", 3), ("bf16", "aabb")])
def test_a_sharded_run_repeats(tmp_path, mixed, precision, ranks):
    overrides = {"train.epochs": 3, "model.precision": precision, "tables.item.dtype": "fp16"}
    first, second = (train(tmp_path, mixed, overrides, ranks=ranks) for _ in range(2))
    assert first["state_digest"] == second["state_digest"]


def test_the_digest_does_not_depend_on_the_plan(tmp_path, mixed):
    overrides = {"train.max_steps": 0, "tables.item.dtype": "int8"}
    digests = {train(tmp_path, mixed, overrides, ranks=ranks)["state_digest"] for ranks in (1, 3)}
    assert len(digests) == 1


def exchanged_bytes(folder, ranks, overrides):
    config = {
        "device": "cpu",
        "data": {"format": "synthetic", "synthetic": {"ids": "uniform"}},
        "tables": {"a": {"rows": 1000, "dim": 256, "sharding": "row"}},
        "model": {"interaction": "concat"},
        "optimizer": {"sparse": {"name": "sgd", "lr": 0.01}, "dense": {"name": "sgd", "lr": 0.01}},
        "train": {"batch": 1200},
    }
    flags = ["--json", "--rounds=1", *set_flags(overrides)]
    result = json.loads(run("bench", write_config(folder, config), *flags, ranks=ranks).stdout)
    parts = [result[f"{part}_ms"] for part in ("compute", "exchange", "waiting")]
    assert min(parts) > 0 and sum(parts) == pytest.approx(result["serial_step_ms"])
    return result["exchanged_bytes"] * ranks


@pytest.mark.parametrize("wire, size", [("auto", 4), ("bf16", 2), ("fp16", 2)])
def test_a_row_shard_answers_only_the_bags_that_it_has_rows_for(tmp_path, wire, size):
    # Three in four ids belong to another rank, and each costs a vector and its gradient.
    vectors = 1200 * 3 / 4 * 2 * 256 * size
    assert vectors < exchanged_bytes(tmp_path, 4, {"cluster.wire_dtype": wire}) < 1.05 * vectors


@pytest.mark.parametrize(
    "overrides, remedy",
    [
        ({"optimizer.sparse.name": "rowwise_adagrad"}, "set column_blocks"),
        ({"optimizer.sparse.name": "lamb"}, "set column_blocks"),
        ({"tables.user.dtype": "int8"}, "set column_blocks"),
        ({"optimizer.sparse": {"name": "approx_sgd", "lr": 1}}, "a rule without approx_"),
    ],
)
def test_a_pin_that_would_change_the_model_is_refused(tmp_path, overrides, remedy):
    config = click_config("cpu")
    config["tables"]["user"]["sharding"] = "column"
    config["tables"]["tags"]["sharding"] = "replicated"
    error = run("train", write_config(tmp_path, config), *set_flags(overrides), status=2).stderr
    assert "model.yaml:" in error and ".sharding" in error and remedy in error

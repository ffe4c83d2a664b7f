"""Where rows are kept changes no bit; what the planner keeps where; what is reported of it."""

import json
import math
import os
import random

import pytest
from clicks import click_config, write_clicks, write_records
from programs import ROOT, run, set_flags, train, write_config
from random_models import (
    SHARDINGS,
    all_rules_and_types,
    random_config,
)
from scoring import evaluate, export, predict

ONE_ROW = 1e-9
PLACEMENTS = [("managed", 1), ("host", 1), ("cached", ONE_ROW), ("cached", 0.3), ("cached", 1)]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def placed(placement, fraction):
    return {"table_defaults.placement": placement, "table_defaults.cache_fraction": fraction}


def command(name, path, overrides, *flags, **options):
    return json.loads(run(name, path, "--json", *flags, *set_flags(overrides), **options).stdout)


def shards_on_two_gpus(folder, config):
    plan = command(
        "plan", write_config(folder, config), {"device": "cuda"}, "--ranks=2", "--gpu=H200"
    )
    return [
        (name, shard["rank"], shard["first_row"], shard["first_column"])
        for name, table in plan["tables"].items()
        for shard in table["shards"]
    ]


def outcome(result):
    return result["state_digest"], result["train_loss"], result["eval"]


@pytest.fixture
def clicks(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 600)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    config = click_config(device)
    config["train"] = {"batch": 20, "eval_every_steps": 7}
    config["tables"]["item"]["dtype"] = "fp16"
    return config


def test_every_placement_and_cache_size_gives_the_digest_of_device(tmp_path, clicks):
    expected = train(tmp_path, clicks, {"table_defaults.placement": "device"})
    assert expected["host_tables"] is None
    for placement, fraction in PLACEMENTS:
        result = train(tmp_path, clicks, placed(placement, fraction))
        assert outcome(result) == outcome(expected), (placement, fraction)
        assert (result["host_tables"] is None) == (placement == "managed")


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_two_ranks_with_every_rule_type_and_placement(tmp_path, device, sharding):
    draw = random.Random(sharding)
    tables = all_rules_and_types(draw, sharding)
    config = random_config(draw, tmp_path, device, tables, batch=6, steps=16)
    config["train"]["eval_every_steps"] = 9
    expected = train(tmp_path, config, ranks=2)
    layout = shards_on_two_gpus(tmp_path, config)
    for table in tables.values():
        table["placement"], table["cache_fraction"] = draw.choice(PLACEMENTS)
    # On a GPU, other neighbours can change the order of a row's sums.
    assert shards_on_two_gpus(tmp_path, config) == layout
    result = train(tmp_path, config, ranks=2)
    assert outcome(result) == outcome(expected)
    assert 0 < result["host_tables"]["hit_rate"] < 1


def synthetic(device, tables, bags, batch, **keys):
    return {
        "device": device,
        "data": {"format": "synthetic", "synthetic": {"bags": bags}},
        "tables": tables,
        "model": {"interaction": "concat"},
        "optimizer": {
            "sparse": {"name": "rowwise_adagrad", "lr": 0.01},
            "dense": {"name": "sgd", "lr": 0.01},
        },
        "train": {"batch": batch},
        **keys,
    }


def test_a_long_run_whose_fetches_overlap_its_steps(tmp_path, device):
    tables = {"a": {"rows": 200_000, "dim": 32}, "b": {"rows": 30_000, "dim": 8, "dtype": "int8"}}
    config = synthetic(device, tables, {"a": 20, "b": 3}, 256, checkpoint={"enabled": False})
    config["train"]["max_steps"] = 300
    expected = train(tmp_path, config)["state_digest"]
    for fraction in (0.005, 0.05):
        assert train(tmp_path, config, placed("cached", fraction))["state_digest"] == expected


@pytest.mark.skipif("SHOAL_LARGE_TESTS" not in os.environ, reason="needs SHOAL_LARGE_TESTS (32 GB)")
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_full_bus_beside_the_largest_products(tmp_path, device):
    path = ROOT / "configs/bench/dcnv2.yaml"
    keys = {"device": device, "checkpoint.enabled": False, "data.synthetic.records": 400 * 8192}
    resident = command("train", path, keys | {"output": str(tmp_path / "resident")})
    keys |= placed("cached", 0.01) | {"output": str(tmp_path / "cached")}
    assert command("train", path, keys)["state_digest"] == resident["state_digest"]


def test_checkpoints_exports_and_scores_see_the_cache(tmp_path, clicks, device):
    expected = train(tmp_path, clicks)
    cached = placed("cached", 0.5)
    first = train(tmp_path, clicks, {**cached, "output": "run", "train.max_steps": 11})
    assert first["steps"] == 11

    flags = set_flags({**placed("cached", 0.1), "output": "run"})
    done = run("train", tmp_path / "model.yaml", "--resume", "--json", *flags, cwd=tmp_path)
    resumed = json.loads(done.stdout)
    assert resumed["state_digest"] == expected["state_digest"]
    assert "changes course" not in done.stderr

    data = tmp_path / "test.csv"
    scores = predict(expected["checkpoint"], data, device=device)
    assert (predict(resumed["checkpoint"], data, device=device, overrides=cached) == scores).all()
    on_host = {"tables.item.placement": "host"}
    metrics = evaluate(resumed["checkpoint"], data, device=device, overrides=on_host)
    assert metrics["auc"] == expected["eval"]["auc"]
    for name, result in [("plain", expected), ("cached", resumed)]:
        export(result["checkpoint"], tmp_path / name)
    files = sorted(path.name for path in (tmp_path / "plain").iterdir())
    assert files and all(
        (tmp_path / "plain" / name).read_bytes() == (tmp_path / "cached" / name).read_bytes()
        for name in files
    )

    warm = {"checkpoint.init_from": expected["checkpoint"], "train.max_steps": 5}
    assert outcome(train(tmp_path, clicks, warm | cached)) == outcome(train(tmp_path, clicks, warm))


@pytest.mark.parametrize("ids", ["zipf", "uniform"])
def test_the_hit_rate_is_near_that_of_keeping_the_most_frequent_rows(tmp_path, device, ids):
    rows = 200_000
    path = write_config(tmp_path, synthetic(device, {"a": {"rows": rows, "dim": 4}}, {"a": 8}, 256))
    result = command(
        "bench", path, {**placed("cached", 0.1), "data.synthetic.ids": ids}, "--rounds=2"
    )
    best = math.log(rows / 10 + 1) / math.log(rows + 1) if ids == "zipf" else 0.1
    traffic = result["host_tables"]
    # Rotating batches would all hit.
    assert best - 0.05 < traffic["hit_rate"] < best + 0.01
    missed_bytes = (1 - traffic["hit_rate"]) * 256 * 8 * 20
    assert 0.9 * missed_bytes < traffic["bus_read_bytes"] < 2 * missed_bytes
    assert traffic["bus_written_bytes"] > 0.9 * missed_bytes
    assert traffic["wait_ms"] >= 0 and result["warm_up_steps"] > 16


@pytest.fixture
def too_large(tmp_path):
    """The tables take 26, 26 and 104 MB."""
    rows = {"busy": 100_000, "idle": 100_000, "huge": 400_000}
    tables = {name: {"rows": count, "dim": 64} for name, count in rows.items()}
    config = synthetic("cpu", tables, {"busy": 20, "huge": 4}, 128, checkpoint={"enabled": False})
    config["data"]["synthetic"]["ids"] = "uniform"
    config["train"]["max_steps"] = 20
    return config


@pytest.mark.parametrize("ranks, budget", [(1, 45), (2, 24)])
def test_auto_keeps_the_busiest_bytes_and_fills_the_rest_with_cache(
    tmp_path, too_large, ranks, budget
):
    too_large["table_defaults"] = {"sharding": "row"}
    capped = {"cluster.device_memory": f"{budget}MB"}
    path = write_config(tmp_path, too_large)
    plan = command("plan", path, capped, ranks=ranks)
    placements = {name: table["placement"] for name, table in plan["tables"].items()}
    assert placements == {"busy": "device", "idle": "cached", "huge": "cached"}
    for rank in plan["ranks"]:
        assert 0.85 * budget * 1e6 < rank["device_bytes"] <= budget * 1e6
        assert rank["host_bytes"] > rank["host_table_bytes"] == 130e6 / ranks

    result = command("bench", path, capped, "--rounds=1", ranks=ranks)
    assert result["peak_device_bytes"] == pytest.approx(plan["ranks"][0]["device_bytes"], rel=0.03)
    assert result["peak_device_bytes"] <= budget * 1e6
    assert result["host_table_bytes"] == 130e6 / ranks
    digests = {
        train(tmp_path, too_large, keys, ranks=ranks)["state_digest"] for keys in ({}, capped)
    }
    assert len(digests) == 1


def test_auto_falls_back_on_host_when_not_even_an_index_fits(tmp_path):
    path = write_config(tmp_path, synthetic("cpu", {"a": {"rows": 5_000_000, "dim": 2}}, {}, 64))
    assert (
        command("plan", path, {"cluster.device_memory": "5MB"})["tables"]["a"]["placement"]
        == "host"
    )


def test_the_full_mlperf_model_is_planned_into_40_gigabytes():
    path = ROOT / "configs/bench/dcnv2_full.yaml"
    plan = command("plan", path, {"cluster.device_memory": "40GB"}, env=NO_GPU)
    assert sum(table["bytes"] for table in plan["tables"].values()) == pytest.approx(
        105e9, rel=0.01
    )
    assert 37e9 < plan["ranks"][0]["device_bytes"] < 40e9
    assert plan["tables"]["C2"]["placement"] == "device"
    assert plan["tables"]["C1"]["placement"] == "cached"


@pytest.mark.parametrize(
    "ids, placement, measured_ms",
    [
        ("zipf", {"table_defaults.placement": "host"}, 33.1),
        ("zipf", placed("cached", 0.1), 4.68),
        ("uniform", placed("cached", 0.03), 64.7),
    ],
)
def test_the_modelled_step_is_near_that_of_an_h200(ids, placement, measured_ms):
    """The times are those that tests/benchmarks/cache_sweep.py measured."""
    overrides = {"data.synthetic.ids": ids, **placement}
    plan = command("plan", ROOT / "configs/bench/dcnv2.yaml", overrides, "--gpu=H200", env=NO_GPU)
    assert 1 / 1.5 < plan["predicted_step_ms"] / measured_ms < 1.5


@pytest.mark.parametrize(
    "overrides, messages",
    [
        (
            {"table_defaults.placement": "device", "cluster.device_memory": "45MB"},
            ["from cluster.device_memory", "leave placement and cache_fraction to the planner"],
        ),
        (
            {**placed("cached", 0.9), "cluster.device_memory": "45MB"},
            ["leave placement and cache_fraction to the planner"],
        ),
        (
            {"cluster.device_memory": "45MB", "cluster.host_memory": "100MB"},
            ["of host memory to keep tables in; it has 100.0 MB, from cluster.host_memory"],
        ),
        (
            {"table_defaults.placement": "host", "cluster.host_memory": "100MB"},
            ["of host memory, with", "its tables in host memory take 156.0 MB"],
        ),
        ({"tables.idle.placement": "gpu"}, ["tables.idle.placement", "cached"]),
        ({"tables.idle.cache_fraction": 0}, ["tables.idle.cache_fraction"]),
        ({"table_defaults.cache_fraction": 10}, ["table_defaults.cache_fraction"]),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, too_large, overrides, messages):
    path = write_config(tmp_path, too_large)
    error = run("train", path, *set_flags(overrides), cwd=tmp_path, status=2).stderr
    assert all(message in error for message in messages), error


def test_train_and_bench_say_what_crossed_the_bus(tmp_path, too_large):
    path = write_config(tmp_path, too_large)
    for arguments in (["train"], ["bench", "--rounds=1"]):
        text = run(*arguments, path, *set_flags(placed("cached", 0.01)), cwd=tmp_path).stdout
        assert "written a step" in text and "% hits" in text and "of waiting a step" in text


def test_the_ranks_of_a_host_are_refused_more_than_it_has_free_together(tmp_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    table = {"rows": int(1.1 * memory / 516), "dim": 128, "placement": "host", "sharding": "row"}
    config = synthetic("cpu", {"a": table}, {}, 64, cluster={"host_memory": 2 * memory})
    error = run("bench", write_config(tmp_path, config), ranks=2, status=2).stderr
    assert "for the 2 ranks on this host" in error and "are free" in error


def test_the_suggested_ranks_count_on_their_hosts():
    path = ROOT / "configs/bench/dcnv2_full.yaml"
    budgets = {"cluster.device_memory": "10GB", "cluster.host_memory": "64GB"}
    assert "use 2 ranks" in command("plan", path, budgets, env=NO_GPU, status=2)["error"]
    assert len(command("plan", path, budgets, "--ranks=2", env=NO_GPU)["ranks"]) == 2


def write_bags(path, lengths):
    draw = random.Random(path.name)
    bags = ["|".join(str(draw.randrange(10**6)) for _ in range(length)) for length in lengths]
    write_records(path, [{"label": i % 2, "a": bag} for i, bag in enumerate(bags)])


@pytest.fixture
def tight(tmp_path):
    config = synthetic("cpu", {"a": {"rows": 200_000, "dim": 32}}, {}, 512)
    config["data"] = {"train": "train.csv", "label": "label", "shuffle": 0}
    return config, {"cluster.device_memory": "12MB"}


def test_a_cache_leaves_room_for_the_longer_bags_of_the_evaluation(tmp_path, tight):
    config, cap = tight
    write_bags(tmp_path / "train.csv", [4] * 2048)
    write_bags(tmp_path / "test.csv", [30] * 2048)
    config["data"]["eval"] = "test.csv"
    assert outcome(train(tmp_path, config, cap)) == outcome(train(tmp_path, config))


def test_a_batch_far_longer_than_the_sample_is_named_and_loses_no_step(tmp_path, tight):
    config, cap = tight
    write_bags(tmp_path / "train.csv", [2] * 8192 + [30] * 1024)
    expected = train(tmp_path, config)["state_digest"]
    arguments = ["train", tmp_path / "model.yaml", "--json", *set_flags({**cap, "output": "run"})]
    error = run(*arguments, cwd=tmp_path, status=1).stderr
    assert "cache_fraction" in error and "step 16 is saved" in error
    resumed = run(*arguments, "--resume", *set_flags(placed("cached", 0.01)), cwd=tmp_path)
    assert json.loads(resumed.stdout)["state_digest"] == expected


@pytest.mark.parametrize(
    "sharding, ranks, where",
    [("row", 2, "train"), ("column", 2, "test"), ("table", 3, "train"), ("replicated", 2, "train")],
)
def test_a_batch_too_long_for_some_ranks_loses_no_step(tmp_path, tight, sharding, ranks, where):
    config, _ = tight
    config["data"]["eval"] = "test.csv"
    config["tables"]["a"] |= {"sharding": sharding, "placement": "cached", "cache_fraction": 0.05}
    if sharding == "replicated":
        config["tables"]["a"]["rows"] = 20_000
    config["optimizer"]["sparse"]["name"] = "adagrad"
    for name in ("train", "test"):  # Only the last rank's slice of a batch has the long bags.
        write_bags(tmp_path / f"{name}.csv", [2] * (8192 + 400) + [2000 * (name == where)] * 112)
    expected = train(tmp_path, config, ranks=ranks)["state_digest"]
    arguments = ["train", "model.yaml", "--json", "--set=output=run"]
    options = {"cwd": tmp_path, "ranks": ranks}
    error = run(*arguments, "--set=cluster.device_memory=12MB", **options, status=1).stderr
    assert "cache_fraction" in error and f"step {16 if where == 'train' else 17} is saved" in error
    assert json.loads(run(*arguments, "--resume", **options).stdout)["state_digest"] == expected


def test_converting_and_saving_need_no_room_beside_a_full_device(tmp_path, device):
    """The scratch of either is larger than what the plan leaves."""
    config = synthetic(device, {"a": {"rows": 300_000, "dim": 16, "dtype": "fp16"}}, {}, 8)
    config["optimizer"]["sparse"]["name"] = "adam"
    config["train"]["max_steps"] = 2
    warm = {"checkpoint.init_from": train(tmp_path, config)["checkpoint"], "tables.a.dtype": "fp32"}
    expected = train(tmp_path, config, warm)["state_digest"]
    needed = command("plan", tmp_path / "model.yaml", warm)["ranks"][0]["device_bytes"]
    capped = train(tmp_path, config, {**warm, "cluster.device_memory": needed + 1_000_000})
    assert capped["state_digest"] == expected and capped["host_tables"] is None
    flags = {**warm, "output": capped["output"], "cluster.device_memory": needed + 1_000_000}
    assert command("train", tmp_path / "model.yaml", flags, "--resume")["state_digest"] == expected

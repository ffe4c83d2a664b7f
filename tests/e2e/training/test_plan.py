"""`shoal plan`, and the plan that `train` and `bench` follow."""

import json
import re

import pytest
from clicks import click_config, write_clicks, write_records
from programs import ROOT, run, set_flags, train, write_config

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SHARDINGS = ["table", "row", "column", "replicated", "node_row"]


def plan(path, *flags, overrides=None, **options):
    done = run("plan", path, "--json", *flags, *set_flags(overrides or {}), env=NO_GPU, **options)
    return json.loads(done.stdout)


def total(result, key):
    return sum(rank[key] for rank in result["ranks"])


def synthetic(tables, bags=None, batch=512, **keys):
    return {
        "device": "cpu",
        "data": {"format": "synthetic", "numeric": ["x"], "synthetic": {"bags": bags or {}}},
        "tables": tables,
        "model": {"bottom": [8], "interaction": "concat", "top": [8]},
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.01},
            "dense": {"name": "adam", "lr": 0.001},
        },
        "train": {"batch": batch},
        **keys,
    }


@pytest.fixture
def clicks(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    return click_config("cpu")


# Each is dominated by another kind of memory.
MODELS = {
    "ids": synthetic(
        {
            "a": {"rows": 3000, "dim": 8},
            "b": {"rows": 500, "dim": 64, "features": ["b", {"column": "c", "pooling": "mean"}]},
        },
        bags={"a": 30, "b": 2, "c": 5},
    ),
    "vectors": synthetic(
        {name: {"rows": 60, "dim": dim} for name, dim in zip("abc", [256, 130, 3], strict=True)},
        batch=1001,
        cluster={"wire_dtype": "fp16"},
    ),
    "narrow tables": synthetic(
        {
            "a": {"rows": 90000, "dim": 32, "dtype": "bf16"},
            "b": {"rows": 50000, "dim": 16, "dtype": "int8", "column_blocks": 2},
            "c": {"rows": 40000, "dim": 16, "trainable": False},
        },
        batch=64,
    ),
}


def assert_memory_is_as_planned(path, ranks, overrides):
    if isinstance(ranks, str):
        planned = plan(path, ranks=ranks, overrides=overrides)["ranks"]
    else:
        planned = plan(path, "--ranks", ranks, overrides=overrides)["ranks"]
    done = run("bench", path, "--json", "--rounds=1", *set_flags(overrides), ranks=ranks)
    fullest = max(rank["device_bytes"] for rank in planned)
    assert fullest == pytest.approx(json.loads(done.stdout)["peak_device_bytes"], rel=0.1)


@pytest.mark.parametrize(
    ("model", "sharding", "ranks"),
    [
        *((model, "auto", 1) for model in MODELS),
        *((model, sharding, 3) for model in MODELS for sharding in ["auto", *SHARDINGS]),
        *(("ids", sharding, 2) for sharding in SHARDINGS),
        *(("ids", sharding, "aabb") for sharding in ["auto", "row", "node_row"]),
        *(("vectors", "node_row", nodes) for nodes in ["abab", "aab"]),
    ],
)
def test_memory_is_as_planned(tmp_path, model, sharding, ranks):
    path = write_config(tmp_path, MODELS[model])
    assert_memory_is_as_planned(path, ranks, {"table_defaults.sharding": sharding})


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "model", [{}, {"interaction": "cross", "cross": {"layers": 2, "rank": 64}}]
)
def test_memory_is_as_planned_for_a_file_with_weights_and_mixed_pins(tmp_path, model, ranks):
    write_clicks(tmp_path / "train.csv", 16 * 300)
    write_clicks(tmp_path / "test.csv", 1)
    config = click_config("cpu")
    config["model"] |= model
    for table, sharding in zip(config["tables"].values(), SHARDINGS, strict=False):
        table["sharding"] = sharding
    assert_memory_is_as_planned(write_config(tmp_path, config), ranks, {"train.batch": 300})


# The first is dominated by indexes, and the second by scratch space, also for a hashed table's ids.
KEYED_MODELS = {
    "indexes": synthetic(
        {
            "a": {"rows": 45000, "dim": 1, "ids": "key", "min_count": 2},
            "b": {"rows": 11000, "dim": 2, "ids": "key", "trainable": False},
        },
        batch=64,
    ),
    "scratch": synthetic(
        {
            "a": {"rows": 13000, "dim": 4, "ids": "key", "dtype": "bf16"},
            "b": {"rows": 500, "dim": 4, "pooling": "mean"},
        },
        bags={"a": 20, "b": 10},
        batch=256,
    ),
}


@pytest.mark.parametrize("model", KEYED_MODELS)
@pytest.mark.parametrize(
    ("sharding", "ranks"), [("auto", 1), ("table", 2), ("row", 3), ("node_row", "aabb")]
)
def test_memory_is_as_planned_with_keys(tmp_path, model, sharding, ranks):
    path = write_config(tmp_path, KEYED_MODELS[model])
    assert_memory_is_as_planned(path, ranks, {"table_defaults.sharding": sharding})


@pytest.mark.parametrize("placement", ["host", "cached"])
def test_a_key_index_leaves_the_device_only_with_placement_host(tmp_path, placement):
    path = write_config(tmp_path, KEYED_MODELS["indexes"])
    settings = {"table_defaults.placement": placement}
    if placement == "cached":
        settings["table_defaults.cache_fraction"] = 0.1
    planned = plan(path, overrides=settings)
    [rank] = planned["ranks"]
    counted = json.loads(run("bench", path, "--json", "--rounds=1", *set_flags(settings)).stdout)
    assert rank["device_bytes"] == pytest.approx(counted["peak_device_bytes"], rel=0.1)
    assert rank["host_table_bytes"] == pytest.approx(counted["host_table_bytes"], rel=0.02)
    index = pytest.approx(45000 * 36 + 11000 * 20, rel=0.005)  # Partitions add a little.
    assert sum(table["index_bytes"] for table in planned["tables"].values()) == index
    places = (0, index) if placement == "host" else (index, 0)
    assert (rank["index_bytes"], rank["host_index_bytes"]) == places
    text = run("plan", path, *set_flags(settings), env=NO_GPU).stdout
    assert re.search(r"size +key index.*\na .* 1\.6 MB", text) and "scratch space is up to" in text


def test_auto_keeps_on_the_host_only_the_table_whose_key_index_finds_no_room(tmp_path):
    tables = {"huge": {"rows": 10**9, "dim": 4}, "large": {"rows": 10**8, "dim": 64}}
    config = synthetic(tables, device="auto", table_defaults={"ids": "key"})
    path = write_config(tmp_path, config | {"cluster": {"device_memory": "16GB"}})

    def placements(overrides):
        return [table["placement"] for table in plan(path, overrides=overrides)["tables"].values()]

    assert placements({"table_defaults.ids": "hash"}) == ["cached", "cached"]
    assert placements({}) == ["host", "cached"]
    flags = set_flags({"table_defaults.placement": "cached"})
    said = run("plan", path, *flags, env=NO_GPU, status=2).stderr
    assert "key indexes are 22.1 GB" in said and "leave placement" in said


def test_keyed_tables_and_their_twins_are_never_cut_by_column_or_replicated(tmp_path):
    tables = {"tiny": {"rows": 10, "dim": 256}, "busy": {"rows": 10000, "dim": 256}}
    config = synthetic(tables, {"busy": 50}, batch=16384, device="auto")
    config["tasks"] = {"y": {"label": "y", "wide": True}}
    path = write_config(tmp_path, config)

    def shardings(ids):
        planned = plan(path, "--ranks", 16, overrides={"table_defaults.ids": ids})["tables"]
        assert len(planned) == 4
        return {table["sharding"] for table in planned.values()}

    assert shardings("hash") & {"column", "replicated"}
    assert shardings("key") <= {"table", "row", "node_row"}
    for pin in ("column", "replicated"):
        flags = set_flags({"table_defaults.ids": "key", "tables.busy.sharding": pin})
        said = run("plan", path, *flags, env=NO_GPU, status=2).stderr
        assert "with `ids: key`" in said and "choose table, row or node_row" in said


def test_keyed_row_shards_are_whole_partitions_with_their_share_of_the_ids(tmp_path):
    tables = {"a": {"rows": 10000, "dim": 8, "ids": "key", "sharding": "row"}}
    config = synthetic(tables, {"a": 8}, batch=64)
    config["data"]["synthetic"]["ids"] = "uniform"
    path = write_config(tmp_path, config)
    planned = plan(path, "--ranks", 4)
    shards = planned["tables"]["a"]["shards"]
    assert [(shard["first_row"], shard["rows"]) for shard in shards] == [(0, 4096), (4096, 5904)]
    for shard in shards:
        ids = planned["ranks"][shard["rank"]]["ids_per_step"]
        assert ids == pytest.approx(512 * shard["rows"] / 10000, rel=0.05)

    def bench(*flags, **options):
        return json.loads(run("bench", path, "--json", "--rounds=1", *flags, **options).stdout)

    sent = bench(ranks=4)["bytes_inside_node"]
    assert total(planned, "bytes_inside_node") / 4 == pytest.approx(sent, rel=0.05)
    imagined = [bench(f"--as-rank={rank}/4")["bytes_inside_node"] for rank in range(4)]
    assert sum(imagined) // 4 == sent


# Each case gives the bags of two tables, their pin, and whether the plan sums inside nodes.
SETS = {
    "direct": ((40, 25), "table", False),
    "direct by column": ((40, 25), "column", False),
    "relayed from one node": ((40, 25), "node_row", True),
    "relayed from all nodes": ((40, 25), "row", True),
    "sparse": ((1, 1), "row", False),
    "replicated": ((40, 25), "replicated", False),
}


@pytest.mark.parametrize("nodes", ["aabb", "abaa"])
@pytest.mark.parametrize("kind", SETS)
def test_the_bytes_on_each_kind_of_link_are_as_planned(tmp_path, kind, nodes):
    bags, sharding, node_sums = SETS[kind]
    tables = {
        "a": {"rows": 1000, "dim": 64},
        "b": {"rows": 700, "dim": 27, "pooling": "mean"},
    }
    config = synthetic(tables, dict(zip("ab", bags, strict=True)), batch=403)
    config["table_defaults"] = {"sharding": sharding}
    config["cluster"] = {"link_between": 0.1}
    path = write_config(tmp_path, config)
    planned = plan(path, ranks=nodes)
    assert planned["tables"]["a"]["node_sums"] == node_sums
    counted = json.loads(run("bench", path, "--json", "--rounds=1", ranks=nodes).stdout)
    for key in ["bytes_inside_node", "bytes_between_nodes", "vector_bytes_between_nodes"]:
        assert total(planned, key) / len(nodes) == pytest.approx(counted[key], rel=0.05), key


def plan_bench(model, gpu="h200", **overrides):
    return plan(ROOT / "configs" / "bench" / f"{model}.yaml", "--gpu", gpu, overrides=overrides)


def test_the_manual_has_todays_predictions_and_their_distance_from_the_measurements():
    page = (ROOT / "docs/reference/performance.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (H\d00)(, uniform)? \|(.*)\|$", page, re.MULTILINE)
    rows = [(*row[:3], [cell.strip() for cell in row[3].split("|")]) for row in rows]
    rows = [row for row in rows if row[3][2]]
    assert len(rows) == 8
    for model, gpu, uniform, (measured_ms, _, predicted_ms, measured_gb, *_) in rows:
        ids = "uniform" if uniform else "zipf"
        result = plan_bench(model, gpu, **{"data.synthetic.ids": ids})
        assert f"{result['predicted_step_ms']:#.3g}" == predicted_ms
        assert result["predicted_step_ms"] == pytest.approx(float(measured_ms), rel=0.06)
        if measured_gb:
            assert f"{result['ranks'][0]['device_bytes'] / 1e9:.1f}" == measured_gb


def test_each_change_is_priced_in_the_parts_that_it_touches():
    def dearer(*args, **overrides):
        parts = plan_bench("dcnv2", *args, **overrides)["predicted_parts_ms"]
        assert all(parts[name] > ms - 1e-6 for name, ms in usual.items())
        return {name: parts[name] - ms for name, ms in usual.items() if parts[name] > ms + 1e-6}

    usual = plan_bench("dcnv2")["predicted_parts_ms"]
    assert dearer(**{"data.synthetic.ids": "uniform"}).keys() == {"lookup", "update_rows"}
    assert dearer("h100").keys() == {"sort_ids", "lookup", "dense_layers", "update_rows"}
    # Three cross layers have six products each. An H200's peak is 989 TFLOP/s in bf16.
    [(part, ms)] = dearer(**{"model.cross.rank": 512 + 512}).items()
    at_peak_ms = 1e3 * 3 * 6 * 2 * 8192 * (27 * 128) * 512 / 989e12
    assert part == "dense_layers" and at_peak_ms < ms < 2 * at_peak_ms


def test_the_sample_counts_ids_and_finds_a_hot_range_of_rows(tmp_path, clicks):
    rows = [{"y": i % 2, "item": f"{i % 10}|{i % 7}|{500 + i % 3}", "rare": ""} for i in range(900)]
    write_records(tmp_path / "train.csv", rows)
    clicks["data"] = {"train": "train.csv", "label": "y"}
    clicks["model"] = {"interaction": "concat", "top": [4]}
    clicks["tables"] = {
        "item": {"rows": 1000, "ids": "index", "sharding": "row"},
        "rare": {"rows": 5},
    }
    result = plan(write_config(tmp_path, clicks), "--ranks", 4)
    item = result["tables"]["item"]
    assert item["ids_per_step"] == pytest.approx(300)
    assert item["distinct_rows_per_step"] == 13
    assert result["tables"]["rare"]["ids_per_step"] == 0
    by_shard = [result["ranks"][shard["rank"]]["ids_per_step"] for shard in item["shards"]]
    assert by_shard == pytest.approx([200, 0, 100, 0])


def test_train_follows_the_plan_whatever_its_threads(tmp_path):
    tables = {name: {"rows": 10**power, "dim": 16} for power, name in enumerate("abcdef")}
    config = synthetic(tables, bags={"f": 40}, cluster={"device_memory": "10MB"})
    config["train"]["max_steps"] = 2
    path = write_config(tmp_path, config)
    planned = plan(path, "--ranks", 3)
    assert plan(path, ranks=3) == planned
    assert len(planned["tables"]["f"]["shards"]) > 1

    shardings = [table["sharding"] for table in planned["tables"].values()]
    used = {s: shardings.count(s) for s in SHARDINGS if s in shardings}
    counts = ", ".join(f"{s} for {n} table{'s' * (n > 1)}" for s, n in used.items())
    fullest = max(rank["device_bytes"] for rank in planned["ranks"])
    for threads in "12":
        said = train(tmp_path, config, ranks=3, env={"OMP_NUM_THREADS": threads})["stderr"]
        assert said.count(f"plan: sharding is {counts}; about {fullest / 1e6:.1f} MB") == 1


def test_the_sample_is_bounded_and_follows_the_seed(tmp_path):
    path = write_config(tmp_path, synthetic({"a": {"rows": 10**6, "dim": 4}}, bags={"a": 4095}))
    first = plan(path)
    assert first["sampled_records"] * 4096 == 2**20
    assert plan(path) == first
    assert plan(path, overrides={"seed": 1})["tables"] != first["tables"]


def test_one_rank_shows_the_pins(tmp_path, clicks):
    clicks["tables"]["user"]["sharding"] = "replicated"
    clicks["tables"]["item"]["sharding"] = "row"
    tables = plan(write_config(tmp_path, clicks))["tables"]
    assert [table["sharding"] for table in tables.values()] == ["replicated", "row", "table"]
    assert {table["placement"] for table in tables.values()} == {"device"}


@pytest.mark.parametrize(
    ("command", "ranks"), [("plan", 1), ("train", 1), ("bench", 1), ("train", 2)]
)
def test_ten_terabytes_are_refused_with_remedies(tmp_path, command, ranks):
    tables = {"small": {"rows": 10, "dim": 4}, "huge": {"rows": 10**10, "dim": 125}}
    path = write_config(tmp_path, synthetic(tables))
    error = json.loads(run(command, path, "--json", cwd=tmp_path, ranks=ranks, status=2).stdout)
    assert re.search(r"needs 10\.0 TB \(\d{14} bytes\), with .* bytes\) available", error["error"])
    for remedy in ["bf16, which saves 2.5 TB", "rowwise_adagrad", "'huge', takes 10.0 TB"]:
        assert remedy in error["error"]


def test_a_budget_binds_in_every_command_and_the_suggested_ranks_do_fit(tmp_path):
    config = synthetic({"a": {"rows": 100_000, "dim": 32}}, cluster={"device_memory": "10MB"})
    config["train"]["max_steps"] = 1
    config["table_defaults"] = {"placement": "device"}
    path = write_config(tmp_path, config)
    [error] = {
        json.loads(run(command, path, "--json", cwd=tmp_path, ranks=2, status=2).stdout)["error"]
        for command in ["plan", "train", "bench"]
    }
    assert "20.0 MB (20000000 bytes) available" in error and "cluster.device_memory" in error
    assert "use 3 ranks" in error
    assert train(tmp_path, config, ranks=3)["steps"] == 1

    pinned = plan(path, "--ranks", 3, overrides={"tables.a.sharding": "table"}, status=2)
    assert "table 'a' to auto: then it fits" in pinned["error"]
    by_host = {"cluster": {"host_memory": "10MB"}}
    assert "cluster.host_memory" in plan(path, overrides=by_host, status=2)["error"]


def test_a_gpu_keeps_room_for_its_libraries_and_cpu_ranks_divide_their_host(tmp_path, clicks):
    path = write_config(tmp_path, clicks)

    def available(*flags, **overrides):
        return plan(path, *flags, overrides=overrides)["ranks"][0]["available_device_bytes"]

    assert available("--ranks", 2, device="auto") == 82.6e9
    for budget, expected in [("40GB", 40e9), ("84GB", 82.6e9), ("141GB", 138.6e9)]:
        assert available("--ranks", 2, device="cuda", cluster={"device_memory": budget}) == expected
    alone = available("--ranks", 4, "--ranks-per-node", 1)
    assert available("--ranks", 4) == pytest.approx(alone / 4, rel=1e-3)


def test_slower_links_change_the_plan_and_the_prediction():
    path = ROOT / "configs" / "bench" / "mlperf.yaml"
    usual = plan(path, "--ranks", 16)
    assert [rank["node"] for rank in usual["ranks"]] == [0] * 8 + [1] * 8
    slow = plan(path, "--ranks", 16, "--link-between", 2)
    assert slow["predicted_step_ms"] > 2 * usual["predicted_step_ms"]
    assert total(slow, "bytes_between_nodes") < total(usual, "bytes_between_nodes")
    assert plan(path, "--ranks", 16, overrides={"cluster.link_between": 2}) == slow
    one_node = plan(path, "--ranks", 16, "--ranks-per-node", 16, "--link-between", 2)
    assert one_node["predicted_step_ms"] < usual["predicted_step_ms"]
    assert total(one_node, "bytes_between_nodes") == 0


def test_at_mlperfs_scale_a_sample_gets_few_vectors_from_other_nodes():
    path = ROOT / "configs" / "bench" / "mlperf.yaml"
    flags = ["--gpu=H200", "--ranks=128", "--set=train.batch=135168"]
    result = plan(path, *flags)
    # Without sums inside nodes, the best plan that was found sent 4.81 GB.
    assert total(result, "vector_bytes_between_nodes") < 4.81e9 / 3
    assert result["tables"]["C21"]["node_sums"]
    text = run("plan", path, *flags, env=NO_GPU).stdout
    assert re.search(r"^C21 +row, node sums .* between nodes instead of", text, re.MULTILINE)


def test_a_thousand_tables_on_128_ranks_are_balanced_and_shown_briefly(tmp_path):
    tables = {f"t{i}": {"rows": 10 + i**3 // 20, "dim": 16 << i % 4} for i in range(1000)}
    bags = {name: 1 + i % 7 * i % 11 for i, name in enumerate(tables)}
    path = write_config(tmp_path, synthetic(tables, bags, batch=65536, device="auto"))
    result = plan(path, "--ranks", 128)
    held = [0] * 128
    for name, table in result["tables"].items():
        cells = [shard["rows"] * shard["columns"] for shard in table["shards"]]
        copies = 128 if table["sharding"] == "replicated" else 1
        assert sum(cells) == copies * tables[name]["rows"] * tables[name]["dim"]
        for shard, count in zip(table["shards"], cells, strict=True):
            held[shard["rank"]] += 8 * count
    assert held == pytest.approx([rank["table_bytes"] for rank in result["ranks"]])
    assert max(held) < 83e9 < sum(held) / 64

    text = run("plan", path, "--ranks", 128, env=NO_GPU).stdout
    assert "128 ranks on 16 nodes, H100" in text and "a model, not a measurement" in text
    assert text.count("\n") < 1000 + 40


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ranks=0"], "--ranks"),
        (["--ranks-per-node=-1"], "--ranks-per-node"),
        (["--link-inside=nan"], "expected GB/s"),
        (["--gpu=v100"], "H100"),
        (["--gpu=h100"], "device is cpu"),
        (["--set=data.train=elsewhere.csv"], "elsewhere.csv: No such file"),
    ],
)
def test_bad_usage_is_named(tmp_path, clicks, flags, message):
    assert message in plan(write_config(tmp_path, clicks), *flags, status=2)["error"]


def test_a_bad_record_in_the_sample_stops_a_run_only_if_the_run_reads_it(tmp_path, clicks):
    with open(tmp_path / "train.csv", "a") as file:
        file.write("7,1,1,1,user 1,1,,,a\n")
    clicks["data"]["shuffle"] = 0
    error = plan(write_config(tmp_path, clicks), "--ranks", 2, status=2)["error"]
    assert "train.csv" in error and "502" in error
    assert train(tmp_path, clicks, {"train.max_steps": 1}, ranks=2)["steps"] == 1
    assert error in train(tmp_path, clicks, ranks=2, status=2)["error"]

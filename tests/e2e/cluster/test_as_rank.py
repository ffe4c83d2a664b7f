"""`shoal bench --as-rank`, against the ranks of a real run."""

import json
import random

import pytest
from programs import BIN, run, set_flags, write_config

RANKS, BATCH, BATCHES = 4, 50, 16  # The slices are unequal.
SHARDINGS = {
    "whole": "table",
    "rows": "row",
    "long": "row",
    "columns": "column",
    "near": "node_row",
    "copies": "replicated",
}
LONGEST = {"long": 60, "near": 20}
BYTES = ["bytes_inside_node", "bytes_between_nodes", "vector_bytes_between_nodes"]


def model(folder, device="cpu", records=BATCH * BATCHES):
    """Has every sharding, bags of any length from 0, a mean, and weighted ids."""
    draw = random.Random(1)

    def bag(name):
        ids = [int(300 * draw.random() ** 2) for _ in range(draw.randrange(LONGEST.get(name, 4)))]
        return "|".join(f"{id}:0.5" if name == "columns" else str(id) for id in ids)

    lines = [f"{i % 2},{i % 7},{','.join(map(bag, SHARDINGS))}\n" for i in range(records)]
    (folder / "train.csv").write_text(f"y,x,{','.join(SHARDINGS)}\n" + "".join(lines))
    tables = {name: {"sharding": sharding} for name, sharding in SHARDINGS.items()}
    tables["rows"]["pooling"] = "mean"
    tables["columns"] |= {"dim": 64, "features": [{"column": "columns", "weights": "inline"}]}
    config = {
        "device": device,
        "data": {"train": "train.csv", "label": "y", "numeric": ["x"]},
        "table_defaults": {"rows": 300, "dim": 16, "ids": "index", "pooling": "sum"},
        "tables": tables,
        "model": {"bottom": [16], "interaction": "concat", "top": [16]},
        "optimizer": {key: {"name": "adagrad", "lr": 0.01} for key in ("sparse", "dense")},
        "train": {"batch": BATCH},
    }
    return write_config(folder, config)


def bench(path, *flags):
    return json.loads(run("bench", path, "--rounds=1", "--json", *flags).stdout)


def bench_real_ranks(path, per_node, *flags):
    script = f'SHOAL_NODE=$((OMPI_COMM_WORLD_RANK / {per_node})) exec "$@"'
    command = [BIN / "shoal", "bench", path, "--rounds=1", "--json", *flags]
    return json.loads(run("-c", script, "sh", *command, program="/bin/sh", ranks=RANKS).stdout)


def launches(profile):
    """The first batch's operations in order, and then the means over all batches. The bytes of a
    lookup or an update count its distinct rows, and so depend on the ids themselves."""
    means = [kernel for phase in profile["phases"] for kernel in phase["kernels"]]
    return [(line["name"], line["bytes"], line["flops"]) for line in profile["operations"] + means]


@pytest.mark.parametrize("per_node", [4, 2, 3])
def test_launches_what_the_real_rank_does(tmp_path, per_node):
    path = model(tmp_path)
    # Links this slow make the planner send partial sums for short bags only where there are ids.
    flags = ["--profile", *set_flags({"cluster.link_inside": 1e-3, "cluster.link_between": 3e-4})]
    real = bench_real_ranks(path, per_node, *flags)
    expected = [launches(profile) for profile in real["rank_profiles"]]
    assert len(set(map(tuple, expected))) == RANKS
    names = {name for of_rank in expected for name, *_ in of_rank}
    assert {"the exchange of ids", "MovePartialSums", "UpdateRows", "UpdateReplicas"} <= names
    assert ("the exchange inside a node" in names) == (per_node < RANKS)

    imagined = [
        bench(path, f"--as-rank={rank}/{RANKS}", f"--ranks-per-node={per_node}", *flags)
        for rank in range(RANKS)
    ]
    assert [launches(result["profile"]) for result in imagined] == expected
    for key in BYTES:
        assert sum(result[key] for result in imagined) // RANKS == real[key]
    assert real["bytes_inside_node"] > 0
    assert (real["vector_bytes_between_nodes"] > 0) == (per_node < RANKS)


@pytest.mark.parametrize("precision, wire", [("fp32", "auto"), ("bf16", "fp16"), ("fp8", "auto")])
def test_reports_a_rank_of_many(tmp_path, device, precision, wire):
    settings = {"model.precision": precision, "cluster.wire_dtype": wire, "model.top": [64, 64]}
    flags = ["--ranks-per-node=8", *set_flags(settings)]
    path = model(tmp_path, device)
    result = bench(path, "--as-rank=9/20", "--profile", *flags)
    assert (result["as_rank"], result["ranks"], result["nodes"]) == (9, 20, 3)
    assert 0 < result["vector_bytes_between_nodes"] < result["bytes_between_nodes"]
    assert result["bytes_between_nodes"] < result["exchanged_bytes"]
    assert result["projected_step_ms"] > max(result["step_ms"], result["host_ms"])
    assert min(result["host_ms"], result["last_loss"]) > 0


def test_the_projection_follows_the_links(tmp_path):
    flags = [model(tmp_path), "--as-rank=0/4", "--ranks-per-node=2"]
    result = bench(*flags, "--set=cluster.link_between=1e-5")
    assert result["projected_step_ms"] > 0.5 * result["bytes_between_nodes"] / 10
    assert "projection" in run("bench", *flags, "--rounds=1").stdout


def test_the_slowest_rank_has_the_long_bags(tmp_path):
    # The widest table comes first, so that the busiest need not be on rank 0.
    config = {
        "device": "cpu",
        "data": {"format": "synthetic", "synthetic": {"bags": {"long": 200}}},
        "table_defaults": {"rows": 100, "dim": 16, "sharding": "table"},
        "tables": {"large": {"rows": 100000}, "long": {}, "short": {}},
        "model": {"interaction": "concat"},
        "optimizer": {key: {"name": "sgd", "lr": 0.01} for key in ("sparse", "dense")},
        "train": {"batch": 30},
    }
    path = write_config(tmp_path, config)
    plan = json.loads(run("plan", path, "--ranks=3", "--json").stdout)
    owner = plan["tables"]["long"]["shards"][0]["rank"]
    assert bench(path, "--as-rank=slowest/3")["as_rank"] == owner


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--as-rank=3"], "R/N or slowest/N"),
        (["--as-rank=fastest/4"], "R/N or slowest/N"),
        (["--as-rank=1/4/2"], "R/N or slowest/N"),
        (["--as-rank", ""], "R/N"),
        (["--as-rank=4/4"], "0 to 3"),
        (["--as-rank=-1/4"], "0 to 3"),
        (["--as-rank=0/1"], "2 to 4096"),
        (["--as-rank=slowest/5000"], "2 to 4096"),
        (["--ranks-per-node=2"], "requires --as-rank"),
        (["--as-rank=0/4", "--set=tables.whole.placement=host"], "host memory"),
        (["--as-rank=0/4", "--set=tuning.mode=tune"], "tuning.mode"),
        (["--as-rank=0/4", f"--set=train.batch={2 * BATCH}"], "and the data has 8"),
    ],
)
def test_refusals(tmp_path, flags, cause):
    assert cause in run("bench", model(tmp_path), *flags, status=2).stderr


def test_is_refused_under_a_launcher(tmp_path):
    error = run("bench", model(tmp_path), "--as-rank=0/4", ranks=2, status=2).stderr
    assert "without a launcher" in error

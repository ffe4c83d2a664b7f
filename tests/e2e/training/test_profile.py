"""`shoal bench --profile`: its work is counted here from the config and the data."""

import json
import random

import pytest
from programs import run, write_config

BATCH, DIM, BATCHES = 64, 32, 16


def model(folder, device):
    """Also returns the mean number of distinct rows in a batch."""
    draw = random.Random(1)
    records = [(draw.randrange(40), draw.randrange(900)) for _ in range(BATCH * BATCHES)]
    lines = [f"{i % 2},{i % 7},{a},{b}\n" for i, (a, b) in enumerate(records)]
    (folder / "train.csv").write_text("y,x,a,b\n" + "".join(lines))
    batches = [records[start : start + BATCH] for start in range(0, len(records), BATCH)]
    rows = sum(len(set(ids)) for batch in batches for ids in zip(*batch, strict=True))
    config = {
        "version": 1,
        "device": device,
        "data": {"train": "train.csv", "label": "y", "numeric": ["x"], "shuffle": 0},
        "table_defaults": {"dim": DIM, "ids": "index"},
        "tables": {"a": {"rows": 40}, "b": {"rows": 900}},
        "model": {
            "bottom": [DIM],
            "interaction": "cross",
            "cross": {"layers": 2, "rank": 64},
            "top": [128],
        },
        "optimizer": {key: {"name": "adam", "lr": 0.01} for key in ("sparse", "dense")},
        "train": {"batch": BATCH},
    }
    return write_config(folder, config), rows / BATCHES


@pytest.mark.parametrize("precision", ["fp32", "fp8", "int4"])
def test_work_and_bounds(tmp_path, device, precision):
    path, rows = model(tmp_path, device)
    flags = ["--profile", "--rounds=1", "--json", f"--set=model.precision={precision}"]
    profile = json.loads(run("bench", path, *flags).stdout)["profile"]
    kernels = [kernel for phase in profile["phases"] for kernel in phase["kernels"]]
    by_name = {kernel["name"]: kernel for kernel in kernels}

    # Three products a layer, but the first has no data gradient. Only int4 does not pad its input.
    weights = 2 * 2 * 3 * DIM * 64 + 3 * DIM * 128
    first = (8 + (1 if precision == "int4" else 8)) * DIM
    assert profile["flops"] == pytest.approx(2 * BATCH * (3 * weights + first))
    ids_and_vectors = 2 * BATCH * (8 + DIM * (4 if precision == "fp32" else 2))
    assert by_name["Lookup"]["bytes"] == pytest.approx(ids_and_vectors + rows * DIM * 4)
    assert by_name["UpdateRows"]["bytes"] == pytest.approx(ids_and_vectors + 2 * 3 * rows * DIM * 4)

    assert ("fp8" in profile["flops_per_s"]) == (precision == "fp8")
    for key in ("calls", "bytes", "ms", "bound_ms"):
        assert profile[key] == pytest.approx(sum(kernel[key] for kernel in kernels))
        assert profile[key] == pytest.approx(sum(phase[key] for phase in profile["phases"]))
    update = by_name["UpdateDense"]
    assert update["calls"] == 1 and update["ms"] > 0
    assert update["bound_ms"] == pytest.approx(1000 * update["bytes"] / profile["bytes_per_s"])
    assert profile["bound_ms"] > 1000 * profile["flops"] / max(profile["flops_per_s"].values())


def test_text_lists_the_phases_in_order(tmp_path, device):
    text = run("bench", model(tmp_path, device)[0], "--profile", "--rounds=1").stdout
    table = text.split("each kernel alone")[1].splitlines()[1:]
    assert [line.split("  ")[0] for line in table if not line.startswith(" ")] == [
        "next batch",
        "forward",  # It starts with the bottom layers.
        "lookup",
        "data gradients",
        "weight gradients",
        "row update",
        "dense update",
        "step",
    ]


def test_refuses_what_it_cannot_time(tmp_path):
    path, _ = model(tmp_path, "cpu")
    cached = ["--set=tables.b.placement=cached", "--set=tables.b.cache_fraction=0.5"]
    assert "host memory" in run("bench", path, "--profile", *cached, status=2).stderr


def test_only_cpu_ranks_can_be_several(tmp_path, device):
    path, _ = model(tmp_path, device)
    done = run("bench", path, "--profile", "--rounds=1", ranks=2, status=2 * (device == "cuda"))
    assert ("--as-rank" in done.stderr) == (device == "cuda")

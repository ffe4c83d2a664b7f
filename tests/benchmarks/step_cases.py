"""Times variants of the dcnv2 step, each beside its own floor, and prints a Markdown table."""

import argparse
import json
import tempfile
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import yaml
from harness import ROOT, print_header, print_row, shoal

BASE = ROOT / "configs" / "bench" / "dcnv2.yaml"
BATCHES = 16
OVERRIDES = {
    "as it is": {},
    "batch 2048": {"train.batch": 2048},
    "batch 65536": {"train.batch": 65536},
    "dim 16": {"table_defaults.dim": 16},
    "dim 64": {"table_defaults.dim": 64},
    "fp16 tables": {"table_defaults.dtype": "fp16"},
    # Its state triples the tables, which must still fit a card of 80 GB.
    "adam": {"optimizer.sparse.name": "adam", "optimizer.dense.name": "adam"}
    | {f"tables.C{i}.rows": 5_000_000 for i in (1, 10, 20, 21, 22)},
}


def ragged_batch(config, seed):
    """CSV lines whose bags have 0 to twice their usual length, with the synthetic zipf ids."""
    random, samples = np.random.default_rng(seed), config["train"]["batch"]
    columns = [(random.random(samples) < 0.25).astype(int).astype(str)]
    columns += [random.random(samples).round(3).astype(str) for _ in config["data"]["numeric"]]
    for name, table in config["tables"].items():
        ends = random.integers(2 * config["data"]["synthetic"]["bags"][name] + 1, size=samples)
        ends = ends.cumsum().tolist()
        ranks = ((table["rows"] + 1) ** random.random(ends[-1]) - 1).astype(np.int64)
        ids = list(map(str, (ranks * 2654435761 % table["rows"]).tolist()))
        columns.append(["|".join(ids[a:b]) for a, b in zip([0, *ends], ends, strict=False)])
    return "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def ragged_bags(config, folder):
    path, numeric = folder / "ragged.csv", config["data"]["numeric"]
    with Pool() as pool, path.open("w") as file:
        file.write(",".join(["label", *numeric, *config["tables"]]) + "\n")
        file.writelines(pool.starmap(ragged_batch, [(config, seed) for seed in range(BATCHES)]))
    config["data"] = {"train": str(path), "label": "label", "numeric": numeric, "shuffle": 0}
    config["data"]["numeric_scaling"] = "none"
    config["table_defaults"]["ids"] = "index"


def small_tables(config, _folder):
    del config["data"]["synthetic"]["bags"]
    config["table_defaults"]["dim"] = 16
    config["tables"] = {f"C{i}": {"rows": 10_000} for i in range(500)}


REWRITES = {"ragged bags": ragged_bags, "500 small tables": small_tables}


def bench(case, folder):
    config = yaml.safe_load(BASE.read_text())
    if case in REWRITES:
        REWRITES[case](config, folder)
    path = folder / "case.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    flags = [f"--set={key}={value}" for key, value in OVERRIDES.get(case, {}).items()]
    result = shoal("bench", path, "--profile", *flags)
    step, profile = result["step_ms"], result["profile"]
    kernels = [kernel for phase in profile["phases"] for kernel in phase["kernels"]]
    above, name = max((kernel["ms"] - kernel["bound_ms"], kernel["name"]) for kernel in kernels)
    floor = profile["bound_ms"]
    print_row(case, step, floor, step / floor, f"`{name}`, {1000 * above:.0f}")
    return profile


def from_files(folder, batches=256, epochs=8):
    """Trains on a converted file in the page cache, and evaluates on it after each epoch."""
    headline = shoal("bench", BASE, "--profile")
    records = f"--set=data.synthetic.records={batches * headline['batch']}"
    converted = shoal("convert", BASE, "--out=data", records, cwd=folder)
    keys = [f"data.eval={folder}/data/train.shoal", f"train.epochs={epochs}"]
    flags = (f"--set={key}" for key in (*keys, "checkpoint.enabled=false"))
    run = shoal("train", converted["config"], *flags, cwd=folder)
    bounds = {phase["name"]: phase["bound_ms"] for phase in headline["profile"]["phases"]}
    for name, seconds, floor in (
        ("`train` from a file", run["train_seconds"], sum(bounds.values())),
        ("its evaluation", run["seconds"]["evaluation"], bounds["lookup"] + bounds["forward"]),
    ):
        step = 1000 * seconds / run["steps"]
        print_row(name, step, floor, step / floor, "")
    return run


def main():
    cases = [*OVERRIDES, *REWRITES, "files"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=cases)
    parser.add_argument("--json", type=Path, help="also write the whole profiles here")
    args = parser.parse_args()
    print_header("Case", "Step, ms", "Floor, ms", "Ratio", "Furthest above its bound, µs")
    results = {}
    for case in args.case or cases:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            results[case] = from_files(folder) if case == "files" else bench(case, folder)
        if args.json:
            args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()

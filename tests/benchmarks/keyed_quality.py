"""Trains `dcnv2` for an epoch of 16M generated rows, with keyed tables and with hashed ones.

Each hashed table gets the memory of its keyed table and that table's index. A third run spreads the
same total so that small tables have spare rows. Exits 1 unless the first run beats the second by
0.01 AUC.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import yaml
from criteo_like import write_log
from harness import ROOT, print_header, print_row, shoal

LEAST_GAINED_AUC = 0.01


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=16)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each file")
    parser.add_argument("--most-keys", type=int, default=10_000_000, help="in each table")
    parser.add_argument("--min-count", type=int, default=2)
    parser.add_argument("--set", action="append", default=[], help="a config key for all runs")
    return parser.parse_args()


def base_config(data):
    config = yaml.safe_load((ROOT / "configs/bench/dcnv2.yaml").read_text())
    config["data"] = data
    config["optimizer"] = {
        "sparse": {"name": "rowwise_adagrad", "lr": 0.02},
        "dense": {"name": "adam", "lr": 0.001},
    }
    config["checkpoint"] = {"enabled": False}
    return config


def measure(folder, config, settings, title, tables):
    """Prints a row. Returns the AUC, and each table as `shoal plan` describes it."""
    path = folder / "model.yaml"
    path.write_text(json.dumps(config | {"tables": tables}))
    flags = [f"--set={setting}" for setting in settings]
    planned = shoal("plan", path, *flags)["tables"]
    result = shoal("train", path, *flags, cwd=folder)
    keyed = result.get("keyed_tables", {}).values()
    counts = [
        sum(table[name] for table in keyed) if keyed else ""
        for name in ("keys", "admitted", "evicted", "refused")
    ]
    memory = sum(table["bytes"] + table["index_bytes"] for table in planned.values())
    rows = sum(table["rows"] for table in tables.values())
    print_row(title, f"{result['eval']['auc']:.4f}", rows, memory / 1e9, *counts)
    return result["eval"]["auc"], planned


def spread(rows):
    """The same total, in proportion to the square roots. That evens out what a row gains."""
    scale = sum(rows.values()) / sum(map(math.sqrt, rows.values()))
    return {name: math.ceil(scale * math.sqrt(count)) for name, count in rows.items()}


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = base_config(write_log(folder, options.files, options.rows))

        def train(title, rows, **keys):
            tables = {table: {"rows": count, **keys} for table, count in rows.items()}
            return measure(folder, config, options.set, title, tables)

        print_header("Tables", "AUC", "Rows", "GB", "Keys", "Admitted", "Evicted", "Refused")
        rows = {name: min(t["rows"], options.most_keys) for name, t in config["tables"].items()}
        keyed, planned = train("Keyed", rows, ids="key", min_count=options.min_count)
        for table, size in planned.items():
            rows[table] = math.ceil(rows[table] * (1 + size["index_bytes"] / size["bytes"]))
        hashed, _ = train("Hashed, each with the same memory", rows)
        train("Hashed, with spare rows in the small ones", spread(rows))
    gain = keyed - hashed
    sys.exit(f"keys gain only {gain:.4f} AUC" if gain < LEAST_GAINED_AUC else 0)


if __name__ == "__main__":
    main()

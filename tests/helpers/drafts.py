"""Writes small logs, and runs `shoal init` and `shoal train` on them."""

import csv
import json
import random

import yaml
from programs import run


def write_columns(path, columns, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(columns), *zip(*columns.values(), strict=True)])


def small_log(rows=300, label=lambda clicked: clicked, seed=0):
    draw = random.Random(seed)
    shops = [draw.randrange(8) for _ in range(rows)]
    return {
        "y": [label(int(draw.random() < (0.15, 0.85)[shop % 2])) for shop in shops],
        "shop": [f"s{shop}" for shop in shops],
        "cost": [round(draw.uniform(0, 9), 2) for _ in shops],
    }


def init(folder, *args, data="log.csv", label="y", **options):
    done = run("init", data, "--label", label, "--json", "--force", *args, cwd=folder, **options)
    result = json.loads(done.stdout)
    if "error" not in result:
        result["parsed"] = yaml.safe_load(result["yaml"])
    return {**result, "stderr": done.stderr}


def train(folder, *args):
    return json.loads(run("train", *args, "--json", "--set=device=cpu", cwd=folder).stdout)


def draft(folder, columns, *args, **options):
    write_columns(folder / "log.csv", columns)
    return init(folder, *args, **options)


def uses(result):
    """By column: number, id, both, bag, or why it is left out."""
    found = {name: "bag" if table["bag"] else "id" for name, table in result["tables"].items()}
    found |= {name: "both" if name in found else "number" for name in result["numeric"]}
    return found | result["left_out"]


def numeric_entries(result):
    entries = result["parsed"]["data"].get("numeric", [])
    entries = [{"column": entry} if isinstance(entry, str) else entry for entry in entries]
    return {entry["column"]: entry for entry in entries}

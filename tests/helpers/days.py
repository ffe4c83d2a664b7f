"""Trains day after day, and reads exports and deltas with NumPy, by docs/reference/formats.md."""

import csv
import json

import numpy as np
import safetensors
from programs import run, train

# `shop` is an index table that shrinks and grows again, and `user` changes its capacity.
SHOP_ROWS = [60, 90, 50, 80, 80]
USER_ROWS = [1500, 1500, 1200, 2000, 2000]


def day_config():
    adagrad = {"name": "adagrad", "lr": 0.05}
    return {
        "seed": 3,
        "device": "cpu",
        "data": {"numeric": ["price"]},
        "table_defaults": {"dim": 16, "init_range": 0.1},
        "tables": {
            "user": {"ids": "key", "rows": USER_ROWS[0]},
            "tags": {"ids": "key", "rows": 5000, "ttl_steps": 12, "pooling": "mean"},
            "item": {"rows": 30000},
            "shop": {"ids": "index", "rows": SHOP_ROWS[0]},
        },
        "model": {"blocks": {"deep": {"op": "mlp", "in": ["numeric", "features"], "widths": [16]}}},
        "tasks": {"prediction": {"label": "label", "wide": True}},
        "optimizer": {"sparse": adagrad, "dense": adagrad},
        "train": {"batch": 128},
    }


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def day_rows(day, count, seed=0):
    """Half of a day's users and tags are new, and a quarter of the old ones never come back."""
    random = np.random.default_rng([day, seed])
    rows = []
    for _ in range(count):
        user = 600 * day + random.integers(1200)
        tags = 500 * day + random.integers(1000, size=random.integers(4))
        rows.append(
            {
                "label": int(random.random() < 0.2 + 0.6 * (user % 2)),
                "price": round(random.random() * 9, 2),
                "user": f"user{user}",
                "tags": "|".join(f"tag{tag}" for tag in tags),
                "item": f"item{random.integers(3000)}",
                "shop": random.integers(min(SHOP_ROWS)),
            }
        )
    return rows


def train_days(folder, config, files, overrides_of=lambda day: {}):
    """Each day starts from the day before. Returns the runs, and train's JSON for each."""
    runs, results = [], []
    for day, file in enumerate(files):
        overrides = {"data.train": str(file), "output": f"run{day}", **overrides_of(day)}
        if runs:
            overrides["checkpoint.init_from"] = str(runs[-1])
        results.append(train(folder, config, overrides))
        runs.append(folder / f"run{day}")
    return runs, results


def export_to(model, out, *flags):
    return json.loads(run("export", model, "--out", out, "--json", *flags).stdout)


def export_days(runs, folder, *flags):
    """Writes full0, full1, ... and the chain day0, day1, ... Returns the JSON of the deltas."""
    for day, model in enumerate(runs):
        export_to(model, folder / f"full{day}", *flags)
    export_to(runs[0], folder / "day0", *flags)
    return [
        export_to(model, folder / f"day{day + 1}", "--since", folder / f"day{day}")
        for day, model in enumerate(runs[1:])
    ]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def arrays_of(folder):
    """The tables' tensors. The file leaves out those without rows."""
    with safetensors.safe_open(folder / "model.safetensors", "np") as file:
        return {
            tensor["name"]: file.get_tensor(tensor["name"]) if tensor["pieces"] else np.zeros(0)
            for tensor in manifest_of(folder)["tensors"]
            if tensor["name"].startswith("tables.")
        }


def rows_of(arrays, table):
    """A full export's table, as the bytes of each key's or row number's row."""
    weight = arrays[f"tables.{table}.weight"]
    ids = arrays.get(f"tables.{table}.keys", np.arange(len(weight)))
    return dict(zip(ids.ravel().tolist(), map(np.ndarray.tobytes, weight), strict=True))


def changes_of(arrays, table):
    """A delta's table, as such a dictionary and a set of removed keys."""
    if (keys := arrays.get(f"tables.{table}.changed_keys")) is not None:
        ids = keys.ravel().tolist()
    else:
        ids, gap, shift = [], 0, 0
        for byte in arrays[f"tables.{table}.changed_gaps"].ravel().tolist():
            gap, shift = gap | (byte & 127) << shift, shift + 7
            if byte < 128:
                ids.append(gap + (ids[-1] + 1 if ids else 0))
                gap = shift = 0
    rows = map(np.ndarray.tobytes, arrays[f"tables.{table}.changed_weight"])
    removed = arrays.get(f"tables.{table}.removed_keys", np.zeros(0))
    return dict(zip(ids, rows, strict=True)), set(removed.ravel().tolist())

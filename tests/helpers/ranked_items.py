"""A small model with a next_item, a retrieval and a binary task, and what it should rank."""

import csv

import numpy as np
import pyarrow.parquet as pq
from keyed_runs import key_of, read_stored, weights_of
from programs import run, set_flags

ITEMS = 60
ADAGRAD = {"name": "adagrad", "lr": 0.02}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def draw_visits(count, seed, items=ITEMS):
    """Histories that mostly go up in small steps: empty, short and over-long, and with repeats."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        steps = random.integers(-1, 4, random.integers(0, 12))
        history = (random.integers(items) + np.cumsum(steps)) % items
        user = random.integers(20)
        item = (3 * user + random.integers(12)) % items
        rows.append(
            {
                "user": user,
                "seen": "|".join(map(str, history)),
                "item": item,
                "kind": f"k{item % 5}",
                "clicked": random.integers(2),
                "weight": random.choice([0, 0.5, 1, 3]),
                "part": random.choice(["a", "b", "c"]),
            }
        )
    return rows


def visits_config(device, **item_table):
    sequence = {"column": "seen", "pooling": "none", "max_length": 5}
    return {
        "seed": 3,
        "device": device,
        "output": "run",
        "data": {"train": "train.csv", "eval": "test.csv", "weight": "weight", "bad_rows": "skip"},
        "table_defaults": {"dim": 12, "rows": 100, "ids": "key"},
        "tables": {
            "user": {"ids": "index"},
            "kind": {},
            "film": {"features": ["item", sequence], **item_table},
        },
        "model": {
            "precision": "fp32",
            "blocks": {
                "encoder": {"op": "hstu", "in": "seen", "layers": 1, "heads": 1},
                "taste": {"op": "linear", "in": "user", "width": 10},
                "offer": {"op": "linear", "in": ["item", "kind"], "width": 10},
            },
        },
        "tasks": {
            "next": {"loss": "next_item", "in": "encoder", "items": "seen", "negatives": 16},
            "click": {"label": "clicked", "in": "taste"},
            "pair": {"loss": "retrieval", "query": "taste", "candidate": "offer"},
        },
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.1},
            "dense": {"name": "adam", "lr": 0.01},
        },
        "train": {"batch": 64},
    }


def history_of(row):
    return [int(item) for item in row["seen"].split("|") if item]


def vectors_of(model, block, rows, folder, device, ranks=1):
    data, out = write_table(folder / "embedded.csv", rows), folder / "vectors.parquet"
    flags = ["--block", block, "--out", out, *set_flags({"device": device})]
    run("embed", model, data, *flags, ranks=ranks)
    return np.array(pq.read_table(out)["vector"].to_pylist())


def stored_items(model, ids):
    """The rows of the table `film` in a checkpoint, by id."""
    tensors = read_stored(model)
    weights = weights_of(tensors, "film").astype(np.float64)
    if "tables.film.keys" not in tensors:
        return dict(enumerate(weights))
    by_key = dict(zip(tensors["tables.film.keys"][:, 0].tolist(), weights, strict=True))
    return {id_: by_key[key_of(id_)] for id_ in ids if key_of(id_) in by_key}


def cosines(query, items):
    """Equal items get equal bits, which a matrix product would not promise."""
    norms = np.linalg.norm(query) * np.linalg.norm(items, axis=1)
    return (items * query).sum(axis=1) / np.where(norms > 0, norms, 1)

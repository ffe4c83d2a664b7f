"""A small click log that uses every kind of column, and a config for it."""

import csv
import random


def write_clicks(path, rows, seed=0):
    draw = random.Random(seed)
    records = []
    for _ in range(rows):
        user, item = draw.randrange(40), int(200 * draw.random() ** 3)
        history = [draw.randrange(200) for _ in range(draw.randrange(5))]
        records.append(
            {
                "clicked": int(draw.random() < (0.8 if (user + item) % 3 == 0 else 0.25)),
                "importance": draw.choice([0.5, 1, 2]),
                "price": draw.choice(["", round(draw.gauss(0, 30), 2)]),
                "age": draw.randrange(90),
                "user": f"user {user}",
                "item": item,
                "history": "|".join(map(str, history)),
                "dwell": "|".join(str(draw.randrange(1, 9) / 4) for _ in history),
                "tags": "|".join(draw.sample("abcdefg", draw.randrange(4))),
            }
        )
    write_records(path, records)
    return records


def write_records(path, records):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


def click_config(device):
    return {
        "seed": 3,
        "device": device,
        "data": {
            "train": "train.csv",
            "eval": "test.csv",
            "label": "clicked",
            "weight": "importance",
            "numeric": ["price", "age"],
            "numeric_scaling": "none",  # As the references in PyTorch. numeric_columns.py scales.
        },
        "table_defaults": {"dim": 8, "init_range": 0.5},
        "tables": {
            "user": {"rows": 97},
            "item": {
                "rows": 200,
                "ids": "index",
                "features": ["item", {"column": "history", "pooling": "mean", "weights": "dwell"}],
            },
            "tags": {"rows": 11},
        },
        "model": {"bottom": [13, 8], "interaction": "dot", "top": [17, 9], "precision": "fp32"},
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.05, "eps": 1e-3},
            "dense": {"name": "adagrad", "lr": 0.02, "eps": 1e-3},
        },
        "train": {"batch": 100},
    }

"""Small generated logs, and the command line's answers about them."""

import json

import numpy as np
import pandas as pd
from programs import run


def clicks(rows=3000, seed=0):
    """`user` and `item` decide most of a click, `price` some, and `noise` nothing."""
    random = np.random.default_rng(seed)
    user, item = random.integers(30, size=rows), random.integers(20, size=rows)
    price = random.integers(1, 4000, size=rows) / 4
    logit = 3.0 * (user % 2) + 2.0 * (item % 3 == 0) - price / 500 - 1.2
    clicked = random.random(rows) < 1 / (1 + np.exp(-logit))
    return pd.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "item": [f"i{number}" for number in item],
            "noise": [f"n{number}" for number in random.integers(5, size=rows)],
            "price": price,
            "clicked": clicked.astype(int),
            "seconds": 10.0 + item + random.integers(4, size=rows),
        }
    )


def config(device="cpu", **more):
    return {
        "device": device,
        "data": {"label": "clicked", "numeric": ["price"]},
        "table_defaults": {"ids": "key", "rows": 64, "dim": 8},
        "tables": {"user": {}, "item": {}, "noise": {}},
        "model": {"bottom": [8], "interaction": "concat", "top": [16]},
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.1},
            "dense": {"name": "adam", "lr": 0.01},
        },
        "train": {"batch": 128, "epochs": 2},
        **more,
    }


def two_tasks(device="cpu"):
    tasks = {"click": {"label": "clicked"}, "watch": {"label": "seconds", "loss": "squared"}}
    return config(device, data={"numeric": ["price"]}, tasks=tasks)


def command_line(*arguments):
    return json.loads(run(*arguments, "--json").stdout)

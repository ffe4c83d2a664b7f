"""A log with clicks, purchases and watch times, and a config that learns all three."""

import numpy as np
from clicks import write_records


def write_watch_log(path, rows, seed=0):
    """Few distinct inputs, so that predictions tie. Returns the columns, with NaN for no label."""
    draw = np.random.default_rng(seed)
    user = (60 * draw.random(rows) ** 2).astype(int)
    item = draw.integers(12, size=rows)
    clicked = (draw.random(rows) < 0.1 + 0.06 * item).astype(float)
    bought = np.where(clicked == 1, draw.random(rows) < 0.2 + 0.3 * (item % 3), np.nan)
    seconds = np.round(5e6 + 1e5 * (item + draw.normal(size=rows)))
    for label in clicked, bought, seconds:
        label[draw.random(rows) < 0.05] = np.nan
    columns = {
        "row": np.arange(rows),
        "clicked": clicked,
        "bought": bought,
        "seconds": seconds,
        "importance": draw.choice([0, 0.5, 1, 3], rows),
        "user": np.where(draw.random(rows) < 0.03, "", np.char.add("u", user.astype(str))),
        "session": draw.integers(rows // 3, size=rows),
        "item": item,
        "country": draw.choice(["10", "9", "Côte d'Ivoire", 'a "b", c', ""], rows),
    }
    cells = {
        name: ["" if cell != cell else cell for cell in values.tolist()]
        for name, values in columns.items()
    }
    rows = zip(*cells.values(), strict=True)
    write_records(path, [dict(zip(cells, row, strict=True)) for row in rows])
    return columns


def watch_config(device="cpu"):
    return {
        "seed": 3,
        "device": device,
        "output": "run",
        "data": {
            "train": "train.csv",
            "eval": "test*.csv",
            "weight": "importance",
            "group": "user",
        },
        "table_defaults": {"dim": 4, "init_range": 0.3},
        "tables": {"item": {"rows": 12, "ids": "index"}, "country": {"rows": 97}},
        "model": {"blocks": {"shared": {"op": "mlp", "in": "features", "widths": [16]}}},
        "tasks": {
            "click": {"label": "clicked"},
            "buy": {"label": "bought", "given": "click"},
            "watch": {"label": "seconds", "loss": "huber"},
        },
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.1},
            "dense": {"name": "adam", "lr": 0.02},
        },
        "train": {"batch": 100},
    }

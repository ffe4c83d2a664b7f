"""A click log with several labels, and models of blocks and tasks that score it."""

import copy
import random

import numpy as np
from clicks import click_config, write_clicks, write_records
from programs import run, set_flags, train
from scoring import read_rows

LABELS = ["clicked", "bought", "returned", "seconds"]

# Between them these have every block, activation and loss, a chain of `given`, and wide parts.
EXPERTS = {
    "model.blocks": {
        "dense": {"op": "mlp", "in": "numeric", "widths": [12, 8], "activation": "silu"},
        "experts": {
            "op": "experts",
            "in": ["dense", "features"],
            "count": 2,
            "per_task": 1,
            "levels": 2,
            "widths": [10],
            "activation": "gelu",
            "norm": "layer",
            "dropout": 0.1,
        },
    },
    "tasks": {
        "click": {"label": "clicked", "tower": [6], "wide": True},
        "watch": {"label": "seconds", "loss": "huber", "tower": [5], "wide": True},
        "buy": {"label": "bought", "given": "click"},
        "back": {"label": "returned", "given": "buy"},
    },
    "data.negative_rate": 0.25,
    "data.label": None,
}
INTERACTIONS = {
    "model.blocks": {
        "dense": {"op": "linear", "in": "numeric", "width": 8, "activation": "sigmoid"},
        "gate": {"op": "linear", "in": "user", "width": 1},
        "masked": {"op": "multiply", "in": ["dense", "gate", "tags"]},
        "sum": {"op": "add", "in": ["masked", "gate", "history"]},
        "dots": {"op": "dot", "in": ["sum", "features"]},
        "fm": {"op": "fm", "in": "features"},
        "all": {"op": "concat", "in": ["dots", "fm"]},
        "normed": {"op": "layer_norm", "in": "all"},
        "dropped": {"op": "dropout", "in": "normed", "rate": 0.2},
        "full": {"op": "cross", "in": "dropped", "layers": 2},
        "low": {"op": "cross", "in": "full", "layers": 1, "rank": 3},
    },
    "tasks": {
        "watch": {"label": "seconds", "loss": "squared", "in": "full"},
        "click": {"label": "clicked"},
    },
    "data.label": None,
}


def write_sessions(path, rows, seed=0):
    draw, records = random.Random(seed), write_clicks(path, rows, seed)
    for record in records:
        record["bought"] = int(draw.random() < 0.5) if record["clicked"] else ""
        record["returned"] = int(draw.random() < 0.5) if record["bought"] else ""
        record["seconds"] = round(300 + 2 * record["age"] + draw.gauss(0, 20), 1)
        record["session"] = draw.randrange(20)
    write_records(path, records)
    return records


def session_config(device, changes):
    """The click config with these changes, whose keys are paths. None removes a key."""
    config = click_config(device)
    if "model.blocks" in changes:
        config["model"] = {"precision": "fp32"}
    for path, value in copy.deepcopy(changes).items():
        *sections, key = path.split(".")
        section = config
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
        if value is None:
            del section[key]
    return config


def train_sessions(folder, changes, device="cpu", **options):
    """Leaves folder/run. Returns train's JSON, and the records of folder/test.csv."""
    write_sessions(folder / "train.csv", 500)
    records = write_sessions(folder / "test.csv", 150, seed=1)
    return train(folder, session_config(device, {"output": "run", **changes}), **options), records


def columns_of(text):
    rows = read_rows(text)
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def predict_tasks(model, data, device="cpu", overrides=None, **options):
    flags = set_flags({"device": device, **(overrides or {})})
    return columns_of(run("predict", model, data, *flags, **options).stdout)


def assert_same_tasks(actual, expected, tolerance=1e-5):
    """The tolerance of a regression is relative to its typical value."""
    assert list(actual) == list(expected)
    for name, values in expected.items():
        bound = tolerance * max(1, np.abs(values).mean())
        assert np.std(values) > 3 * bound, name
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=bound, err_msg=name)

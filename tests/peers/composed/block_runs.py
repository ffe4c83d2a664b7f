"""Trains and scores a model of blocks through the command line."""

import csv
import io

import numpy as np
from exports import read_tensors
from programs import run, train


def train_to_tensors(folder, config, overrides=None, ranks=1):
    """Returns the result, and the tensors of the last checkpoint."""
    output = folder / f"run-{len(list(folder.glob('run-*')))}"
    result = train(folder, config, {"output": str(output), **(overrides or {})}, ranks=ranks)
    tensors = read_tensors(output / "last")
    return result | {"last": output / "last"}, {n: x.double().numpy() for n, x in tensors.items()}


def initial_tensors(folder, config):
    overrides = {"train.max_steps": 0, "data.eval": None, "device": "cpu"}
    return train_to_tensors(folder, config, overrides)[1]


def predict_tasks(model, data, device):
    text = run("predict", model, data, f"--set=device={device}").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}

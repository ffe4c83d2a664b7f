"""Makes exports, and reads saved models with Python's safetensors."""

import csv
import io
import json

import numpy as np
import safetensors.torch
import torch
from clicks import click_config, write_clicks
from programs import run, train

TABLE_TYPES = ["fp32", "fp16", "int8", "int4", "int2"]


def train_clicks(folder, overrides=None, config=None, **options):
    """Returns the checkpoint. `folder` also gets test.csv."""
    folder.mkdir(exist_ok=True)
    write_clicks(folder / "train.csv", 600)
    write_clicks(folder / "test.csv", 150, seed=1)
    result = train(folder, config or click_config("cpu"), overrides, **options)
    return folder / result["checkpoint"]


def export(model, out, tables="fp32", dense="fp32", form="safetensors", **options):
    flags = ["--out", out, "--tables", tables, "--dense", dense, "--format", form, "--json"]
    return json.loads(run("export", model, *flags, **options).stdout)


def predict(model, data, device="cpu"):
    rows = csv.DictReader(io.StringIO(run("predict", model, data, f"--set=device={device}").stdout))
    return np.array([float(row["prediction"]) for row in rows])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_tensors(folder):
    """Every tensor of a checkpoint or an export, put together from its pieces."""
    manifest = json.loads((folder / "manifest.json").read_bytes())
    files = {f["name"]: safetensors.torch.load_file(folder / f["name"]) for f in manifest["files"]}
    tensors = {}
    for tensor in manifest["tensors"]:
        name = tensor["name"]
        pieces = [(piece["start"], files[piece["file"]][name]) for piece in tensor["pieces"]]
        tensors[name] = whole = torch.empty(tensor["shape"], dtype=pieces[0][1].dtype)
        for (row, col), values in pieces:
            whole[row : row + values.shape[0], col : col + values.shape[1]] = values
    return tensors

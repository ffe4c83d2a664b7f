"""Trains and exports models to score with, and reads what `shoal predict` writes."""

import csv
import io
import json

import numpy as np
from clicks import click_config, write_clicks
from programs import run, set_flags, train


def train_clicks(folder, overrides=None, device="cpu", config=None, **options):
    """Leaves folder/run. Returns train's JSON, and the records of folder/test.csv."""
    write_clicks(folder / "train.csv", 500)
    records = write_clicks(folder / "test.csv", 333, seed=1)
    overrides = {"output": "run", **(overrides or {})}
    return train(folder, config or click_config(device), overrides, **options), records


def export(model, out, tables="fp32", dense="fp32"):
    run("export", model, "--out", out, "--tables", tables, "--dense", dense)
    return out


def read_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def predict(model, *data, device="cpu", overrides=None, **options):
    flags = set_flags({"device": device, **(overrides or {})})
    rows = read_rows(run("predict", model, *data, *flags, **options).stdout)
    return np.array([float(row["prediction"]) for row in rows])


def evaluate(model, *data, device="cpu", overrides=None, **options):
    flags = set_flags({"device": device, **(overrides or {})})
    return json.loads(run("eval", model, *data, "--json", *flags, **options).stdout)


def flip_table_byte(model, name="tables.item.weight"):
    """Changes the lowest bit of the tensor's first value, and returns the file."""
    for file in model.glob("*.safetensors"):
        data = bytearray(file.read_bytes())
        end = 8 + int.from_bytes(data[:8], "little")
        if entry := json.loads(data[8:end]).get(name):
            data[end + entry["data_offsets"][0]] ^= 1
            file.write_bytes(data)
            return file
    raise KeyError(name)

"""A log with awkward numeric columns, and their scaling and bins in float64."""

import json

import numpy as np
import pyarrow.parquet as pq
from clicks import write_records
from programs import run

NUMERIC = [
    {"column": "year", "bins": 5},
    {"column": "price", "bins": 4, "missing_flag": True, "transform": "log_plus_3"},
    {"column": "rate", "transform": "log_clamped"},
    {"column": "vector", "width": 2, "bins": 2, "transform": "none"},
    "constant",
    {"column": "empty", "bins": 2},
]
TRANSFORMS = {
    "signed_log1p": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "log_clamped": lambda x: np.log1p(np.maximum(x, 0)),
    "log_plus_3": lambda x: np.log(np.maximum(x + 3, 1)),
    "none": lambda x: x,
}


def write_numbers(path, rows, seed=0, shift=0):
    draw = np.random.default_rng(seed)
    records = []
    for _ in range(rows):
        year, vector = draw.normal(2000 + shift, 9), draw.normal([shift, -500], [1, 20])
        records.append(
            {
                "clicked": int(draw.random() < (0.8 if year > 2000 + shift else 0.2)),
                "importance": 1,
                "user": f"user {draw.integers(20)}",
                "year": round(year, 3),
                "price": "" if draw.random() < 0.3 else round(draw.lognormal(3, 1), 4),
                "rate": draw.random() * 10.0 ** draw.integers(-9, -6),
                "vector": "" if draw.random() < 0.2 else f"{vector[0]:.5f}|{vector[1]:.4f}",
                "constant": 7,
                "empty": "",
            }
        )
    write_records(path, records)
    return records


def numbers_config(device="cpu", numeric=NUMERIC, **data):
    adagrad = {"name": "adagrad", "lr": 0.05, "eps": 1e-3}
    return {
        "device": device,
        "data": {"train": "train.csv", "label": "clicked", "numeric": numeric, **data},
        "tables": {"user": {"rows": 31, "dim": 4}},
        "model": {"bottom": [6], "interaction": "concat", "top": [5], "precision": "fp32"},
        "optimizer": {"sparse": adagrad, "dense": adagrad},
        "train": {"batch": 100},
    }


def as_fp32(values):
    return np.array(values, np.float32).astype(np.float64)


def transformed(entry, element, records):
    """The values, with the transform of 0 for missing ones, and which those are."""
    cells = [str(record[entry["column"]]) for record in records]
    raw = as_fp32([cell.split("|")[element] if cell else "nan" for cell in cells])
    transform = TRANSFORMS[entry.get("transform", "signed_log1p")]
    return as_fp32(transform(np.nan_to_num(raw))), np.isnan(raw)


def expected_inputs(numeric, train, records, scaling="standard"):
    """The value `numeric` for `records`, of a model that was trained on columns without ties."""
    columns = []
    for entry in ({"column": e} if isinstance(e, str) else e for e in numeric):
        for element in range(entry.get("width", 1)):
            seen, gaps = transformed(entry, element, train)
            seen = np.zeros(1) if gaps.all() else seen[~gaps]
            x, missing = transformed(entry, element, records)
            deviation = seen.std() if np.ptp(seen) > 0 else 1
            scaled = np.where(missing, 0, (x - as_fp32(seen.mean())) / deviation)
            columns.append(scaled if scaling == "standard" else x)
            bins = entry.get("bins", 0)
            edges = np.unique(as_fp32(np.quantile(seen, np.linspace(0, 1, bins + 1))))
            for low, high in zip(edges[:-1], edges[1:], strict=True):
                here, there = (np.clip((v - low) / (high - low), 0, 1) for v in (x, seen))
                columns.append(np.where(missing, 0, here - there.mean()))
            columns += [np.zeros(len(x))] * (bins + 1 - len(edges))
        if entry.get("missing_flag"):
            columns.append(missing)
    return np.stack(columns, 1)


def model_inputs_of(model, data, *flags):
    """The value `numeric`, as Shoal computes it."""
    out = data.with_suffix(".inputs.parquet")
    out.unlink(missing_ok=True)
    run("embed", model, data, "--block=numeric", "--out", out, *flags)
    return np.array(pq.read_table(out)["vector"].to_pylist())


def stored_inputs(model):
    return json.loads(run("inspect", model, "--json").stdout)["numeric"]

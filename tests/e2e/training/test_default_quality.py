"""What unedited `init` and `train` learn, as tests/benchmarks/quality.py measures it."""

import subprocess
import sys

import numpy as np
import pandas as pd
from programs import ROOT


def quality(*flags):
    """The rows of the benchmark's table, by data set."""
    command = [sys.executable, ROOT / "tests/benchmarks/quality.py", *flags]
    lines = subprocess.check_output(command, text=True, timeout=900).splitlines()
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(names, row, strict=True)) for row in rows}


def auc(row, column="Shoal"):
    return float(row[column].split()[0])


def test_a_planted_log_is_learnt_beside_the_peers(tmp_path):
    """Only a model with interactions can find the part that needs both ids."""
    rng, rows = np.random.default_rng(0), 12_000
    shops, items = rng.normal(size=(2, 20)), rng.normal(size=(2, 30))
    shop, item, price = rng.integers(20, size=rows), rng.integers(30, size=rows), rng.random(rows)
    logit = 0.5 * items[0, item] + 1.5 * shops[1, shop] * items[1, item] + np.cos(6 * price)
    log = pd.DataFrame({"shop": shop, "item": item, "price": 1000 + price.round(3)})
    log["timestamp"] = 1_700_000_000 + 61 * np.arange(rows)
    log["label"] = (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    log[:8000].to_csv(tmp_path / "train.csv", index=False)
    log[8000:].to_csv(tmp_path / "test.csv", index=False)
    files = [f"--{name}={tmp_path / name}.csv" for name in ("train", "test")]
    (row,) = quality(*files, "--seeds=1", "--set=device=cpu").values()
    assert row["Split"] == "time"
    assert auc(row) > auc(row, "LightGBM") > auc(row, "Logistic") + 0.05 > 0.6


def test_the_public_data(real_data, device):
    rows = quality(f"--data={real_data}", "--no-peers", f"--set=device={device}")
    least = {"movielens_small": 0.78, "movietweetings": 0.767, "census": 0.953, "coupon": 0.825}
    assert all(auc(rows[name]) >= bound for name, bound in least.items()), rows
    for name in ("movielens_small", "movietweetings"):  # Their test files come later.
        assert auc(rows[name], "Reported") < auc(rows[name]) + 0.02, rows

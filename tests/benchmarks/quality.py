"""Prints the test AUC and seconds of unedited `init` and `train`, beside LightGBM and a logistic
regression.

All three learn from the same rows and columns, choose their settings on the split that `init`
chose, and are judged on a test file that none has seen. Without `--train`, the data sets are the
public ones under `--data`.
"""

import argparse
import os
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml
from criteo_like import write_log
from harness import print_header, print_row, shoal
from sklearn.metrics import roc_auc_score

# By folder: the label, and a column that would be another label.
PUBLIC = {
    "movielens_small": ("label", None),
    "movietweetings": ("label", None),
    "census": ("income", "never_married"),
    "coupon": ("label", None),
}


@dataclass
class DataSet:
    name: str
    train: Path
    test: Path
    label: str
    drop: str | None = None


def public_sets(folder):
    return [
        DataSet(name, folder / name / "train.csv.gz", folder / name / "test.csv.gz", *keys)
        for name, keys in PUBLIC.items()
    ]


def read_table(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def draft(data, folder):
    """Runs `init`, and returns its JSON."""
    drop = ["--drop", data.drop] if data.drop else []
    return shoal("init", data.train.resolve(), "--label", data.label, *drop, cwd=folder)


def train_shoal(data, folder, seed, settings=()):
    """Returns the AUC that `train` reports, the predictions for the test file, and the seconds."""
    run, scores = folder / f"run{seed}", folder / f"scores{seed}.parquet"
    flags = [f"--set={setting}" for setting in (f"seed={seed}", f"output={run}", *settings)]
    start = time.perf_counter()
    result = shoal("train", *flags, cwd=folder)
    seconds = time.perf_counter() - start
    shoal("predict", run, data.test.resolve(), "--out", scores)
    return result["eval"]["auc"], read_table(scores)["prediction"], seconds


def peer_cells(drafted, train, test, labels):
    from quality_peers import fit_lightgbm, fit_logistic, held_out_rows  # Needs LightGBM.

    held_out = held_out_rows(train, yaml.safe_load(drafted["yaml"])["data"]["holdout"])
    for fit in (fit_lightgbm, fit_logistic):
        start = time.perf_counter()
        scores = fit(drafted, train, held_out, test)
        yield from (f"{roc_auc_score(labels, scores):.4f}", f"{time.perf_counter() - start:.1f}")


def compare(data, folder, options):
    start = time.perf_counter()
    drafted = draft(data, folder)
    init_seconds = time.perf_counter() - start
    test = read_table(data.test)
    labels = test[data.label].astype(float)
    runs = [train_shoal(data, folder, seed, options.set) for seed in range(options.seeds)]
    aucs = [roc_auc_score(labels, scores) for _, scores, _ in runs]
    cells = [
        f"{statistics.mean(reported for reported, _, _ in runs):.4f}",
        f"{statistics.mean(aucs):.4f} ± {(max(aucs) - min(aucs)) / 2:.4f}",
        f"{init_seconds:.1f} + {statistics.mean(seconds for _, _, seconds in runs):.1f}",
    ]
    if not options.no_peers:
        cells += peer_cells(drafted, read_table(data.train), test, labels)
    print_row(data.name, drafted["rows"], drafted["split"]["kind"], *cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SHOAL_DATA_DIR"))
    parser.add_argument("--train", type=Path, action="append", help="a CSV or Parquet file")
    parser.add_argument("--test", type=Path, action="append", default=[], help="for each --train")
    parser.add_argument("--label", default="label", help="their column of 0 and 1")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="a config key for Shoal's runs")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--generated", action="store_true", help="Shoal alone, on 16M rows")
    options = parser.parse_args()
    options.no_peers |= options.generated
    if len(options.train or ()) != len(options.test):
        parser.error("each --train needs one --test")
    if not (options.train or options.data or options.generated):
        parser.error("needs --data, SHOAL_DATA_DIR or --train")
    return options


def main():
    options = parse_options()
    pairs = zip(options.train or (), options.test, strict=True)
    sets = [DataSet(str(train), train, test, options.label) for train, test in pairs]
    peers = () if options.no_peers else ("LightGBM", "s", "Logistic", "s")
    print_header("Data", "Rows", "Split", "Reported", "Shoal", "s", *peers)
    with tempfile.TemporaryDirectory() as log:
        if options.generated:
            files = write_log(Path(log))
            sets = [DataSet("criteo_like", Path(files["train"]), Path(files["eval"]), "label")]
        for data in sets or public_sets(options.data):
            with tempfile.TemporaryDirectory() as folder:
                compare(data, Path(folder), options)


if __name__ == "__main__":
    main()

"""Trains `dlrm` for an epoch on raw files in the page cache, and compares that with `shoal bench`.

With --bytes, four ranks train a tiny model on the CPU instead, and say what share each has read.
"""

import argparse
import gzip
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import yaml
from criteo_like import draw_part
from harness import BIN, ROOT, print_header, print_row, shoal

MODEL = ROOT / "configs/bench/dlrm.yaml"
FORMATS = {"TSV": "tsv", "Parquet": "parquet", "gzip": "gz"}


def write_part(folder, number, rows):
    table = draw_part(number + 1, rows)
    paths = {kind: folder / kind / f"part_{number}.{kind}" for kind in FORMATS.values()}
    pyarrow.parquet.write_table(table, paths["parquet"])
    layout = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(table, paths["tsv"], layout)
    with paths["tsv"].open("rb") as plain, gzip.open(paths["gz"], "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)


def write_files(folder, files, rows):
    for kind in FORMATS.values():
        (folder / kind).mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_part, [folder] * files, range(files), [rows] * files))


def write_config(folder, kind, tiny):
    config = yaml.safe_load(MODEL.read_text()) | {"checkpoint": {"enabled": False}}
    config["data"] = {"train": kind, "label": "label", "numeric": config["data"]["numeric"]}
    config["data"]["numeric_scaling"] = "none"
    if kind != "parquet":
        config["data"]["format"] = "criteo"
    if tiny:
        config |= {"device": "cpu", "model": {"bottom": [1], "interaction": "concat", "top": [1]}}
        config["table_defaults"]["dim"] = 1
        config["tables"] = {name: {"rows": 100} for name in config["tables"]}
    path = folder / f"{kind}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def print_speeds(folder, repeats):
    bench = shoal("bench", MODEL, cwd=folder)
    print(f"{bench['hardware']}, {len(os.sched_getaffinity(0))} cores")
    print(
        f"`shoal bench`: {bench['samples_per_s'] / 1e6:.1f}M samples/s; the median of {repeats}\n"
    )
    print_header("Files", "Lanes", "M samples/s", "Share of `bench`", "Padding")
    for name, kind in FORMATS.items():
        config = write_config(folder, kind, tiny=False)
        runs = [shoal("train", config, cwd=folder) for _ in range(repeats)]
        rate = statistics.median(run["samples"] / run["train_seconds"] for run in runs)
        padding = 1 - runs[0]["samples"] / (runs[0]["steps"] * runs[0]["batch"])
        share = rate / bench["samples_per_s"]
        print_row(name, runs[0]["lanes"], rate / 1e6, f"{share:.0%}", f"{padding:.2%}")


def print_bytes(folder):
    # The system adds what a process has read to the count of the shell that waits for it.
    counted = ["sh", "-c", '"$@" >/dev/null && grep rchar /proc/$$/io', "sh", BIN / "shoal"]
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", "4"]
    print_header("Files", "MB", "Share that each rank reads")
    for name, kind in FORMATS.items():
        command = [*launcher, *counted, "train", write_config(folder, kind, tiny=True)]
        counts = re.findall(
            r"rchar: (\d+)", subprocess.check_output(command, cwd=folder, text=True)
        )
        size = sum(path.stat().st_size for path in (folder / kind).iterdir())
        shares = sorted(int(count) / size for count in counts)
        print_row(name, size // 10**6, ", ".join(f"{share:.1%}" for share in shares))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=16)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each file")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--bytes", action="store_true")
    parser.add_argument("--folder", type=Path, help="keeps the files for another run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        if not (folder / "tsv").exists():
            write_files(folder, args.files, args.rows)
        if args.bytes:
            print_bytes(folder)
        else:
            print_speeds(folder, args.repeats)


if __name__ == "__main__":
    main()

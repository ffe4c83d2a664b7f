"""Compares `shoal train` on converted files in the page cache with `shoal bench`."""

import argparse
import os
import tempfile
from pathlib import Path

from harness import ROOT, shoal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default=ROOT / "configs/bench/dcnv2.yaml", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    config = args.config.resolve()
    with tempfile.TemporaryDirectory() as folder:
        bench = shoal("bench", config, cwd=folder)
        records = f"--set=data.synthetic.records={args.steps * bench['batch']}"
        converted = shoal("convert", config, "--out=data", records, cwd=folder)
        print(f"{bench['hardware']}, {len(os.sched_getaffinity(0))} cores")
        print(
            f"converted {converted['train']['bytes'] / 1e9:.1f} GB in {converted['seconds']:.1f} s"
        )
        print(f"bench: {bench['samples_per_s'] / 1e6:.2f}M samples/s")
        for window in (0, 100_000):
            keys = [
                f"data.shuffle={window}",
                f"train.epochs={args.epochs}",
                "checkpoint.enabled=false",
            ]
            run = shoal("train", converted["config"], *(f"--set={key}" for key in keys), cwd=folder)
            rate = run["samples"] / run["train_seconds"]
            share = rate / bench["samples_per_s"]
            print(f"train, shuffle {window}: {rate / 1e6:.2f}M samples/s, {share:.1%}", flush=True)


if __name__ == "__main__":
    main()

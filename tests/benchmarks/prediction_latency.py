#!/usr/bin/env python3
"""Times Predictor::Predict with the benchmark models' dense layers in fp32, bf16 and int4."""

import argparse
import csv
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

NUMERIC = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
INTERACTIONS: dict[str, dict[str, Any]] = {
    "dlrm": {"interaction": "dot"},
    "dcnv2": {"interaction": "cross", "cross": {"layers": 3, "rank": 512}},
}


def write_requests(path: Path, rows: int) -> None:
    draw = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", *NUMERIC, *IDS])
        for row in range(rows):
            writer.writerow([row % 2, *(draw.randrange(1000) for _ in NUMERIC + IDS)])


def write_config(path: Path, model: str) -> None:
    """The tables are small and each bag has one id, so that the time is the dense layers'."""
    rule = {"name": "sgd", "lr": 0.01}
    config = {
        "device": "cpu",
        "output": model,
        "data": {"train": "requests.csv", "label": "label", "numeric": NUMERIC},
        "tables": {name: {"rows": 1000, "dim": 128} for name in IDS},
        "model": {"bottom": [512, 256, 128], "top": [1024, 1024, 512, 256], **INTERACTIONS[model]},
        "optimizer": {"sparse": rule, "dense": rule},
        "train": {"batch": 64, "max_steps": 1},
    }
    path.write_text(json.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of shoal and predictor_bench")
    parser.add_argument("--gpu", action="store_true", help="instead of one thread of the CPU")
    parser.add_argument("--no-graphs", action="store_true", help="launch kernels one by one")
    arguments = parser.parse_args()
    flags = ["--gpu" if arguments.no_graphs else "--gpu-graphs"] if arguments.gpu else []

    def run(program: str, *words: object) -> str:
        command = [str(word) for word in (arguments.programs / program, *words)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    print("Median microseconds of a call, by its candidates\n")
    print("| Model | Dense layers | 1 | 4 | 16 | 64 | 256 |\n|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_requests(folder / "requests.csv", 4096 if arguments.gpu else 768)
        for model in INTERACTIONS:
            write_config(folder / "model.yaml", model)
            run("shoal", "train", folder / "model.yaml")
            for dense in ("fp32", "bf16", "int4") if arguments.gpu else ("fp32", "int4"):
                out = folder / f"{model}-{dense}"
                run("shoal", "export", folder / model, "--out", out, "--dense", dense)
                lines = run("predictor_bench", out, folder / "requests.csv", *flags).splitlines()
                medians = " | ".join(f"{float(line.split()[2]):.0f}" for line in lines[2:])
                print(f"| {model} | {dense} | {medians} |", flush=True)


if __name__ == "__main__":
    main()

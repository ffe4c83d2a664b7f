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

import yaml

HSTU = Path(__file__).resolve().parents[2] / "configs" / "bench" / "hstu.yaml"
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


def run(program: Path, *words: object) -> str:
    command = [str(word) for word in (program, *words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def time_dense_layers(programs: Path, folder: Path, flags: list[str]) -> None:
    print("| Model | Dense layers | 1 | 4 | 16 | 64 | 256 | 1024 |\n|---|---|" + "--:|" * 6)
    write_requests(requests := folder / "requests.csv", 4096 if flags else 3072)
    for model in INTERACTIONS:
        write_config(folder / "model.yaml", model)
        run(programs / "shoal", "train", folder / "model.yaml")
        for dense in ("fp32", "bf16", "int4") if flags else ("fp32", "int4"):
            out = folder / f"{model}-{dense}"
            run(programs / "shoal", "export", folder / model, "--out", out, "--dense", dense)
            lines = run(programs / "predictor_bench", out, requests, *flags).splitlines()
            medians = " | ".join(f"{float(line.split()[2]):.0f}" for line in lines[2:])
            print(f"| {model} | {dense} | {medians} |", flush=True)


def time_shared_history(programs: Path, folder: Path, flags: list[str]) -> None:
    """The HSTU ranker of the benchmarks, with a small table, after one step."""
    (folder / "train.csv").write_text("label,item,history\n1,1,2|3\n")
    config = yaml.safe_load(HSTU.read_text())
    config["tables"]["item"]["rows"] = 10_000
    config |= {"data": {"train": "train.csv", "label": "label"}, "train": {"batch": 1}}
    (folder / "model.yaml").write_text(json.dumps(config | {"device": "cpu", "output": "run"}))
    run(programs / "shoal", "train", folder / "model.yaml")
    print("| Dense layers | 1 | 500 | Ratio |\n|---|--:|--:|--:|")
    for dense in ("fp32", "bf16") if flags else ("fp32",):
        run(programs / "shoal", "export", folder / "run", "--out", folder / dense, "--dense", dense)
        lines = run(programs / "predictor_bench", folder / dense, "--history", *flags).splitlines()
        one, many = (float(line.split()[2]) for line in lines[1:])
        print(f"| {dense} | {one:.0f} | {many:.0f} | {many / one:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of shoal and predictor_bench")
    parser.add_argument("--gpu", action="store_true", help="instead of one thread of the CPU")
    parser.add_argument("--no-graphs", action="store_true", help="launch kernels one by one")
    parser.add_argument("--history", action="store_true", help="HSTU, on a history of 1,000")
    arguments = parser.parse_args()
    flags = ["--gpu" if arguments.no_graphs else "--gpu-graphs"] if arguments.gpu else []
    print("Median microseconds of a call, by its candidates\n")
    with tempfile.TemporaryDirectory() as folder:
        measure = time_shared_history if arguments.history else time_dense_layers
        measure(arguments.programs, Path(folder), flags)


if __name__ == "__main__":
    main()

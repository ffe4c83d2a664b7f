#!/usr/bin/env python3
"""Times a whole training step on the CPU: Shoal's, and PyTorch's with FBGEMM's fused tables.

Both run the model of one config in fp32, on the same threads, over 16 rotating batches that are
already in memory. A ratio above 1 means that Shoal is faster.
"""

import argparse
import csv
import gzip
import itertools
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import xxhash
import yaml
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from harness import ROOT, print_header, print_row, restart_with_allocator, shoal
from tables_vs_fbgemm import RULES
from torch import nn
from torch_baseline import DISTINCT_BATCHES, draw_ids, mlp


def capped_dlrm(args):
    config = yaml.safe_load((ROOT / "configs/bench/dlrm.yaml").read_text())
    for table in config["tables"].values():
        table["rows"] = min(table["rows"], args.max_rows)
    config["train"]["batch"] = 2048
    return config


def movietweetings(args):
    config = yaml.safe_load((ROOT / "configs/bench/movietweetings.yaml").read_text())
    config["data"]["train"] = str(args.data.resolve() / "movietweetings/train.csv.gz")
    return config


MODELS = {"movietweetings": movietweetings, "dlrm": capped_dlrm}


def table_rows(config):
    return [(config["table_defaults"] | table)["rows"] for table in config["tables"].values()]


def synthetic_batch(config):
    samples, rows = config["train"]["batch"], table_rows(config)
    return (
        torch.rand(samples, len(config["data"]["numeric"])),
        torch.cat([draw_ids(count, samples, "zipf", "cpu") for count in rows]),
        torch.arange(samples * len(rows) + 1),
        (torch.rand(samples) < 0.25).float(),
    )


def batch_of(config, records):
    bags = [
        [xxhash.xxh3_64_intdigest(id_.encode()) % rows for id_ in record[name].split("|") if id_]
        for name, rows in zip(config["tables"], table_rows(config), strict=True)
        for record in records
    ]
    raw = torch.tensor(
        [[float(r[name] or 0) for name in config["data"]["numeric"]] for r in records]
    )
    return (
        raw.sign() * raw.abs().log1p(),
        torch.tensor(list(itertools.chain(*bags))),
        torch.tensor([0, *map(len, bags)]).cumsum(0),
        torch.tensor([float(record["label"]) for record in records]),
    )


def draw_batches(config):
    if config["data"].get("format") == "synthetic":
        return [synthetic_batch(config) for _ in range(DISTINCT_BATCHES)]
    with gzip.open(config["data"]["train"], "rt") as file:
        records = list(csv.DictReader(file))
    draw, samples = random.Random(0), config["train"]["batch"]
    return [batch_of(config, draw.sample(records, samples)) for _ in range(DISTINCT_BATCHES)]


class DotModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        model, vectors = config["model"], len(config["tables"]) + 1
        self.dim = model["bottom"][-1]
        self.bottom = nn.Sequential(*mlp(len(config["data"]["numeric"]), *model["bottom"]))
        i, j = torch.triu_indices(vectors, vectors, 1)
        self.register_buffer("pairs", i * vectors + j)
        self.top = nn.Sequential(*mlp(self.dim + len(i), *model["top"]))
        self.top.append(nn.Linear(model["top"][-1], 1))

    def forward(self, numeric, pooled, labels):
        bottom = self.bottom(numeric)
        vectors = torch.cat([bottom, pooled], 1).view(len(bottom), -1, self.dim)
        dots = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        logits = self.top(torch.cat([bottom, dots], 1)).squeeze(1)
        return F.binary_cross_entropy_with_logits(logits, labels)


def torch_step_ms(config, rounds, compiled):
    defaults, rules = config["table_defaults"], config["optimizer"]
    place = tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU
    tables = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, defaults["dim"], *place) for rows in table_rows(config)],
        optimizer=RULES[rules["sparse"]["name"]],
        learning_rate=rules["sparse"]["lr"],
        pooling_mode=tbe.PoolingMode[defaults["pooling"].upper()],
    )
    dense = DotModel(config)
    optimizer = torch.optim.Adagrad(dense.parameters(), lr=rules["dense"]["lr"], fused=True)
    loss_of = torch.compile(dense, dynamic=False) if compiled else dense
    batches, times = draw_batches(config), []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for numeric, ids, offsets, labels in batches:
            optimizer.zero_grad()
            loss = loss_of(numeric, tables(ids, offsets), labels)
            loss.backward()
            optimizer.step()
        times.append(1000 * (time.perf_counter() - start) / len(batches))
    assert loss.item() < 0.69, "the PyTorch model has not learnt"
    return statistics.median(times[1:])


def shoal_step_ms(config, rounds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shoal.yaml").write_text(json.dumps(config | {"device": "cpu"}))
        return shoal("bench", f"--rounds={rounds}", cwd=folder)["step_ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--data", type=Path, default=os.environ.get("SHOAL_DATA_DIR"))
    parser.add_argument("--max-rows", type=int, default=1_000_000, help="of dlrm's tables")
    parser.add_argument("--rounds", type=int, help="timed passes over the batches")
    args = parser.parse_args()
    if "movietweetings" in args.model and args.data is None:
        parser.error("movietweetings needs --data or SHOAL_DATA_DIR")
    restart_with_allocator()
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print_header(
        "Model", "Batch", "Shoal, ms", "PyTorch, ms", "Compiled, ms", "Ratio to the faster"
    )
    for name in args.model:
        config = MODELS[name](args)
        rounds = args.rounds or (3 if name == "dlrm" else 50)
        ours = shoal_step_ms(config, rounds)
        # PyTorch's shared cache may hold code from another machine, which can crash.
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            theirs = [torch_step_ms(config, rounds, compiled) for compiled in (False, True)]
        print_row(f"`{name}`", config["train"]["batch"], ours, *theirs, min(theirs) / ours)


if __name__ == "__main__":
    main()

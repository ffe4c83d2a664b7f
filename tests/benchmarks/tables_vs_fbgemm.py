#!/usr/bin/env python3
"""Times Shoal's tables and FBGEMM's on the CPU, on the same work and the same threads.

A step checks the ids, pools the rows and updates them from a given gradient. Times are medians in
milliseconds, and a ratio above 1 means that Shoal is faster.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from harness import ALLOCATOR, BIN, json_lines
from torch_baseline import BAGS, DIM, DISTINCT_BATCHES, EPS, LR, ROWS, draw_ids

BATCH = 8192
RULES = {
    "sgd": tbe.OptimType.EXACT_SGD,
    "adagrad": tbe.OptimType.EXACT_ADAGRAD,
    "rowwise_adagrad": tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
}


def time_shoal(args, workload, ids):
    flags = {"device": "cpu", "workload": workload, "ids": ids, "max-rows": args.max_rows}
    flags |= {name: getattr(args, name) for name in ("threads", "rule", "dtype", "dim")}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return json_lines(BIN / "tables_bench", *words, "--json")[0]


def time_steps(module, batches, offsets, gradient, rounds):
    forward, step = [], []
    for ids in batches * (rounds + 1):
        start = time.perf_counter()
        vectors = module(ids, offsets)
        forward.append(time.perf_counter() - start)
        vectors.backward(gradient)
        step.append(time.perf_counter() - start)
    # The first round touches the pages of the state and compiles FBGEMM's kernels.
    return {
        "forward_ms": 1000 * statistics.median(forward[len(batches) :]),
        "step_ms": 1000 * statistics.median(step[len(batches) :]),
    }


def time_fbgemm(args, workload, ids):
    """The faster of FBGEMM's two id types."""
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    rows, bags = [min(n, args.max_rows) for n in ROWS], BAGS[workload]
    batches = [
        torch.cat([draw_ids(n, BATCH * k, ids, "cpu") for n, k in zip(rows, bags, strict=True)])
        for _ in range(DISTINCT_BATCHES)
    ]
    lengths = torch.tensor(bags).repeat_interleave(BATCH)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    gradient = torch.empty(BATCH, len(rows) * args.dim).uniform_(-0.01, 0.01)

    def time_with(id_type):
        module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(n, args.dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for n in rows],
            optimizer=RULES[args.rule],
            weights_precision=tbe.SparseType(args.dtype),
            learning_rate=LR,
            eps=EPS,
            bounds_check_mode=tbe.BoundsCheckMode.FATAL,
            embedding_table_index_type=id_type,
            embedding_table_offset_type=id_type,
        )
        typed = [batch.to(id_type) for batch in batches]
        return time_steps(module, typed, offsets.to(id_type), gradient, args.rounds)

    return min(map(time_with, (torch.int32, torch.int64)), key=lambda times: times["step_ms"])


def time_fbgemm_in_new_process(*case):
    """The allocator reads its settings at start-up, and gives its memory back only at the end."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, ALLOCATOR), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(time_fbgemm, *case).result()


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=BAGS, default=list(BAGS))
    parser.add_argument(
        "--ids", nargs="+", choices=["zipf", "uniform"], default=["zipf", "uniform"]
    )
    parser.add_argument("--rule", choices=RULES, default="rowwise_adagrad")
    parser.add_argument("--dtype", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--dim", type=int, default=DIM)
    parser.add_argument("--max-rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2, help="timed passes over FBGEMM's batches")
    parser.add_argument("--json", action="store_true", help="print one JSON line a case")
    return parser.parse_args()


def main():
    args = parse_args()
    for workload, ids in itertools.product(args.workload, args.ids):
        shoal = time_shoal(args, workload, ids)
        fbgemm = time_fbgemm_in_new_process(args, workload, ids)
        ratio = fbgemm["step_ms"] / shoal["step_ms"]
        if args.json:
            peer = {f"fbgemm_{name}": round(value, 3) for name, value in fbgemm.items()}
            line = json.dumps({**shoal, **peer, "threads": args.threads, "ratio": round(ratio, 3)})
        else:
            line = (
                f"{workload} {ids}, {args.rule}, {args.dtype}, dim {args.dim}: "
                f"Shoal {shoal['step_ms']:.1f} ms (forward {shoal['forward_ms']:.1f}, "
                f"{shoal['gb_per_s']:.1f} GB/s), "
                f"FBGEMM {fbgemm['step_ms']:.1f} ms (forward {fbgemm['forward_ms']:.1f}), "
                f"ratio {ratio:.2f}"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()

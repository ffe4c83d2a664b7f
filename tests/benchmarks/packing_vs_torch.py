#!/usr/bin/env python3
"""Times Shoal's packed rows and PyTorch's quantized operators, on the same shapes and threads.

Times are in microseconds, and a ratio above 1 means that Shoal is faster. Shoal gets its median
round and PyTorch its fastest, because its early ones fault in new pages for their outputs. Both
reuse their inputs, so small shapes stay in cache. PyTorch always runs on the CPU, where its packing
operators are, and its times include the call from Python.
"""

import argparse
import functools
import json
import os
import time

import torch
from harness import BIN, json_lines, restart_with_allocator

SHAPES = [
    *(f"{rows}x{dim}" for rows in (80, 100, 1000) for dim in (16, 64, 128, 256, 512, 1024, 2048)),
    *(f"10x80x{dim}" for dim in (128, 256, 512)),
    "1000000x128",
]
TORCH_NAMES = {"int8": "byte", "int4": "4bit", "int2": "2bit"}
# The lookup of packing_bench, which has a feature of each row type.
TABLE_ROWS, TABLE_DIM, BAG_LENGTH = 500_000, 128, 20


def time_shoal(args, *case):
    flags = [f"--{name}={getattr(args, name)}" for name in ("device", "threads", "rounds")]
    command = [BIN / "packing_bench", *case, *flags, "--json", *["--cpu-time"] * args.cpu_time]
    return json_lines(*command)


def microseconds(args, call):
    """The fastest round, per call. A round has enough calls to last about 2 ms."""
    clock = time.process_time if args.cpu_time else time.perf_counter

    def time_round(calls):
        start = clock()
        for _ in range(calls):
            call()
        return 1e6 * (clock() - start) / calls

    time_round(1)
    calls = 1 + int(2000 / max(time_round(1), 1))
    return min(time_round(calls) for _ in range(args.rounds))


def torch_op(row_type, name):
    return getattr(torch.ops.quantized, f"embedding_bag_{TORCH_NAMES[row_type]}_{name}").default


def compare_packing(args, shape):
    lines = time_shoal(args, "--shape", shape)
    # As rows, because PyTorch gets more than two dimensions right only at 8 bits.
    values = torch.rand([int(size) for size in shape.split("x")]).sub_(0.5).flatten(0, -2)
    for line in lines:
        call = functools.partial(torch_op(line["type"], "prepack"), values)
        if line["op"] == "unpack":
            call = functools.partial(torch_op(line["type"], "unpack"), call())
        report(args, line, microseconds(args, call))


def compare_lookup(args, samples):
    [line] = time_shoal(args, "--lookup", str(samples))
    values = torch.rand(TABLE_ROWS, TABLE_DIM)
    plain = functools.partial(torch.embedding_bag, mode=0)
    tables = [(plain, values), (plain, values.half())]
    tables += [
        (torch_op(t, "rowwise_offsets"), torch_op(t, "prepack")(values)) for t in TORCH_NAMES
    ]
    offsets = torch.arange(samples) * BAG_LENGTH
    ids = torch.randint(TABLE_ROWS, (len(tables), samples * BAG_LENGTH))
    calls = [functools.partial(*pair, own, offsets) for pair, own in zip(tables, ids, strict=True)]
    report(args, line, microseconds(args, lambda: [call() for call in calls]))


def report(args, line, torch_us):
    ratio = torch_us / line["us"]
    if args.json:
        peer = {"threads": args.threads, "torch_us": round(torch_us, 2), "ratio": round(ratio, 3)}
        text = json.dumps(line | peer)
    else:
        text = (
            f"{line['op']:7}{line['type']:5}{line['shape']:>12}: Shoal {line['us']:9.1f} us "
            f"({line['gb_per_s']:6.1f} GB/s), PyTorch {torch_us:9.1f} us, ratio {ratio:.2f}"
        )
    print(text, flush=True)


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="Shoal's")
    parser.add_argument("--shape", nargs="*", default=SHAPES, help="such as 10x80x128")
    parser.add_argument("--lookup", nargs="*", type=int, default=[1, 8192], help="batch sizes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--cpu-time", action="store_true", help="not wall time; for one thread on a busy machine"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line a case")
    return parser.parse_args()


def main():
    args = parse_args()
    restart_with_allocator()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    for shape in args.shape:
        compare_packing(args, shape)
    for samples in args.lookup:
        compare_lookup(args, samples)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints gemm_bench's times on a GPU beside those of PyTorch's _weight_int4pack_mm."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

import torch

GROUP = 128


def torch_microseconds(inputs: int, outputs: int, samples: int) -> float:
    """Timed as gemm_bench does: launches in one graph, with large weights taking turns."""
    cache = torch.cuda.get_device_properties(0).L2_cache_size
    copies = -(-8 * cache // (inputs * outputs)) if 2 * inputs * outputs > cache else 1
    codes = torch.randint(16, (outputs, inputs), device="cuda", dtype=torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    pairs = torch.rand(inputs // GROUP, outputs, 2, device="cuda").bfloat16()
    a = torch.randn(samples, inputs, device="cuda").bfloat16()

    scales, centers = pairs.float().repeat_interleave(GROUP, 0).unbind(2)
    expected = a.float() @ ((codes.T.float() - 8) * scales + centers)
    error = torch._weight_int4pack_mm(a, packed, GROUP, pairs) - expected
    assert error.norm() < 0.01 * expected.norm()

    weights = [(packed.clone(), pairs.clone()) for _ in range(copies)]
    launches = copies * (1 if samples * inputs * outputs > 1 << 32 else -(-64 // copies))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for packed, pairs in weights * (launches // copies):
            torch._weight_int4pack_mm(a, packed, GROUP, pairs)
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for end in ends:
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    rounds = [start.elapsed_time(end) for start, end in zip(ends, ends[1:], strict=False)]
    return float(1e3 * statistics.median(rounds) / launches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gemm_bench", help="the program, such as build/bin/gemm_bench")
    parser.add_argument("--save", type=Path, help="keep every member's time in this file")
    arguments = parser.parse_args()
    lines = subprocess.check_output([arguments.gemm_bench, "--json"], text=True)
    if arguments.save:
        arguments.save.write_text(lines)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, microseconds\n")
    print("| K x N | M | cuBLASLt bf16 | PyTorch int4 | Untuned | Best member |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for case in map(json.loads, lines.splitlines()):
        untuned, best = (case["members"][case[which]]["us"] for which in ("pick", "best"))
        ratios.append(untuned / best)
        peer = torch_microseconds(case["k"], case["n"], case["m"])
        times = " | ".join(f"{time:.1f}" for time in (case["bf16_us"], peer, untuned, best))
        print(f"| {case['k']} x {case['n']} | {case['m']} | {times} |")
    print(f"\nUntuned is on average {statistics.mean(ratios) - 1:.1%} slower than the best.")


if __name__ == "__main__":
    main()

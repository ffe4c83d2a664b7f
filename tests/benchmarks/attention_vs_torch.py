#!/usr/bin/env python3
"""Prints attention_bench's times on a GPU beside those of PyTorch's causal FlashAttention.

That takes a softmax where HSTU takes a SiLU, over the same products.
"""

import itertools
import statistics

import torch
from harness import BIN, json_lines, print_header, print_row

HEADS, DIM = 4, 128


def milliseconds(launch):
    """The median time of launches that follow each other, after a first that warms up."""
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(22)]
    for end in ends:
        launch()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(ends))


def flash_milliseconds(sequences, longest, tokens):
    """Forward, and forward with backward, on the lengths that attention_bench makes."""
    shortest = max(1, longest // sequences)
    lengths = [i * 37 % sequences * longest // sequences + shortest for i in range(sequences)]
    assert sum(lengths) == tokens
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
    values = torch.empty(4, tokens, HEADS, DIM, dtype=torch.bfloat16, device="cuda").uniform_(-1, 1)
    *inputs, grad_output = (part.clone().requires_grad_() for part in values)

    def attend():
        return torch.ops.aten._flash_attention_forward(
            *inputs, offsets, offsets, longest, longest, 0.0, True, False
        )[0]

    both = milliseconds(lambda: torch.autograd.grad(attend(), inputs, grad_output))
    return milliseconds(attend), both


def main():
    program = (BIN / "attention_bench", "--heads", HEADS, "--dim", DIM, "--check")
    runs = zip(json_lines(*program), json_lines(*program, "--kernels", "mma"), strict=True)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("Milliseconds, forward / forward and backward\n")
    print_header("Sequences", "Longest", "Shoal", "Shoal with mma.sync", "FlashAttention")
    for best, mma in runs:
        times = [(run["forward_ms"], run["both_ms"]) for run in (best, mma)]
        times.append(flash_milliseconds(best["sequences"], best["longest"], best["tokens"]))
        print_row(best["sequences"], best["longest"], *(f"{a:.3f} / {b:.3f}" for a, b in times))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times one training step of the models in configs/bench with PyTorch on one GPU.

Prints one JSON line per measurement; times are medians in milliseconds.
"""

import argparse
import json
import statistics
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS = [
    min(n, 10_000_000)
    for n in (
        40000000,
        39060,
        17295,
        7424,
        20265,
        3,
        7122,
        1543,
        63,
        40000000,
        3067956,
        405282,
        10,
        2209,
        11938,
        155,
        4,
        976,
        14,
        40000000,
        40000000,
        40000000,
        590152,
        12973,
        108,
        36,
    )
]
BAGS = {
    "dcnv2": [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1],
    "dlrm": [1] * 26,
}
DIM, NUMERIC, LR, EPS, DISTINCT_BATCHES = 128, 13, 0.004, 1e-8, 16


def draw_ids(rows: int, count: int, distribution: str, device: str = "cuda") -> Tensor:
    u = torch.rand(count, dtype=torch.float64, device=device)
    rank = (rows + 1) ** u - 1 if distribution == "zipf" else rows * u
    return rank.long().clamp_(0, rows - 1) * 2654435761 % rows


def mlp(*widths: int) -> list[nn.Module]:
    return [
        m for a, b in zip(widths, widths[1:], strict=False) for m in (nn.Linear(a, b), nn.ReLU())
    ]


class Dense(nn.Module):
    """Everything but the tables: takes pooled embeddings, returns the loss."""

    def __init__(self, model: str) -> None:
        super().__init__()
        fields = len(ROWS) + 1
        self.bottom = nn.Sequential(*mlp(NUMERIC, 512, 256, DIM))
        width = fields * DIM if model == "dcnv2" else DIM + fields * (fields - 1) // 2
        self.cross = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 512, bias=False), nn.Linear(512, width))
            for _ in range(3 if model == "dcnv2" else 0)
        )
        self.top = nn.Sequential(*mlp(width, 1024, 1024, 512, 256), nn.Linear(256, 1))
        i, j = torch.triu_indices(fields, fields, 1)
        self.register_buffer("pairs", i * fields + j)

    def forward(self, numeric: Tensor, pooled: Tensor, label: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            bottom = self.bottom(numeric)
            x = x0 = torch.cat([bottom, pooled], 1)
            for layer in self.cross:
                x = x0 * layer(x) + x
            if not self.cross:
                v = x0.view(len(x0), -1, DIM)
                x = torch.cat([bottom, (v @ v.mT).flatten(1).index_select(1, self.pairs)], 1)
            return F.binary_cross_entropy_with_logits(self.top(x).squeeze(1).float(), label)


def median_ms(step: Callable[[int], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats + 1):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for i in range(DISTINCT_BATCHES):
            step(i)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / DISTINCT_BATCHES)
    return round(statistics.median(times[1:]), 4)


def captured(step: Callable[[], object]) -> Callable[[], None]:
    """Warms `step` up, then returns the replay of its CUDA graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


class DenseStep:
    """Forward, backward and Adagrad of the dense part, compiled and captured in a CUDA graph.

    Write the pooled embeddings into `pooled`, call `run`, and read `pooled.grad`.
    """

    def __init__(self, model: str, batch: int) -> None:
        net = Dense(model).cuda()
        params = list(net.parameters())
        sums = [torch.zeros_like(p) for p in params]
        numeric = torch.rand(batch, NUMERIC, device="cuda")
        label = (torch.rand(batch, device="cuda") < 0.25).float()
        self.pooled = (0.1 * torch.randn(batch, len(ROWS) * DIM, device="cuda")).bfloat16()
        self.pooled.requires_grad_()
        loss = torch.compile(net, dynamic=False)

        @torch.compile(dynamic=False)
        def adagrad(weights: list[Tensor], grads: list[Tensor]) -> None:
            torch._foreach_addcmul_(sums, grads, grads)
            roots = torch._foreach_add(torch._foreach_sqrt(sums), EPS)
            torch._foreach_addcdiv_(weights, grads, roots, -LR / 100)

        def step() -> None:
            for p in (*params, self.pooled):
                p.grad = None
            loss(numeric, self.pooled, label).backward()
            adagrad([p.data for p in params], [p.grad for p in params])

        self.state = (net, sums, step)
        self.run = captured(step)


def full_step(model: str, batch: int, distribution: str, dense: DenseStep) -> Callable[[int], None]:
    """Stock operators only: all tables in one tensor, row-wise Adagrad on the rows touched."""
    bags, starts = BAGS[model], [sum(ROWS[:t]) for t in range(len(ROWS))]
    weight = torch.empty(sum(ROWS), DIM, device="cuda").uniform_(-0.01, 0.01)
    moment = torch.zeros(sum(ROWS), device="cuda")
    lengths = torch.tensor(bags, device="cuda").repeat(batch)
    offsets = lengths.cumsum(0) - lengths
    bag_of = torch.repeat_interleave(lengths)
    batches = [
        torch.cat(
            [
                draw_ids(n, batch * k, distribution).view(batch, k) + start
                for n, k, start in zip(ROWS, bags, starts, strict=True)
            ],
            1,
        ).flatten()
        for _ in range(DISTINCT_BATCHES)
    ]

    def step(i: int) -> None:
        dense.pooled.data.copy_(
            F.embedding_bag(batches[i], weight, offsets, mode="sum").view(batch, -1)
        )
        dense.run()
        rows, inverse = torch.unique(batches[i], return_inverse=True)
        grad = torch.zeros(len(rows), DIM, device="cuda")
        grad.index_add_(0, inverse, dense.pooled.grad.view(-1, DIM).float()[bag_of])
        moment[rows] = total = moment[rows] + grad.square().mean(1)
        weight.index_add_(0, rows, grad.div_(total.sqrt().add_(EPS)[:, None]), alpha=-LR)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=BAGS, default="dcnv2")
    parser.add_argument("--batch", type=int, default=8192)
    args = parser.parse_args()
    head = {"gpu": torch.cuda.get_device_name(), "model": args.model, "batch": args.batch}
    dense = DenseStep(args.model, args.batch)
    print(json.dumps({**head, "dense_only_ms": median_ms(lambda _: dense.run())}), flush=True)
    for distribution in ("zipf", "uniform"):
        step_ms = median_ms(full_step(args.model, args.batch, distribution, dense))
        print(json.dumps({**head, "ids": distribution, "step_ms": step_ms}), flush=True)


if __name__ == "__main__":
    main()

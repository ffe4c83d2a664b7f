#!/usr/bin/env python3
"""Times the dense parts of configs/bench/mmoe.yaml and din.yaml with PyTorch, without any table.

Forward, backward and fused Adam are compiled and captured in a CUDA graph. Prints a JSON line each.
"""

import json
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch_baseline import NUMERIC, ROWS, captured, median_ms, mlp

BATCH, DIM, EXPERTS, TASKS = 8192, 32, 8, 4


class Mmoe(nn.Module):
    def __init__(self):
        super().__init__()
        self.vector_shapes, self.tasks = [(BATCH, len(ROWS) * DIM)], TASKS
        width = (len(ROWS) + 1) * DIM
        self.bottom = nn.Sequential(*mlp(NUMERIC, 64, DIM))
        self.experts = nn.ModuleList(
            nn.Sequential(*mlp(width, 512, 256, 128)) for _ in range(EXPERTS)
        )
        self.gates = nn.ModuleList(nn.Linear(width, EXPERTS) for _ in range(TASKS))
        self.towers = nn.ModuleList(
            nn.Sequential(*mlp(128, 128, 64), nn.Linear(64, 1)) for _ in range(TASKS)
        )

    def forward(self, numeric, labels, pooled):
        with torch.autocast("cuda", torch.bfloat16):
            x = torch.cat([self.bottom(numeric), pooled], 1)
            experts = torch.stack([expert(x) for expert in self.experts], 1)
            mixes = [(gate(x).softmax(1)[:, :, None] * experts).sum(1) for gate in self.gates]
            logits = [tower(mix) for tower, mix in zip(self.towers, mixes, strict=True)]
        return F.binary_cross_entropy_with_logits(torch.cat(logits, 1).float(), labels)


class Din(nn.Module):
    """Histories of 1 to 128 tokens lie one after another, and the first feature is the query."""

    DIM, LONGEST = 64, 128

    def __init__(self):
        super().__init__()
        lengths = torch.arange(BATCH, device="cuda") * 37 % BATCH * self.LONGEST // BATCH + 1
        self.sample_of = torch.repeat_interleave(lengths)
        self.vector_shapes = [(BATCH, len(ROWS) * self.DIM), (len(self.sample_of), self.DIM)]
        self.tasks = 1
        self.bottom = nn.Sequential(*mlp(NUMERIC, 128, self.DIM))
        self.attention = nn.Sequential(*mlp(4 * self.DIM, 64, 32), nn.Linear(32, 1))
        self.top = nn.Sequential(*mlp((len(ROWS) + 2) * self.DIM, 512, 256), nn.Linear(256, 1))

    def forward(self, numeric, labels, pooled, tokens):
        with torch.autocast("cuda", torch.bfloat16):
            q = pooled[:, : self.DIM][self.sample_of]
            weighted = tokens * self.attention(torch.cat([q, tokens, q - tokens, q * tokens], 1))
            sums = torch.zeros(BATCH, self.DIM, device="cuda")
            interest = sums.index_add(0, self.sample_of, weighted.float()).bfloat16()
            logits = self.top(torch.cat([self.bottom(numeric), pooled, interest], 1))
        return F.binary_cross_entropy_with_logits(logits.float(), labels)


MODELS = {"mmoe": Mmoe, "din": Din}


def step_milliseconds(net):
    optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True, capturable=True)
    numeric = torch.rand(BATCH, NUMERIC, device="cuda")
    labels = (torch.rand(BATCH, net.tasks, device="cuda") < 0.25).float()
    vectors = [
        (0.1 * torch.randn(shape, device="cuda")).bfloat16().requires_grad_()
        for shape in net.vector_shapes
    ]
    loss = torch.compile(net, dynamic=False)

    def step():
        for each in vectors:
            each.grad = None
        optimizer.zero_grad()
        loss(numeric, labels, *vectors).backward()
        optimizer.step()

    replay = captured(step)
    return median_ms(lambda _: replay())


def main():
    for name in sys.argv[1:] or MODELS:
        ms = step_milliseconds(MODELS[name]().cuda())
        print(json.dumps({"gpu": torch.cuda.get_device_name(), "model": name, "dense_only_ms": ms}))


if __name__ == "__main__":
    main()

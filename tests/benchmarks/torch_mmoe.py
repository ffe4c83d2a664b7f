#!/usr/bin/env python3
"""Times the dense part of configs/bench/mmoe.yaml with PyTorch on one GPU, without any table.

Forward, backward and fused Adam are compiled and captured in a CUDA graph. Prints one JSON line.
"""

import json

import torch
import torch.nn.functional as F
from torch import nn
from torch_baseline import NUMERIC, ROWS, captured, median_ms, mlp

BATCH, DIM, EXPERTS, TASKS = 8192, 32, 8, 4


class Mmoe(nn.Module):
    def __init__(self):
        super().__init__()
        width = (len(ROWS) + 1) * DIM
        self.bottom = nn.Sequential(*mlp(NUMERIC, 64, DIM))
        self.experts = nn.ModuleList(
            nn.Sequential(*mlp(width, 512, 256, 128)) for _ in range(EXPERTS)
        )
        self.gates = nn.ModuleList(nn.Linear(width, EXPERTS) for _ in range(TASKS))
        self.towers = nn.ModuleList(
            nn.Sequential(*mlp(128, 128, 64), nn.Linear(64, 1)) for _ in range(TASKS)
        )

    def forward(self, numeric, pooled, labels):
        with torch.autocast("cuda", torch.bfloat16):
            x = torch.cat([self.bottom(numeric), pooled], 1)
            experts = torch.stack([expert(x) for expert in self.experts], 1)
            mixes = [(gate(x).softmax(1)[:, :, None] * experts).sum(1) for gate in self.gates]
            logits = [tower(mix) for tower, mix in zip(self.towers, mixes, strict=True)]
        return F.binary_cross_entropy_with_logits(torch.cat(logits, 1).float(), labels)


def main():
    net = Mmoe().cuda()
    optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True, capturable=True)
    numeric = torch.rand(BATCH, NUMERIC, device="cuda")
    pooled = (0.1 * torch.randn(BATCH, len(ROWS) * DIM, device="cuda")).bfloat16().requires_grad_()
    labels = (torch.rand(BATCH, TASKS, device="cuda") < 0.25).float()
    loss = torch.compile(net, dynamic=False)

    def step():
        pooled.grad = None
        optimizer.zero_grad()
        loss(numeric, pooled, labels).backward()
        optimizer.step()

    replay = captured(step)
    ms = median_ms(lambda _: replay())
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "model": "mmoe", "dense_only_ms": ms}))


if __name__ == "__main__":
    main()

"""FP8 training equals float64 PyTorch with its operands passed through PyTorch's float8 types."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from clicks import click_config, write_clicks
from dumps import dump_run
from torch_model import TorchModel

# By role: the type, and how far a tensor may outgrow its recent maximum.
FORMATS = {
    "input": (torch.float8_e4m3fn, 2),
    "weight": (torch.float8_e4m3fn, 2),
    "gradient": (torch.float8_e5m2, 16),
}


class Rounded(torch.autograd.Function):
    """Applies one function to a tensor and another to its gradient."""

    @staticmethod
    def forward(context, x, to_value, to_gradient):
        context.to_gradient = to_gradient
        return to_value(x)

    @staticmethod
    def backward(context, gradient):
        return context.to_gradient(gradient), None, None


def rounded(x, value=torch.clone, gradient=torch.clone):
    return Rounded.apply(x, value, gradient)


def bf16(x):
    return x.bfloat16().double()


class Fp8Model(TorchModel):
    def __init__(self, config, initial):
        super().__init__(config, initial)
        self.history = defaultdict(list)  # By (layer, role), newest first.
        self.maxima = {}
        self.measuring = False
        self.gates = None

    def cast(self, layer, role, x):
        self.maxima[layer, role] = x.abs().max().item()
        if self.measuring:
            return bf16(x)
        dtype, margin = FORMATS[role]
        largest = torch.finfo(dtype).max
        scale = 2.0 ** math.ceil(math.log2(max(self.history[layer, role][:16]) * margin / largest))
        return (x / scale).clamp(-largest, largest).to(dtype).double() * scale

    def linear(self, name, x):
        if name == "logit":
            return super().linear(name, x)
        weight = rounded(self.weights[f"dense.{name}.weight"], bf16)
        if min(weight.shape) > 56:
            x = rounded(x, lambda x: self.cast(name, "input", x))
            y = x @ rounded(weight, lambda w: self.cast(name, "weight", w)).T
            y = rounded(y, gradient=lambda g: self.cast(name, "gradient", g))
        else:
            y = rounded(rounded(x, bf16) @ weight.T, gradient=bf16)
        if (bias := self.weights.get(f"dense.{name}.bias")) is not None:
            y = y + rounded(bias, bf16)
        return rounded(y, bf16, torch.clone if name.endswith(".u") else bf16)

    def pool(self, *feature):
        return rounded(super().pool(*feature), bf16, bf16)

    def cross(self, layer, x0, x):
        gate = self.linear(f"cross.{layer}.u", self.linear(f"cross.{layer}.v", x))
        # Shoal carries the sum of the gates, and not x, from layer to layer in bf16.
        self.gates = gate + rounded(self.gates, bf16, bf16) if layer > 0 else gate
        return rounded(x0 * (1 + self.gates), gradient=bf16)

    def record(self):
        for key, maximum in self.maxima.items():
            self.history[key].insert(0, maximum)

    def step(self, records, step):
        if not self.history:
            self.measuring = True
            self.loss(records).backward()
            self.measuring = False
            self.record()
        loss = super().step(records, step)
        self.record()
        return loss


MODELS = {
    # A layer too narrow for FP8 lies between two that are not, and no width is a multiple of 16.
    "mlp": {"bottom": [70, 57], "interaction": "concat", "top": [72, 56, 65, 100]},
    "cross": {
        "bottom": [64, 64],
        "interaction": "cross",
        "cross": {"layers": 2, "rank": 66},
        "top": [80],
    },
}


@pytest.mark.parametrize("model, ranks", [("mlp", 1), ("cross", 1), ("cross", 2)])
def test_three_steps_match(tmp_path, device, model, ranks):
    config = click_config(device)
    config["model"] = {**MODELS[model], "precision": "fp8"}
    config["data"]["shuffle"] = 0
    config["table_defaults"]["sharding"] = "table"
    config["optimizer"] = {key: {"name": "sgd", "lr": 0.1} for key in ("sparse", "dense")}
    config["train"]["batch"] = 150
    records = write_clicks(tmp_path / "train.csv", 450)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    _, before, after = dump_run(tmp_path, config, ranks)

    peer, wide = Fp8Model(config, before), TorchModel(config, before)
    for step in range(3):
        for each in (peer, wide):
            each.step(records[150 * step :][:150], step + 1)

    # A sum that ends a little off can flip a rounding or a ReLU, and tensor cores cut sums short.
    share, maxima_error = (0.4, 0.15) if device == "cpu" else (0.7, 0.3)
    for name in peer.weights:
        error, unrounded_error = (
            np.linalg.norm(after[name] - each.weights[name].detach().numpy())
            for each in (peer, wide)
        )
        assert error < share * unrounded_error, name

    layers = {layer for layer, _ in peer.history}
    assert {name for name in after if name.startswith("fp8.")} == {
        f"fp8.{layer}.maxima" for layer in layers
    }
    for layer in layers:
        expected = np.array([peer.history[layer, role] + [0] * 12 for role in FORMATS])
        assert after[f"fp8.{layer}.maxima"] == pytest.approx(expected, rel=maxima_error), layer

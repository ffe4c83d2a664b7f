"""FP8 training equals float64 PyTorch with its operands passed through PyTorch's float8 types."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest
import torch
from clicks import click_config, write_clicks
from dumps import dump_run
from tensor_cores import hopper_product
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


class Fp8Product(torch.autograd.Function):
    """x·Wᵀ and both of its gradients, each from the codes of its operands."""

    @staticmethod
    def forward(context, x, weight, model, layer):
        x, weight = model.cast(layer, "input", x), model.cast(layer, "weight", weight)
        context.saved = x, weight, model, layer
        return model.fast_product(x, weight)

    @staticmethod
    def backward(context, gradient):
        x, weight, model, layer = context.saved
        gradient = model.cast(layer, "gradient", gradient)
        to_x = model.fast_product(gradient, Scaled(weight.codes.T, weight.scale))
        return to_x, gradient.values().T @ x.values(), None, None


class Scaled(NamedTuple):
    codes: torch.Tensor
    scale: float

    def values(self):
        return self.codes.double() * self.scale


class Fp8Model(TorchModel):
    def __init__(self, config, initial, on_hopper):
        super().__init__(config, initial)
        self.on_hopper = on_hopper
        self.history = defaultdict(list)  # By (layer, role), newest first.
        self.maxima = {}
        self.measuring = False
        self.gates = self.x0 = None

    def cast(self, layer, role, x):
        self.maxima[layer, role] = x.abs().max().item()
        if self.measuring:
            return Scaled(x.bfloat16(), 1)
        dtype, margin = FORMATS[role]
        largest = torch.finfo(dtype).max
        scale = 2.0 ** math.ceil(math.log2(max(self.history[layer, role][:16]) * margin / largest))
        return Scaled((x / scale).clamp(-largest, largest).to(dtype), scale)

    def fast_product(self, a, b):
        if self.on_hopper and not self.measuring:
            return hopper_product(a.codes, b.codes) * a.scale * b.scale
        return a.values() @ b.values().T

    def linear(self, name, x):
        if name == "logit":
            return super().linear(name, x)
        weight = rounded(self.weights[f"dense.{name}.weight"], bf16)
        if min(weight.shape) > 56:
            y = Fp8Product.apply(x, weight, self, name)
        else:
            y = rounded(rounded(x, bf16) @ weight.T, gradient=bf16)
        if (bias := self.weights.get(f"dense.{name}.bias")) is not None:
            y = y + rounded(bias, bf16)
        return rounded(y, bf16, torch.clone if name.endswith(".u") else bf16)

    def pool(self, *feature):
        return rounded(super().pool(*feature), bf16, bf16)

    def cross(self, layer, x0, x):
        gate = self.linear(f"cross.{layer}.u", self.linear(f"cross.{layer}.v", x))
        # The sum of the gates, and the gradients of it and of x0, pass between layers in bf16.
        self.gates = gate + rounded(self.gates, bf16, bf16) if layer > 0 else gate
        self.x0 = rounded(self.x0 if layer > 0 else x0, gradient=bf16)
        only_gradient = (self.x0 - x0.detach()) * (1 + bf16(self.gates.detach()))
        return rounded(x0.detach() * (1 + self.gates) + only_gradient, gradient=bf16)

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


def test_the_model_of_tensor_cores_drops_terms_below_13_bits_of_the_largest():
    terms = torch.zeros(3, 40)
    terms[0, :3] = torch.tensor([1, 2**-13, 2**-14])
    terms[1, [0, 32, 33]] = torch.tensor([-1, 2**-13, 2**-14])  # Beside the sum of a group.
    terms[2, [0, 1, 32]] = torch.tensor([2**-14, 2**-14, 1])  # Their group's sum is large enough.
    sums = hopper_product(terms.to(torch.float8_e5m2), torch.ones(1, 40).to(torch.float8_e4m3fn))
    assert sums.flatten().tolist() == [1 + 2**-13, -1 + 2**-13, 1 + 2**-13]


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

    peer, wide = Fp8Model(config, before, on_hopper=device == "cuda"), TorchModel(config, before)
    for step in range(3):
        for each in (peer, wide):
            each.step(records[150 * step :][:150], step + 1)

    # A sum that ends a little off flips roundings and ReLUs, and a GPU's sums are only modelled.
    share, maxima_error = (0.1, 0.02) if device == "cpu" else (0.4, 0.15)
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

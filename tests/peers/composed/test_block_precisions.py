"""Models of blocks in bf16, FP8 and int4: no branch loses its gradient."""

from collections import defaultdict

import numpy as np
import pytest
from bf16_model import rounded
from block_model import BlockModel
from block_runs import initial_tensors, train_to_tensors
from clicks import write_records
from programs import has_gpu
from random_blocks import blocks_config, random_config, write_labelled_clicks
from test_torch_int4 import requantize

SGD = {key: {"name": "sgd", "lr": 1} for key in ("sparse", "dense")}
INPUTS = {"op": "concat", "in": ["numeric", "features"]}


def three_tasks(*towers):
    tasks = {
        "click": {"label": "clicked"},
        "buy": {"label": "bought", "given": "click"},
        "watch": {"label": "seconds", "loss": "huber", "mean": -1, "deviation": 3},
    }
    return {
        name: task | {"tower": t} for (name, task), t in zip(tasks.items(), towers, strict=True)
    }


# The blocks and the tasks. Their products are wide enough to be fused, grouped and quantized.
MODELS = {
    "mmoe": (
        {"experts": {**INPUTS, "op": "experts", "count": 4, "widths": [256, 128]}},
        three_tasks([128, 64], [128, 64], [128, 64]),
    ),
    "ple": (
        {
            "experts": {**INPUTS, "op": "experts", "count": 2, "per_task": 1, "levels": 2}
            | {"widths": [128, 128], "activation": "gelu", "norm": "layer", "dropout": 0.1}
        },
        three_tasks([128], [72], []),
    ),
    "masks": (
        {
            "inputs": {"op": "linear", "in": ["numeric", "goods", "tags"], "width": 128},
            "normed": {"op": "layer_norm", "in": "inputs"},
            "wider": {"op": "mlp", "in": "inputs", "widths": [256], "activation": "silu"},
            "mask": {"op": "linear", "in": "wider", "width": 128},
            "masked": {"op": "multiply", "in": ["normed", "mask"]},
            "undropped": {"op": "dropout", "in": "masked", "rate": 0},
            "deep": {"op": "mlp", "in": "undropped", "widths": [128], "norm": "layer"},
            "gate": {"op": "linear", "in": "user", "width": 1, "activation": "sigmoid"},
            "gated": {"op": "multiply", "in": ["gate", "deep"]},
            "residual": {"op": "add", "in": ["normed", "gated"]},
        },
        None,
    ),
    "parallel": (
        {
            "inputs": INPUTS,
            "full": {"op": "cross", "in": "inputs", "layers": 2},
            "low": {"op": "cross", "in": "inputs", "layers": 1, "rank": 64},
            "deep": {"op": "mlp", "in": "inputs", "widths": [128, 128], "norm": "layer"},
            "pairs": {"op": "fm", "in": "features"},
            "dots": {"op": "dot", "in": "features"},
            "thinned": {
                "op": "dropout",
                "in": ["full", "low", "deep", "pairs", "dots"],
                "rate": 0.1,
            },
        },
        {"click": {"label": "clicked", "wide": True}, "like": {"label": "liked", "tower": [128]}},
    ),
}
# How far a layer's change may be from that in float64, as a share of the latter.
BOUNDS = {"bf16": 0.1, "fp8": 0.3, "int4": 0.1}


def one_step(folder, config, batch):
    """Returns the rows of the step.

    Their labels agree, or a gradient would be a sum of noise, which each ReLU that rounding flips
    would change by much.
    """
    config["optimizer"], config["train"]["batch"] = SGD, batch
    del config["data"]["eval"]
    records = write_labelled_clicks(folder / "train.csv", batch)
    for record in records:
        record |= {"clicked": 1, "liked": 0, "bought": 1}
    write_records(folder / "train.csv", records)
    return records


def wide_config(model, device):
    config = blocks_config(device, *MODELS[model])
    config["table_defaults"]["dim"] = 32
    return config


class Int4BlockModel(BlockModel):
    def linear(self, name, x):
        if name.endswith(("logit", ".wide")):
            return super().linear(name, x)
        master = self.weights[f"dense.{name}.weight"]
        weight = rounded(master, lambda weight: requantize(weight, 128).double())
        return x @ weight.T + self.weights.get(f"dense.{name}.bias", 0)


def after_a_step(config, before, records, cut=None):
    model = Int4BlockModel if config["model"]["precision"] == "int4" else BlockModel
    peer = model(config, before, records)
    peer.cut = cut
    peer.step(records, 1)
    return {name: weight.detach().numpy() for name, weight in peer.weights.items()}


def largest_error(before, after, expected):
    """The share of its change by which the worst layer or table is off, and its name.

    A bias counts with its weights, since a single number's gradient may all but cancel.
    """
    squares = defaultdict(lambda: np.zeros(2))
    for name, x in expected.items():
        if name.endswith(("weight", "bias", "scale")):
            layer = name.rpartition(".")[0]
            squares[layer] += np.sum((after[name] - x) ** 2), np.sum((x - before[name]) ** 2)
    return max((np.sqrt(error / change), layer) for layer, (error, change) in squares.items())


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("model", MODELS)
def test_a_step_stays_near_float64(tmp_path, device, model, precision):
    config = wide_config(model, device)
    records = one_step(tmp_path, config, batch=512)
    before = initial_tensors(tmp_path, config)
    config["model"]["precision"] = precision
    _, after = train_to_tensors(tmp_path, config)
    error, name = largest_error(before, after, after_a_step(config, before, records))
    assert 1e-3 < error < BOUNDS[precision], name


@pytest.mark.parametrize("model", MODELS)
def test_any_branch_without_its_gradient_would_break_the_bounds(tmp_path, model):
    """FP8's wider bound may miss the least of a value's several readers."""
    config = wide_config(model, "cpu")
    records = one_step(tmp_path, config, batch=512)
    before = initial_tensors(tmp_path, config)
    whole = after_a_step(config, before, records)
    for reader, names in BlockModel(config, before, records).reads.items():
        for name in names:
            if name != "numeric":
                broken = after_a_step(config, before, records, cut=(reader, name))
                error, _ = largest_error(before, broken, whole)
                assert error > max(BOUNDS["bf16"], BOUNDS["int4"]), (reader, name)


@pytest.mark.parametrize("model", [*MODELS, 2, 5, 8, 14, 17, 20])
def test_fused_and_grouped_products_lose_no_gradient(tmp_path, model):
    """Only a GPU fuses, and only in bf16. The CPU rounds in the same places, but for one.

    cuBLASLt rounds a product to bf16 before it adds an earlier gradient. That shows in a layer
    whose gradient all but cancels, as in graph 11, where bf16 itself is a tenth off. The
    graphs here have no such layer.
    """
    if not has_gpu():
        pytest.skip("needs a GPU")
    config = wide_config(model, "cpu") if model in MODELS else random_config(model, "cpu")
    config["model"]["precision"] = "bf16"
    one_step(tmp_path, config, batch=4096)
    before = initial_tensors(tmp_path, config)
    apart, fused = (train_to_tensors(tmp_path, config, {"device": d})[1] for d in ("cpu", "cuda"))
    error, name = largest_error(before, fused, apart)
    assert error <= 0.01, name

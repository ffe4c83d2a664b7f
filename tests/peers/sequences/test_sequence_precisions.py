"""Sequences in bf16, FP8 and int4, at the shapes that a GPU's fast kernels take."""

import random

import numpy as np
import pytest
import torch
from bf16_model import bf16, rounded
from block_runs import predict_tasks
from clicks import write_records
from history_models import (
    attention,
    click,
    config_of,
    draw_batch,
    hstu,
    linear,
    mlp,
    next_item,
    retrieval,
    sequence,
    table,
)
from keyed_runs import train_in
from sequence_model import SequenceModel
from sequence_runs import negatives_of, start_lively, trained_peer
from test_block_precisions import Int4BlockModel, largest_error
from test_torch_int4 import requantize

# Around the kernels' blocks of 64 and 128 tokens, and beyond max_length.
LENGTHS = [0, 1, 63, 64, 129, 200, 340, 17]
HISTORY = sequence("history", 300)

MODELS = {
    "heads_of_32": {
        "tables": {"goods": table(64, "item", HISTORY)},
        "blocks": {"encoder": hstu("history", heads=2, dropout=0.1, candidate="item")},
        "tasks": {"click": click("encoder")},
    },
    "heads_of_64": {
        "tables": {"goods": table(128, HISTORY)},
        "blocks": {"encoder": hstu("history", layers=1, heads=2, dropout=0.1)},
        "tasks": {"next": next_item("encoder", negatives=64)},
    },
    "heads_of_128": {
        "tables": {"goods": table(128, "item", HISTORY)},
        "blocks": {
            "encoder": hstu("history", layers=1),
            "latest": {"op": "last", "in": "encoder"},
            "what": linear("item", 128),
        },
        "tasks": {"find": retrieval("latest", "what")},
    },
    "din": {
        "tables": {
            "goods": table(64, HISTORY, init_range=1),
            "offers": table(64, "item", init_range=1),
        },
        "blocks": {"interest": attention("history", "item", [64, 32])},
        "tasks": {"click": click("interest")},
    },
}
HSTU_BRANCHES = [("encoder.0", part) for part in ("u", "v", "q", "k", "residual")]
BRANCHES = {
    "heads_of_32": [*HSTU_BRANCHES, ("encoder", "history"), ("encoder", "item")],
    "heads_of_64": [("next", "items"), ("next", "negatives")],
    "din": [("interest", part) for part in ("q", "h", "q - h", "q * h", "values")],
}
# How far a layer's change may be from that in float64, as a share of the latter. A rounding to bf16
# is off by up to 2^-8. A gradient passes about 64, whose errors add as a random walk's steps do.
# In FP8 it passes about 4 of up to 2^-3.
BF16_BOUND, FP8_BOUND = 64**0.5 * 2**-8, 4**0.5 * 2**-3


def stored(x):
    return rounded(x, bf16)


class RoundedAttentionModel(SequenceModel):
    """Target attention's hidden units see the values that bf16 holds, so the same ReLUs are on.

    A ReLU that rounding flips passes all of a gradient or none, which no rounding's bound covers.
    """

    def attention_weight(self, layer):
        return stored(self.weights[f"dense.{layer}.weight"])

    def target_attention(self, name, block, history, query):
        h = stored(history)
        q = stored(query).expand_as(h)
        parts = {"q": q, "h": h, "q - h": q - h, "q * h": stored(q * h)}
        inputs = torch.cat([self.branch(name, part, x) for part, x in parts.items()], 1)
        a, b, c, d = self.attention_weight(f"{name}.0").chunk(4, 1)
        x = inputs @ torch.cat([stored(a + c) - c, stored(b - c) + c, c, d], 1).T  # As if folded.
        layers = [f"{name}.{i}" for i in range(len(block["widths"]))]
        for layer, after in zip(layers, [*layers[1:], f"{name}.score"], strict=True):
            x = stored((x + stored(self.weights[f"dense.{layer}.bias"])).relu())
            x = x @ self.attention_weight(after).T
        scores = x + self.weights[f"dense.{name}.score.bias"]
        return (scores * self.branch(name, "values", h)).sum(0)


def one_step(folder, model, device, precision):
    """The labels agree, or a gradient would be a sum of noise."""
    sgd = {key: {"name": "sgd", "lr": 0.01} for key in ("sparse", "dense")}
    config = config_of(model | {"optimizer": sgd, "init_range": 0.2, "batch": len(LENGTHS)}, device)
    config["tables"]["goods"]["rows"] = 1009
    records = draw_batch(random.Random(0), len(LENGTHS), LENGTHS, items=500)
    train = [record | {"clicked": 1} for record in records]
    write_records(folder / "train.csv", train)
    before, negatives = start_lively(folder, config), negatives_of(folder, config, train)
    config["model"]["precision"] = precision
    return config, before, train, negatives


def error_of(peer, after):
    """The position vectors count as a layer."""

    def as_layers(tensors):
        return {name.replace(".positions", ".positions.weight"): x for name, x in tensors.items()}

    expected, initial = peer.tensors()
    return largest_error(as_layers(initial), as_layers(after), as_layers(expected))


def compare(folder, config, peer, bound=BF16_BOUND):
    """A loss, a probability and a cosine are sums, in which most of the errors cancel."""
    result = train_in(folder, "run", config)
    error, layer = error_of(peer, result["tensors"])
    predicted = predict_tasks(folder / "run/last", folder / "train.csv", config["device"])
    trained = type(peer)(config, result["tensors"], peer.train)
    ((name, expected),) = trained.predict(peer.train).items()
    assert bound / 64 < error < bound, layer
    assert result["train_loss"] == pytest.approx(peer.train_loss, rel=bound / 4)
    assert expected.std() > bound / 8
    np.testing.assert_allclose(predicted[name], expected, 0, bound / 8)


@pytest.mark.parametrize("model", MODELS)
def test_bf16_stays_within_its_rounding(tmp_path, device, model):
    config, *start = one_step(tmp_path, MODELS[model], device, "bf16")
    compare(tmp_path, config, trained_peer(config, *start, RoundedAttentionModel))


@pytest.mark.parametrize("model", BRANCHES)
def test_any_branch_without_its_gradient_would_break_that_bound(tmp_path, model):
    config, *start = one_step(tmp_path, MODELS[model], "cpu", "bf16")
    peer = trained_peer(config, *start, RoundedAttentionModel)
    for cut in BRANCHES[model]:
        error, _ = error_of(
            peer, trained_peer(config, *start, RoundedAttentionModel, cut).tensors()[0]
        )
        assert error > 2 * BF16_BOUND, cut


class Int4SequenceModel(Int4BlockModel, RoundedAttentionModel):
    def attention_weight(self, layer):
        master = self.weights[f"dense.{layer}.weight"]
        return rounded(master, lambda weight: bf16(requantize(weight, 128)))


@pytest.mark.parametrize("model", ["heads_of_64", "din"])
def test_int4_is_bf16_with_rounded_weights(tmp_path, device, model):
    config, *start = one_step(tmp_path, MODELS[model], device, "int4")
    compare(tmp_path, config, trained_peer(config, *start, Int4SequenceModel))


def test_fp8_layers_pass_their_gradients_to_the_tokens(tmp_path, device):
    """Products on tokens stay in bf16. The tower's are in FP8."""
    model = {
        "tables": MODELS["din"]["tables"],
        "blocks": MODELS["din"]["blocks"] | {"encoder": hstu("history", 1, candidate="item")},
        "tasks": {"click": click("tower")},
    }
    model["blocks"]["tower"] = mlp(["interest", "encoder"], [128], activation="gelu")
    config, *start = one_step(tmp_path, model, device, "fp8")
    compare(tmp_path, config, trained_peer(config, *start, RoundedAttentionModel), FP8_BOUND)

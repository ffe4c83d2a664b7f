"""From the same initial weights, three steps of Shoal equal three of PyTorch in float64."""

import numpy as np
import pytest
from bf16_model import Bf16Model
from clicks import click_config, write_clicks
from dumps import dump_run
from sklearn.metrics import log_loss, roc_auc_score
from torch_graph import with_graph
from torch_model import TorchModel

CROSS = {"interaction": "cross", "cross": {"layers": 3, "rank": 5}}
INTERACTIONS = {"dot": {}, "cross": CROSS, "concat": {"interaction": "concat"}}


def row_count(config, steps=3):
    """The last batch is partial, and leaves the last of three ranks without a real sample."""
    batch = config["train"]["batch"]
    return (steps - 1) * batch + (batch + 1) // 2


def assert_trains_alike(peer, train, result, before, after, tolerance=1e-3, rounding=0):
    """Takes the peer through `train`, on which Shoal went from `before` to `after`.

    A tensor may also be off by the share `rounding` of its initial norm.
    """
    batch = peer.config["train"]["batch"]
    batches = [train[start : start + batch] for start in range(0, len(train), batch)]
    loss = sum(len(records) * peer.step(records, t) for t, records in enumerate(batches, 1))
    assert result["steps"] == len(batches)
    for name, tensor in {**peer.weights, **peer.table_state}.items():
        expected = tensor.detach().numpy()
        change = np.linalg.norm(expected - before[name])
        assert change > 0, name
        allowed = tolerance * change + rounding * np.linalg.norm(before[name])
        assert np.linalg.norm(after[name] - expected) <= allowed, name
    assert result["train_loss"] == pytest.approx(loss / len(train), rel=tolerance / 20)


def compare(folder, config, ranks=1, tolerance=1e-3, steps=3, graph=None):
    train = write_clicks(folder / "train.csv", row_count(config, steps))
    test = write_clicks(folder / "test.csv", 333, seed=1)
    config["data"]["shuffle"] = 0
    result, before, after = dump_run(folder, config, ranks, graph=graph)

    model = Bf16Model if config["model"]["precision"] == "bf16" else TorchModel
    peer = (with_graph(model, graph) if graph else model)(config, before)
    assert_trains_alike(peer, train, result, before, after, tolerance)

    labels, weights = ([record[key] for record in test] for key in ("clicked", "importance"))
    predictions = peer.logits(test).sigmoid().detach().numpy()
    expected_auc = roc_auc_score(labels, predictions, sample_weight=weights)
    assert result["auc"] == pytest.approx(expected_auc, abs=tolerance / 5)
    expected_loss = log_loss(labels, predictions, sample_weight=weights)
    assert result["log_loss"] == pytest.approx(expected_loss, rel=tolerance / 20)
    return before, peer


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("interaction", INTERACTIONS)
def test_interaction(tmp_path, device, interaction, ranks):
    config = click_config(device)
    config["model"].update(INTERACTIONS[interaction])
    compare(tmp_path, config, ranks)


@pytest.mark.parametrize("sharding", ["table", "row", "column", "replicated"])
def test_sharding(tmp_path, device, sharding):
    config = click_config(device)
    config["table_defaults"]["sharding"] = sharding
    compare(tmp_path, config, ranks=3)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("interaction", ["dot", "cross"])
def test_bf16(tmp_path, device, interaction, ranks):
    config = click_config(device)
    config["model"].update(INTERACTIONS[interaction], precision="bf16")
    config["train"]["batch"] = 1000
    config["table_defaults"]["sharding"] = "table"  # Other shardings round partial sums too.
    compare(tmp_path, config, ranks, tolerance=0.005)


def test_bf16_with_enough_weights_for_one_gradient_kernel(tmp_path, device):
    config = click_config(device)
    config["model"].update(CROSS, top=[1500, 1400], precision="bf16")
    config["optimizer"]["dense"] = {"name": "sgd", "lr": 0.05}
    config["train"]["batch"] = 600
    # Long sums in another order flip a few roundings, and over several steps each flips many more.
    compare(tmp_path, config, tolerance=0.01, steps=1)


@pytest.mark.parametrize(
    "sparse, dense",
    [
        ({"name": "sgd", "lr": 2}, {"name": "sgd", "lr": 0.3}),
        ({}, {"name": "sgd", "lr": 0.3, "momentum": 0.9, "weight_decay": 0.01}),
        ({"name": "rowwise_adagrad", "lr": 0.1, "eps": 1e-3}, {"name": "adamw", "eps": 1e-3}),
        ({}, {"name": "adam", "eps": 1e-3, "beta1": 0.5, "beta2": 0.8, "weight_decay": 0.01}),
        ({}, {"name": "adagrad", "eps": 1e-3, "weight_decay": 0.01}),
        ({"name": "ftrl", "lr": 100, "l1": 1e-5, "l2": 0.003}, {"name": "sgd", "lr": 0.3}),
    ],
    ids=["sgd", "momentum", "rowwise-adamw", "adam", "decay", "ftrl"],
)
def test_optimizers_under_a_schedule(tmp_path, device, sparse, dense):
    config = click_config(device)
    config["optimizer"] = {
        "sparse": sparse or config["optimizer"]["sparse"],
        "dense": {"lr": 0.05, **dense},
        "schedule": dict(warmup_steps=2, decay_start=2, decay_steps=3, power=2, end_factor=0.1),
    }
    compare(tmp_path, config)


@pytest.mark.parametrize("ranks", [1, 2])
def test_odd_widths_side_by_side(tmp_path, device, ranks):
    config = click_config(device)
    config["model"].update(CROSS, bottom=[6, 5], top=[])
    for table, dim in zip(config["tables"].values(), [1, 17, 130], strict=True):
        table["dim"] = dim
    compare(tmp_path, config, ranks)


@pytest.mark.parametrize("numeric", [[], ["price", "age"]], ids=["none", "direct"])
def test_without_a_bottom_mlp(tmp_path, device, numeric):
    config = click_config(device)
    config["data"]["numeric"] = numeric
    config["table_defaults"]["dim"] = 2
    del config["model"]["bottom"]
    compare(tmp_path, config)


def test_more_ranks_than_tables_or_samples(tmp_path, device):
    config = click_config(device)
    config["tables"] = {"item": config["tables"]["item"]}
    config["train"]["batch"] = 3
    compare(tmp_path, config, ranks=4)


def test_initial_values_fill_their_ranges(tmp_path, device):
    config = click_config(device)
    config["model"].update(CROSS, top=[300])
    del config["table_defaults"]["init_range"]
    initial, _ = compare(tmp_path, config)
    fan_ins = {
        "tables.item.weight": 200,
        "dense.cross.0.v.weight": 40,
        "dense.cross.0.u.weight": 5,
        "dense.top.0.bias": 40,
        "dense.logit.weight": 300,
    }
    for name, fan_in in fan_ins.items():
        scaled = initial[name] * np.sqrt(fan_in)
        assert -1 <= scaled.min() < -0.9 and 0.9 < scaled.max() <= 1, name

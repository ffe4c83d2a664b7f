"""Models of blocks and tasks train as in float64 PyTorch, and score alike everywhere."""

import json

import make_click_log
import numpy as np
import pytest
import score_onnx
import yaml
from block_model import BlockModel, dropout_mask
from block_runs import initial_tensors, predict_tasks, train_to_tensors
from exports import export
from model_inputs import read_records
from programs import ROOT, run, set_flags, write_config
from random_blocks import blocks_config, random_config, write_labelled_clicks
from sklearn.metrics import log_loss, root_mean_squared_error
from test_torch_model import assert_trains_alike, row_count

MODELS = [
    path
    for path in sorted((ROOT / "configs" / "models").glob("*.yaml"))
    if "history_train.csv" not in path.read_text()
]


def write_quick_start_log(path, rows, seed):
    make_click_log.write_log(path, make_click_log.ClickModel(seed), rows)
    return read_records(path.with_name(f"tasks_{path.name}").replace(path))


def write_rows_clear_of_kinks(folder, config, before, write):
    """A ReLU whose input is 0 within fp32's rounding may pass a gradient in one model only."""
    batch = config["train"]["batch"]
    for seed in range(2, 30):
        train = write(folder / "train.csv", row_count(config), seed)
        peer = BlockModel(config, before, train)
        for step, start in enumerate(range(0, len(train), batch), 1):
            peer.step(train[start : start + batch], step)
        if peer.nearest_kink > 3e-7:
            return train
    pytest.fail("all data puts some ReLU's input at 0")


def assert_evaluates_alike(peer, test, metrics):
    predictions, weights = peer.predict(test), peer.sample_weights(test).numpy()
    for name, labels in peer.labels(test).items():
        known = ~labels.isnan().numpy()
        key, metric = (
            ("rmse", root_mean_squared_error) if name in peer.scales else ("log_loss", log_loss)
        )
        expected = metric(
            labels.numpy()[known], predictions[name][known], sample_weight=weights[known]
        )
        reported = metrics["tasks"][name] if "tasks" in peer.config else metrics
        assert reported[key] == pytest.approx(expected, rel=1e-4), name


def assert_scores_alike(folder, peer, test, checkpoint):
    data, device = folder / "test.csv", peer.config["device"]
    export(checkpoint, folder / "export")
    export(checkpoint, folder / "onnx", form="onnx")
    scored, served = (predict_tasks(m, data, device) for m in (checkpoint, folder / "export"))
    scorer = score_onnx.Scorer(folder / "onnx" / "model.onnx")
    by_onnx = scorer.session.run(list(peer.tasks), scorer.inputs(read_records(data)))
    assert list(scored) == list(served) == list(peer.tasks)
    for (name, expected), onnx in zip(peer.predict(test).items(), by_onnx, strict=True):
        # A regression has a unit and no upper bound, so fp32 holds it only to a share of its size.
        unit, rtol = (peer.scales[name][1], 1e-5) if name in peer.scales else (1, 0)
        assert expected.std() > 5e-5 * unit, name
        for values in (scored[name], onnx, expected):
            np.testing.assert_allclose(values, served[name], rtol, atol=1e-5 * unit, err_msg=name)


def compare(folder, config, rank_counts=(1, 3), write=write_labelled_clicks):
    """The model of the last count of ranks is also scored."""
    write(folder / "train.csv", row_count(config), seed=0)
    test = write(folder / "test.csv", 133, seed=1)
    before = initial_tensors(folder, config)
    train = write_rows_clear_of_kinks(folder, config, before, write)
    for ranks in rank_counts:
        result, after = train_to_tensors(folder, config, ranks=ranks)
        peer = BlockModel(config, before, train)
        # Deep in a graph, a weight may move by less than a thousand units in its last place. The
        # optimizer's state starts at 0, so it shows that weight's gradients in full precision.
        assert_trains_alike(peer, train, result, before, after, rounding=2**-23)
        for name, state in peer.dense_state().items():
            assert np.linalg.norm(after[name] - state) <= 1e-3 * np.linalg.norm(state), name
        assert_evaluates_alike(peer, test, result["eval"])
    assert_scores_alike(folder, BlockModel(config, after, train), test, result["last"])
    return before


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_shipped_model(tmp_path, device, path):
    config = yaml.safe_load(path.read_text()) | {"device": device, "train": {"batch": 100}}
    config["data"] |= {"train": "train.csv", "eval": "test.csv", "shuffle": 0}
    config["model"]["precision"] = "fp32"
    for table in config["tables"].values():
        table["rows"] = 211
    for rule in config["optimizer"].values():
        rule |= {} if rule["name"] == "ftrl" else {"eps": 1e-3}
    compare(tmp_path, config, write=write_quick_start_log)


@pytest.mark.parametrize("seed", range(32))
def test_random_blocks(tmp_path, device, seed):
    compare(tmp_path, random_config(seed, device))


def test_tasks_on_the_short_form(tmp_path, device):
    tasks = {
        "click": {"label": "clicked", "wide": True},
        "buy": {"label": "bought", "given": "click", "tower": [6]},
        "watch": {"label": "seconds", "loss": "huber"},
    }
    config = blocks_config(device, {}, tasks)
    config["model"] = {"bottom": [8], "interaction": "dot", "top": [17], "precision": "fp32"}
    compare(tmp_path, config)


def test_dropout_in_the_short_form_is_that_of_blocks(tmp_path, device):
    blocks = {
        "input_dropout": {"op": "dropout", "in": ["numeric", "features"], "rate": 0.2},
        "cross": {"op": "cross", "in": "input_dropout", "layers": 2, "rank": 3},
        "top": {"op": "mlp", "in": "cross", "widths": [9, 5], "dropout": 0.3},
    }
    config = blocks_config(device, blocks, {"click": {"label": "clicked"}})
    compare(tmp_path, config, rank_counts=[1])
    as_blocks, _ = train_to_tensors(tmp_path, config)
    config["model"] = {
        "input_dropout": 0.2,
        "interaction": "cross",
        "cross": {"layers": 2, "rank": 3},
        "top": [9, 5],
        "dropout": 0.3,
        "precision": "fp32",
    }
    assert train_to_tensors(tmp_path, config)[0]["state_digest"] == as_blocks["state_digest"]


def test_norms_and_wide_tables_start_as_documented_without_numeric_inputs(tmp_path, device):
    blocks = {
        "normed": {"op": "layer_norm", "in": ["user", "goods"]},
        "deep": {"op": "mlp", "in": ["normed", "tags"], "widths": [7], "norm": "layer"},
    }
    config = blocks_config(device, blocks, {"click": {"label": "liked", "wide": True}})
    config["data"]["numeric"] = []
    initial = compare(tmp_path, config, rank_counts=[1])
    for name in ("normed", "deep.0"):
        assert (initial[f"dense.{name}.norm.scale"] == 1).all()
        assert not initial[f"dense.{name}.norm.bias"].any()
    assert not initial["tables.click.wide.goods.weight"].any()


def dropout_config(device):
    dropping = {"widths": [19, 8], "dropout": 0.3}
    blocks = {
        "thinned": {"op": "dropout", "in": ["numeric", "features"], "rate": 0.2},
        "deep": {"op": "mlp", "in": "thinned", "activation": "gelu", **dropping},
        "experts": {"op": "experts", "in": ["thinned", "deep"], "count": 2, **dropping},
    }
    tasks = {
        "click": {"label": "clicked", "wide": True},
        "watch": {"label": "seconds", "loss": "squared"},
    }
    config = blocks_config(device, blocks, tasks)
    config["optimizer"]["wide"] = {"name": "ftrl", "lr": 2, "l1": 0.002}
    config["optimizer"]["dense"]["clip_norm"] = 0.1
    return config


def test_dropout_has_the_same_masks_on_any_number_of_ranks(tmp_path, device):
    config = dropout_config(device)
    config["train"]["batch"] = 101
    compare(tmp_path, config, rank_counts=[1, 2, 3, 4])


def test_the_masks_drop_their_share_and_differ_by_seed_name_and_step():
    keys = [(0, "a", 1), (1, "a", 1), (0, "b", 1), (0, "a", 2)]
    masks = np.array([dropout_mask(*key, (500, 200), 0.3).flatten().numpy() for key in keys])
    np.testing.assert_allclose(masks.mean(1), 0.7, atol=0.005)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(len(keys)), atol=0.015)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, device, ranks):
    config = dropout_config(device)
    config["train"]["epochs"] = 2
    write_labelled_clicks(tmp_path / "train.csv", row_count(config))
    write_labelled_clicks(tmp_path / "test.csv", 133, seed=1)
    path = write_config(tmp_path, config)

    def resume(overrides):
        done = run(
            "train", path, "--resume", "--json", *set_flags(overrides), cwd=tmp_path, ranks=ranks
        )
        result = json.loads(done.stdout)
        return [result[key] for key in ("steps", "train_loss", "eval", "state_digest")]

    assert resume({"output": "broken", "train.max_steps": 2})[0] == 2
    assert resume({"output": "broken"}) == resume({"output": "unbroken"})

"""Predictions and metrics of saved models equal PyTorch's, scikit-learn's and the trainer's."""

import numpy as np
import pytest
import torch
from clicks import click_config
from dumps import dump_run
from safetensors.torch import load_file
from scoring import evaluate, export, predict, train_clicks
from sklearn.metrics import log_loss, roc_auc_score
from torch_model import TorchModel

CROSS = {"interaction": "cross", "cross": {"layers": 2, "rank": 5}}
UNPACK = {
    "int8": torch.ops.quantized.embedding_bag_byte_unpack,
    "int4": torch.ops.quantized.embedding_bag_4bit_unpack,
    "int2": torch.ops.quantized.embedding_bag_2bit_unpack,
}


def torch_predictions(config, tensors, records):
    return TorchModel(config, tensors).logits(records).sigmoid().detach().numpy()


def exported_weights(folder, tables):
    tensors = {}
    for file in folder.glob("*.safetensors"):
        for name, values in load_file(file).items():
            if name.startswith("tables.") and tables in UNPACK:
                values = UNPACK[tables](values.view(torch.uint8))
            tensors[name] = values.double().numpy()
    return tensors


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder, *train_clicks(folder)


@pytest.mark.parametrize("interaction", [{}, CROSS], ids=["dot", "cross"])
def test_a_checkpoint_and_its_export_equal_float64(tmp_path, device, interaction):
    config = click_config("cpu")
    config["model"].update(interaction)
    _, records = train_clicks(tmp_path, config=config)
    _, _, tensors = dump_run(tmp_path, config)
    expected = torch_predictions(config, tensors, records)
    assert expected.std() > 0.01
    for model in tmp_path / "run", export(tmp_path / "run", tmp_path / "export"):
        got = predict(model, tmp_path / "test.csv", device=device)
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "tables, dense",
    [("fp16", "fp32"), ("int8", "fp32"), ("int4", "bf16"), ("int2", "fp32")],
)
def test_a_narrow_export_equals_float64_on_its_unpacked_rows(
    tmp_path, trained, device, tables, dense
):
    folder, _, records = trained
    model = export(folder / "run", tmp_path / "export", tables, dense)
    expected = torch_predictions(click_config("cpu"), exported_weights(model, tables), records)
    got = predict(model, folder / "test.csv", device=device, overrides={"model.precision": "fp32"})
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)
    if dense == "bf16":
        overrides = {"model.precision": "bf16"}
        narrow = predict(model, folder / "test.csv", device=device, overrides=overrides)
        assert 1e-6 < np.abs(narrow - expected).max() < 0.02


def test_scikit_learn_finds_the_trainers_metrics_in_the_predictions(trained, device):
    folder, result, records = trained
    labels, weights = ([record[key] for record in records] for key in ("clicked", "importance"))
    got = predict(folder / "run", folder / "test.csv", device=device)
    expected = result["eval"]
    assert roc_auc_score(labels, got, sample_weight=weights) == pytest.approx(
        expected["auc"], abs=2e-4
    )
    assert log_loss(labels, got, sample_weight=weights) == pytest.approx(
        expected["log_loss"], abs=1e-6
    )


@pytest.mark.parametrize("dtype, precision", [("fp32", "auto"), ("int8", "bf16")])
def test_eval_repeats_the_trainers_metrics_exactly(tmp_path, device, dtype, precision):
    overrides = {"table_defaults.dtype": dtype, "model.precision": precision}
    result, _ = train_clicks(tmp_path, overrides, device)
    got = evaluate(tmp_path / "run", tmp_path / "test.csv", device=device)
    assert {key: got[key] for key in result["eval"]} == result["eval"]
    assert (got["device"], got["precision"]) == (device, result["precision"])


def test_trained_on_three_ranks_and_scored_on_others(tmp_path, device):
    config = click_config("cpu")
    user, item, tags = config["tables"].values()
    # In no sorted order, which a reader of the files might mistake for that of the features.
    config["tables"] = {
        "z": {**user, "features": ["user"], "sharding": "column"},
        "a": {**item, "sharding": "row"},
        "t10": {**tags, "features": ["tags"], "sharding": "replicated"},
        "t2": {"rows": 5, "features": ["age"]},
    }
    result, records = train_clicks(tmp_path, config=config, ranks=3)
    expected = torch_predictions(config, dump_run(tmp_path, config, ranks=3)[2], records)
    data, checkpoint = tmp_path / "test.csv", tmp_path / "run"
    exported = export(checkpoint, tmp_path / "export")
    for model in checkpoint, exported:
        got = predict(model, data, device=device)
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5)

    by_row = {"table_defaults.sharding": "row"}
    for model in [checkpoint] if device == "cuda" else [checkpoint, exported]:
        got = evaluate(model, data, device=device, overrides=by_row, ranks=2)
        assert (got["ranks"], got["samples"]) == (2, len(records))
        assert got["auc"] == pytest.approx(result["eval"]["auc"], abs=2e-4)
        assert got["log_loss"] == pytest.approx(result["eval"]["log_loss"], abs=1e-6)

"""Scaling and bins equal their formula in float64, in training and in every way of scoring."""

import json

import numpy as np
import onnx
import pytest
import score_numpy
import score_onnx
import torch
from dumps import dump_run
from exports import export, predict
from model_inputs import read_records
from numeric_columns import (
    NUMERIC,
    expected_inputs,
    model_inputs_of,
    numbers_config,
    write_numbers,
)
from programs import run, train
from test_torch_model import assert_trains_alike
from torch_model import TorchModel


@pytest.mark.parametrize("scaling", ["standard", "none"])
def test_every_way_of_scoring_follows_the_formula(tmp_path, device, scaling):
    seen = write_numbers(tmp_path / "train.csv", 450)
    data = tmp_path / "test.csv"
    records = write_numbers(data, 70, seed=1, shift=2)
    config = numbers_config(device, numeric_scaling=scaling) | {"output": "run"}
    # Unscaled, the vector's large values would saturate a trained model.
    train(tmp_path, config, {"optimizer.dense.lr": 0.05 if scaling == "standard" else 1e-6})
    out = tmp_path / "out"
    export(tmp_path / "run", out, form="onnx")
    onnx.checker.check_model(out / "model.onnx", full_check=True)

    expected = expected_inputs(NUMERIC, seen, records, scaling)
    for model in (tmp_path / "run", out):
        actual = model_inputs_of(model, data, f"--set=device={device}")
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)
    by_numpy, texts = score_numpy.Scorer(out), read_records(data)
    np.testing.assert_allclose(by_numpy.values(texts)["numeric"], expected, rtol=0, atol=2e-6)

    job = {"calls": [[list(text.items())] for text in texts]}
    (tmp_path / "job.json").write_text(json.dumps(job | ({"gpu": 0} if device == "cuda" else {})))
    served = json.loads(run(out, tmp_path / "job.json", program="run_predictor").stdout)
    logits = logit(by_numpy.predict(texts))
    assert logits.std() > 0.1
    for predictions in (
        predict(tmp_path / "run", data, device),
        score_onnx.Scorer(out / "model.onnx").predict(texts),
        np.ravel(served),
    ):
        np.testing.assert_allclose(logit(predictions), logits, rtol=0, atol=2e-5)


def logit(p):
    return np.log(p) - np.log1p(-p)


def test_scaling_comes_before_the_cast_to_bf16(tmp_path, device):
    """In bf16, the logarithms of all these years are one or two numbers."""
    records = write_numbers(tmp_path / "train.csv", 200)
    config = numbers_config(device) | {"output": "run"}
    train(tmp_path, config, {"model.precision": "bf16"})
    actual = model_inputs_of(tmp_path / "run", tmp_path / "train.csv", f"--set=device={device}")
    expected = expected_inputs(NUMERIC, records, records)
    np.testing.assert_allclose(actual, expected, rtol=2**-8, atol=2e-6)


@pytest.mark.parametrize("ranks", [1, 3])
def test_training_equals_pytorchs(tmp_path, device, ranks):
    records = write_numbers(tmp_path / "train.csv", 250)
    config = numbers_config(device, shuffle=0, eval="test.csv")
    write_numbers(tmp_path / "test.csv", 20, seed=1, shift=30)
    result, before, after = dump_run(tmp_path, config, ranks)

    class ScalingModel(TorchModel):
        def numeric(self, batch):
            return torch.from_numpy(expected_inputs(NUMERIC, records, batch))

    assert_trains_alike(ScalingModel(config, before), records, result, before, after)

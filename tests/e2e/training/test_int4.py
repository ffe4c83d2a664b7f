"""Training through 4-bit dense layers, and exporting and serving them."""

import json
import re
import shutil

import numpy as np
import pytest
from clicks import click_config
from exports import contents, read_tensors
from programs import ROOT, run, train, write_config
from scoring import evaluate, export, predict, train_clicks

WIDE = {"model.top": [150, 70], "train.epochs": 3}
INT4 = {**WIDE, "model.precision": "int4", "model.int4_group": 32}


def test_the_export_runs_on_the_trainers_codes(tmp_path, device):
    trained, _ = train_clicks(tmp_path, INT4, device)
    assert trained["precision"] == "int4"
    data, model = tmp_path / "test.csv", tmp_path / "run"
    expected = predict(model, data, device=device)
    out = export(model, tmp_path / "int4", dense="int4")
    assert evaluate(out, data, device=device)["precision"] == "int4"
    np.testing.assert_allclose(predict(out, data, device=device), expected, rtol=0, atol=1e-3)

    # Wider exports hold what the codes stand for, which the master weights are not.
    in_fp32 = {"model.precision": "fp32"}
    wide = predict(export(model, tmp_path / "fp32"), data, device=device)
    np.testing.assert_allclose(predict(out, data, overrides=in_fp32), wide, rtol=0, atol=1e-5)
    master = predict(model, data, device=device, overrides=in_fp32)
    assert np.abs(wide - expected).mean() < np.abs(master - expected).mean() / 3


def test_a_run_repeats_and_resumes_bit_for_bit(tmp_path, device):
    whole, _ = train_clicks(tmp_path, INT4, device)
    shutil.rmtree(tmp_path / "run")
    train_clicks(tmp_path, {**INT4, "train.max_steps": 7}, device)
    resume = ["--resume", "--json", "--set=train.max_steps=null"]
    resumed = json.loads(run("train", tmp_path / "run" / "config.yaml", *resume).stdout)
    assert resumed["state_digest"] == whole["state_digest"]


def test_a_run_can_go_on_in_int4(tmp_path):
    train_clicks(tmp_path, {"train.max_steps": 2})
    flags = ["--set=train.max_steps=4", "--set=model.precision=int4", "--set=model.int4_group=64"]
    done = run("train", tmp_path / "run" / "config.yaml", "--resume", "--json", *flags)
    assert "model.precision" in done.stderr
    assert [json.loads(done.stdout)[key] for key in ("steps", "precision")] == [4, "int4"]


def test_a_warm_start_takes_what_the_codes_stand_for(tmp_path):
    # A row of 40 inputs takes 40 bytes, and so does one of 41.
    model = {**INT4, "model.top": [40, 41, 9]}
    train_clicks(tmp_path, model)
    out = export(tmp_path / "run", tmp_path / "int4", dense="int4")
    expected = read_tensors(export(out, tmp_path / "fp32"))

    def start(**changes):
        warm = {**model, "checkpoint.init_from": "int4", "train.max_steps": 0, **changes}
        return train(tmp_path, click_config("cpu"), warm)

    loaded = read_tensors(tmp_path / start()["checkpoint"])
    assert all(loaded[name].equal(tensor) for name, tensor in expected.items())
    report = start(**{"model.top": [40, 40, 9]})["stderr"]
    assert "dense.top.2.weight" in re.search(r"  new: .*", report)[0]


def test_any_model_can_be_quantized_and_codes_are_never_rounded_twice(tmp_path):
    train_clicks(tmp_path, WIDE)

    def quantize(model, out, *flags):
        done = run("export", tmp_path / model, "--out", tmp_path / out, "--dense=int4", *flags)
        return json.loads(done.stdout)["dense"]

    coarse, fine = (quantize("run", f"g{g}", f"--int4-group={g}", "--json") for g in (128, 32))
    assert 0.01 < fine["relative_rms_error"] < coarse["relative_rms_error"] < 0.1
    assert quantize("g32", "again", "--json")["relative_rms_error"] == 0
    assert contents(tmp_path / "again") == contents(tmp_path / "g32")

    data = tmp_path / "test.csv"
    on_the_fly = predict(tmp_path / "run", data, overrides={"model.precision": "int4"})
    np.testing.assert_allclose(predict(tmp_path / "g128", data), on_the_fly, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "model, message",
    [
        ({"precision": "int4", "int4_group": 48}, "128, 64, 32"),
        ({"int4_group": 64}, "unless model.precision is int4"),
    ],
)
def test_a_group_that_cannot_apply_is_refused(tmp_path, model, message):
    config = click_config("cpu")
    config["model"].update(model)
    error = run("train", write_config(tmp_path, config), status=2).stderr
    assert "model.yaml:" in error and "model.int4_group" in error and message in error


def test_a_group_for_another_type_of_export_is_refused(tmp_path):
    model = ROOT / "tests/e2e/saved_v1/export"
    error = run("export", model, "--out", tmp_path / "out", "--int4-group=64", status=2).stderr
    assert "--int4-group needs --dense int4" in error

"""train.average in every precision, in checkpoints and exports, and across resumes."""

import json

import numpy as np
import pytest
from clicks import click_config, write_clicks, write_records
from keyed_runs import read_stored
from programs import run, set_flags, write_config
from scoring import evaluate, export

RAW = ".raw_state"


@pytest.fixture
def config(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    return {**click_config(device), "output": "run", "train": {"batch": 100, "average": 0.7}}


def resume(folder, config, overrides=None, **options):
    flags = ["--resume", "--json", *set_flags(overrides or {})]
    done = run("train", write_config(folder, config), *flags, cwd=folder, **options)
    return json.loads(done.stdout)


def raw_weights(checkpoint):
    """The checkpoint's tensors as they would be without an average."""
    tensors = read_stored(checkpoint)
    return {
        name: tensors.get(name + RAW, values).tolist()
        for name, values in tensors.items()
        if not name.endswith(RAW)
    }


def assert_averages(folder, rates):
    steps = [read_stored(path) for path in sorted(folder.glob("checkpoints/step-*"))]
    names = [name.removesuffix(RAW) for name in steps[0] if name.endswith(RAW)]
    assert len(names) >= 6
    for name in names:
        expected = 0
        for tensors, rate in zip(steps, rates, strict=True):
            expected += (tensors[name + RAW].astype(np.float64) - expected) * rate
            np.testing.assert_allclose(tensors[name], expected, rtol=0, atol=2e-7)


@pytest.mark.parametrize("precision, ranks", [("bf16", 3), ("int4", 1), ("fp8", 1)])
def test_the_average_is_scored_and_changes_no_bit_of_training(
    tmp_path, config, device, precision, ranks
):
    config["model"].update(precision=precision, top=[64, 64])
    config["train"]["eval_every_steps"] = 1
    config["checkpoint"] = {"every_steps": 1, "keep": 5}
    result = resume(tmp_path, config, ranks=ranks)
    assert_averages(tmp_path / "run", [1, 1 / 2, 1 / 3, 0.3, 0.3])
    plain = resume(tmp_path, {**config, "output": "plain", "train": {"batch": 100}}, ranks=ranks)
    assert raw_weights(tmp_path / "run/last") == raw_weights(tmp_path / "plain/last")
    assert result["eval"]["log_loss"] != pytest.approx(plain["eval"]["log_loss"], rel=1e-4)

    scored = evaluate(tmp_path / "run/last", tmp_path / "test.csv", device=device, ranks=ranks)
    assert scored["log_loss"] == pytest.approx(result["eval"]["log_loss"], rel=1e-12)


def test_a_skipped_step_leaves_the_average(tmp_path, config):
    records = write_clicks(tmp_path / "train.csv", 400)
    records[250:252] = [
        records[250] | {"clicked": label, "price": 1e30, "importance": 3e38} for label in (0, 1)
    ]
    write_records(tmp_path / "train.csv", records)
    config["data"].update(shuffle=0, numeric_transform="none", numeric_scaling="none")
    config["checkpoint"] = {"every_steps": 1, "keep": 5}
    assert resume(tmp_path, config)["skipped_steps"] == 1
    assert_averages(tmp_path / "run", [1, 1 / 2, 0, 0.3])


def test_resumes_keep_the_raw_weights_whatever_becomes_of_the_key(tmp_path, config):
    unbroken = resume(tmp_path, config, {"output": "unbroken"})
    resume(tmp_path, config, {"train.max_steps": 2})
    elsewhere = resume(tmp_path, config, {"train.max_steps": 2}, ranks=3)
    assert (
        elsewhere["state_digest"]
        == resume(tmp_path, config, {"train.max_steps": 2})["state_digest"]
    )
    assert resume(tmp_path, config)["state_digest"] == unbroken["state_digest"]

    config["output"] = "changed"
    resume(tmp_path, config, {"train.max_steps": 2})
    (warning,) = resume(tmp_path, config, {"train.max_steps": 4, "train.average": None})["warnings"]
    assert "train.average" in warning
    start = read_stored(tmp_path / "changed/last")["dense.logit.weight"]
    resume(tmp_path, config)
    assert raw_weights(tmp_path / "changed/last") == raw_weights(tmp_path / "unbroken/last")
    end = read_stored(tmp_path / "changed/last")
    expected = start + (end[f"dense.logit.weight{RAW}"] - start) * 0.3
    np.testing.assert_allclose(end["dense.logit.weight"], expected, rtol=0, atol=1e-7)


def test_exports_and_warm_starts_take_the_average(tmp_path, config):
    resume(tmp_path, config)
    stored = read_stored(tmp_path / "run/last")
    exported = read_stored(export(tmp_path / "run", tmp_path / "export"))
    assert all(np.array_equal(values, stored[name]) for name, values in exported.items())
    for source, average in [("run", 0.7), ("run", None), ("export", 0.7)]:
        out = f"{source}-{average}"
        start = {"checkpoint.init_from": source, "train.max_steps": 0, "train.average": average}
        resume(tmp_path, config, {**start, "output": out})
        for tensors in read_stored(tmp_path / out / "last"), raw_weights(tmp_path / out / "last"):
            assert all(np.array_equal(tensors[name], values) for name, values in exported.items())

"""train.evals_per_epoch spaces evaluations by the data alone."""

import json

import pytest
from clicks import click_config, write_clicks
from programs import run, set_flags, write_config


@pytest.fixture
def config(tmp_path):
    write_clicks(tmp_path / "train.csv", 950)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    train = {"batch": 100, "epochs": 2, "evals_per_epoch": 3}
    return {**click_config("cpu"), "output": "run", "train": train}


def evaluated_steps(folder, config, overrides=None, **options):
    flags = ["--resume", *set_flags(overrides or {})]
    run("train", write_config(folder, config), *flags, cwd=folder, **options)
    lines = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    return sorted({line["step"] for line in lines if line["event"] == "evaluation"})


@pytest.mark.parametrize(
    "overrides, ranks, steps",
    [
        ({}, 3, [4, 7, 10, 14, 17, 20]),
        ({"train.batch": 50, "train.epochs": 1}, 1, [7, 13, 19]),
        ({"train.batch": 400, "train.evals_per_epoch": 100}, 1, [1, 2, 3, 4, 5, 6]),
    ],
)
def test_they_follow_the_steps_that_pass_equal_parts(tmp_path, config, overrides, ranks, steps):
    assert evaluated_steps(tmp_path, config, overrides, ranks=ranks) == steps


def test_a_holdout_is_no_part_of_the_epoch(tmp_path, config):
    config["data"].update(eval=None, holdout=0.5)
    config["train"].update(batch=20, epochs=1, evals_per_epoch=2)
    middle, end = evaluated_steps(tmp_path, config)
    assert end < 30 and middle == (end + 1) // 2


def test_resumes_keep_the_steps_and_the_patience(tmp_path, config):
    config["train"].update(epochs=50, patience=3, monitor="log_loss")
    (whole := tmp_path / "whole").mkdir()
    config["data"].update(train=str(tmp_path / "train.csv"), eval=str(tmp_path / "test.csv"))
    unbroken = evaluated_steps(whole, config)
    for step in 4, 5, 10:
        evaluated_steps(tmp_path, config, {"train.max_steps": step})
    assert evaluated_steps(tmp_path, config) == sorted([5, *unbroken])


def test_it_needs_data_to_evaluate_on(tmp_path, config):
    del config["data"]["eval"]
    error = run("train", write_config(tmp_path, config), status=2).stderr
    assert "evals_per_epoch" in error and "without data.eval or data.holdout" in error

"""A model that has diverged is a failure, and figures that point to a fault get a warning."""

import json
import os
import random

import pytest
from clicks import click_config, write_clicks, write_records
from programs import run, set_flags, train
from scoring import evaluate
from typed_files import tiny_model


@pytest.fixture
def records(tmp_path):
    write_clicks(tmp_path / "test.csv", 300, seed=1)
    return write_clicks(tmp_path / "train.csv", 1250)


def dense(name, lr):
    return {"optimizer.dense": {"name": name, "lr": lr}, "output": "run"}


@pytest.mark.parametrize(
    "overrides, ranks",
    [
        (dense("adam", 1000), 1),
        ({**dense("adam", 1000), "data.eval": None}, 2),
        ({**dense("adam", 1000), "checkpoint.enabled": False, "train.max_steps": 1}, 1),
        ({**dense("adam", 1000), "train.epochs": 1e6}, 1),
        # The loss is ordinary again at the end, since all units have died.
        ({**dense("adam", 10), "train.epochs": 30, "data.eval": None}, 1),
        (dense("adagrad", 10), 3),
    ],
)
def test_a_finite_but_huge_loss_is_a_failure(tmp_path, records, device, overrides, ranks):
    result = train(tmp_path, click_config(device), overrides, ranks=ranks, status=1)
    assert "the model has diverged" in result["error"]
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_divergence_shows_under_tiny_weights_and_rare_positives(tmp_path, records):
    for i, record in enumerate(records):
        record.update(importance=1e-4, clicked=int(i % 100 == 0))
    write_records(tmp_path / "train.csv", records)
    result = train(tmp_path, click_config("cpu"), dense("adam", 1000), status=1)
    assert "the model has diverged" in result["error"]


@pytest.mark.parametrize("eval_data", ["test.csv", None])
def test_a_diverged_model_pushes_out_no_good_checkpoint(tmp_path, records, eval_data):
    settings = {"data.eval": eval_data, "checkpoint": {"every_steps": 1, "keep": 1}}
    good = train(tmp_path, click_config("cpu"), {**settings, **dense("adam", 0.01)})
    wild = {**settings, **dense("adam", 1000), "train.epochs": 3}
    flags = ["--resume", "--json", *set_flags(wild)]
    error = json.loads(run("train", "model.yaml", *flags, cwd=tmp_path, status=1).stdout)["error"]
    assert "has diverged" in error and "--resume continues from step 13" in error
    assert os.listdir(tmp_path / "run" / "checkpoints") == ["step-000000013"]
    assert evaluate(tmp_path / "run", tmp_path / "test.csv")["model"] == good["checkpoint"]


def test_a_run_of_only_skipped_steps_is_a_failure(tmp_path, records):
    for record in records:
        record.update(importance=3e38, age=1e5, clicked=0.5)
    write_records(tmp_path / "train.csv", records[:300])
    result = train(tmp_path, click_config("cpu"), {"data.numeric_transform": "none"}, status=1)
    assert "not finite in any step" in result["error"]


def test_a_run_may_recover_from_its_first_steps(tmp_path, records):
    overrides = {**dense("adagrad", 1), "checkpoint.every_steps": 1, "train.epochs": 3}
    result = train(tmp_path, click_config("cpu"), overrides)
    assert "step 1: the model has diverged" in result["warnings"][0]
    assert result["eval"]["log_loss"] < 1 and result["checkpoint"].endswith("39")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_training_loss_far_above_guessing_is_no_quiet_success(tmp_path, ranks):
    draw = random.Random(0)
    rows = [{"label": draw.randrange(2), "id": draw.randrange(500)} for _ in range(3000)]
    write_records(tmp_path / "train.csv", rows)
    config = tiny_model({"train": "train.csv"}, ["id"])
    wild = {"optimizer.sparse": {"name": "rowwise_adagrad", "lr": 100}}
    result = train(tmp_path, config, wild, ranks=ranks)
    assert result["train_loss"] > 1.1 and "is far above the 0.69" in result["warnings"][0]
    assert train(tmp_path, config, ranks=ranks)["warnings"] == []


def weigh_heavily(records):
    for record in records:
        record["importance"] *= 1e12


def weigh_one_heavily(records):
    records[-1]["importance"] = 1e9


def add_a_wild_row(records):
    records[-1].update(age=1e9, clicked=0.5)


def sort_by_label(records):
    records.sort(key=lambda record: record["clicked"])


def keep_three(records):
    del records[3:]


@pytest.mark.parametrize(
    "change", [weigh_heavily, weigh_one_heavily, add_a_wild_row, sort_by_label, keep_three]
)
def test_unusual_data_is_no_divergence(tmp_path, records, change):
    change(records)
    write_records(tmp_path / "train.csv", records)
    overrides = {"data.shuffle": 0, "data.numeric_transform": "none", "train.epochs": 5}
    result = train(tmp_path, click_config("cpu"), {**overrides, **dense("adam", 0.01)})
    assert result["samples"] == 5 * len(records) and "diverged" not in result["stderr"]


def write_votes(path, rows, agreement, seed, shift=0):
    """The label is whether `x` is positive, with this probability."""
    draw = random.Random(seed)
    records = []
    for _ in range(rows):
        x = draw.choice([-1, 1]) * draw.uniform(0.5, 2)
        label = (x > 0) == (draw.random() < agreement)
        records.append({"label": int(label), "x": x + shift, "id": draw.randrange(5)})
    write_records(path, records)


VOTES = {
    "device": "cpu",
    "output": "run",
    "data": {
        "train": "train.csv",
        "eval": "test.csv",
        "label": "label",
        "numeric": ["x"],
        "numeric_transform": "none",
        "numeric_scaling": "none",
    },
    "tables": {"id": {"rows": 8, "dim": 4}},
    "model": {"interaction": "concat", "top": []},
    "optimizer": {"sparse": {"name": "sgd", "lr": 0.1}, "dense": {"name": "sgd", "lr": 0.2}},
    "train": {"batch": 50, "epochs": 2, "eval_every_steps": 1},
}


@pytest.mark.parametrize(
    "rows, agreement, shift, expected",
    [
        (400, 0.75, 0, []),
        (400, 0.4, 0, ["below 0.5"]),
        (400, 1, 0, ["may leak the label"]),
        (400, 0.75, 20, ["times the mean label"]),
        (6, 0, 0, []),
        (8, 1, 0, []),
    ],
)
def test_doubtful_figures_get_one_warning_each(tmp_path, rows, agreement, shift, expected):
    write_votes(tmp_path / "train.csv", 1000, 0.75, seed=0)
    write_votes(tmp_path / "test.csv", rows, agreement, seed=1, shift=shift)
    trained = train(tmp_path, VOTES)
    scored = evaluate(tmp_path / "run" / "last", tmp_path / "test.csv", ranks=2)
    assert trained["stderr"].count("warning: ") == len(expected)
    for warnings in (trained["warnings"], scored["warnings"]):
        assert len(warnings) == len(expected), warnings
        assert all(part in warning for part, warning in zip(expected, warnings, strict=True))

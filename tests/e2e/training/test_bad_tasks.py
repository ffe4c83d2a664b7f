"""Each task is watched by itself: a ruined one is a failure, and an unusual one is not."""

import pytest
from clicks import write_records
from programs import train
from scoring import read_rows
from watch_log import watch_config, write_watch_log


@pytest.fixture
def config(tmp_path):
    write_watch_log(tmp_path / "train.csv", 1500)
    write_watch_log(tmp_path / "test.csv", 400, seed=1)
    return watch_config()


def rewrite(path, column, change):
    rows = read_rows(path.read_text())
    write_records(path, [{**row, column: change(i, row[column])} for i, row in enumerate(rows)])


@pytest.mark.parametrize("loss, ranks", [("squared", 1), ("huber", 2)])
def test_a_regression_that_has_diverged_is_a_failure(tmp_path, config, loss, ranks):
    config["tasks"] = {"watch": {"label": "seconds", "loss": loss, "tower": [8]}}
    error = train(tmp_path, config, {"optimizer.dense.lr": 1000}, ranks=ranks, status=1)["error"]
    assert "the model has diverged: task watch: " in error
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_a_ruined_task_of_little_weight_is_a_failure(tmp_path, config):
    """Adam's steps do not shrink with the weight. The other task has no layer to ruin."""
    config["tables"]["country"]["optimizer"] = {"name": "adam", "lr": 1e5, "eps": 1e-20}
    config["model"]["blocks"]["shared"]["in"] = "item"
    config["tasks"] = {
        "click": {"label": "clicked"},
        "watch": {"label": "seconds", "loss": "huber", "in": "country", "weight": 1e-6},
    }
    assert "has diverged: task watch: " in train(tmp_path, config, status=1)["error"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"data.negative_rate": 1e-4},
        {"tasks.watch.mean": 0, "tasks.watch.deviation": 1, "tasks.watch.weight": 1e-6},
        {"tasks.watch.weight": 300, "tasks.watch.loss": "squared"},
        {"tasks.buy.weight": 0},
    ],
)
def test_unusual_tasks_are_no_divergence(tmp_path, config, overrides):
    settings = {"data.eval": None, "checkpoint.every_steps": 1, **overrides}
    assert train(tmp_path, config, settings)["warnings"] == []


def test_a_wild_label_is_no_divergence(tmp_path, config):
    rewrite(tmp_path / "train.csv", "seconds", lambda i, cell: 1e12 if i == 1490 else cell)
    settings = {"data.shuffle": 0, "tasks.watch.mean": 5.5e6, "tasks.watch.deviation": 4e5}
    assert train(tmp_path, config, settings)["warnings"] == []


def test_labels_on_another_scale_get_a_warning(tmp_path, config):
    rewrite(tmp_path / "test.csv", "seconds", lambda _, cell: cell and float(cell) / 60)
    (warning,) = train(tmp_path, config)["warnings"]
    assert "task watch: RMSE" in warning and "another scale" in warning


def test_a_task_without_labels_gets_a_warning(tmp_path, config):
    del config["tasks"]["buy"]["given"]
    rewrite(tmp_path / "test.csv", "bought", lambda *_: "")
    result = train(tmp_path, config)
    assert "task buy: no row of the evaluation data has its label" in result["warnings"]
    assert result["eval"]["tasks"]["buy"]["log_loss"] is None

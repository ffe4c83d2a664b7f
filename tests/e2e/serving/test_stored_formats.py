"""Every version of what a run stores stays usable.

run_v1/ holds version 1 of a config and a result, and saved_v1/ of checkpoints and exports.
trained_v1/ has larger ones, with the predictions of the release that wrote them, tasks_v1/
has those of a model of blocks and tasks, and sequences_v1/ of sequences and matching tasks.
"""

import csv
import itertools
import json
import shutil
from pathlib import Path

import pytest
from clicks import write_clicks
from programs import run
from task_models import assert_same_tasks, columns_of, predict_tasks

SAMPLE = Path(__file__).parents[1] / "run_v1"
TRAINED = SAMPLE.parent / "trained_v1"
TASKS = SAMPLE.parent / "tasks_v1"
SEQUENCES = SAMPLE.parent / "sequences_v1"
with (TRAINED / "predictions.csv").open() as file:
    PREDICTED = {
        name: list(map(float, cells)) for name, *cells in zip(*csv.reader(file), strict=True)
    }


def test_a_version_1_config_trains_the_same_model_and_the_result_keeps_its_keys(tmp_path):
    shutil.copy(SAMPLE / "config.yaml", tmp_path)
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    run("train", tmp_path / "config.yaml", "--set=data.numeric_scaling=none")
    stored, result = (
        json.loads((f / "result.json").read_text()) for f in (SAMPLE, tmp_path / "run")
    )
    assert result.keys() >= stored.keys()
    assert result["train_loss"] == pytest.approx(stored["train_loss"], abs=1e-4)
    assert {key: result["eval"][key] for key in stored["eval"]} == pytest.approx(
        stored["eval"], abs=2e-3
    )


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(SAMPLE.parent / "saved_v1", tmp_path / "saved")


def test_a_version_1_checkpoint_opens_whole_and_resumes(saved):
    def resume(*flags):
        return json.loads(run("train", saved / "model.yaml", "--resume", "--json", *flags).stdout)

    assert resume()["state_digest"] == "ad0a790e1fe3b36d"
    finished = resume("--set=train.max_steps=null")
    assert (finished["steps"], finished["samples"], finished["best"]["step"]) == (9, 18, 4)
    assert finished["train_loss"] == pytest.approx(0.70637, abs=1e-3)


@pytest.mark.parametrize(
    "model, expected",
    [
        ("run", [0.5878808, 0.5847979, 0.5869304, 0.5877648, 0.5878808, 0.5878808]),
        ("export", [0.5879431, 0.5844986, 0.5869863, 0.5878292, 0.5879431, 0.5879431]),
        ("checkpoint_fp8", [0.5051823, 0.4250081, 0.5208260, 0.4543165, 0.5263017, 0.4194059]),
        ("export_int4", [0.5878808, 0.5850490, 0.5870628, 0.5878808, 0.5878808, 0.5878808]),
    ],
)
def test_version_1_models_predict_as_they_did(saved, model, expected):
    lines = run("predict", saved / model, saved / "train.csv", "--set=device=cpu").stdout.split()
    assert list(map(float, lines[1:])) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("model", PREDICTED)
def test_trained_version_1_models_predict_as_they_did(model):
    expected = PREDICTED[model]
    assert min(b - a for a, b in itertools.pairwise(sorted(expected))) > 2e-6  # No two are alike.
    lines = run(
        "predict", TRAINED / model, TRAINED / "score.csv", "--set=device=cpu"
    ).stdout.split()
    assert list(map(float, lines[1:])) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "model, digest, loss, tolerance",
    [
        ("dot", "59dde1a5a6973151", 0.62208, 1e-4),
        ("cross", "1900fda1698c0345", 0.59169, 1e-4),
        # How FP8 rounds in training is no part of the format. bf16 ends within this of it too.
        ("dot_fp8", "fd31c320a157bff3", 0.60061, 2e-3),
        ("cross_fp8", "953163609924aa22", 0.51488, 2e-3),
    ],
)
def test_trained_version_1_checkpoints_open_whole_and_go_on(
    tmp_path, model, digest, loss, tolerance
):
    def resume(*flags):
        return json.loads(run("train", config, "--resume", "--json", *flags).stdout)

    config = shutil.copytree(TRAINED, tmp_path / "trained") / f"{model}.yaml"
    assert resume()["state_digest"] == digest
    finished = resume("--set=train.max_steps=null")
    assert finished["steps"] == 60
    assert finished["train_loss"] == pytest.approx(loss, abs=tolerance)


@pytest.mark.parametrize("model", ["run", "export"])
def test_version_1_models_of_blocks_and_tasks_predict_as_they_did(model):
    expected = columns_of((TASKS / f"{model}_predictions.csv").read_text())
    assert_same_tasks(predict_tasks(TASKS / model, TASKS / "score.csv"), expected, tolerance=1e-6)


def test_a_version_1_checkpoint_of_blocks_and_tasks_opens_whole_and_goes_on(tmp_path):
    def resume(*flags):
        return json.loads(run("train", config, "--resume", "--json", *flags).stdout)

    config = shutil.copytree(TASKS, tmp_path / "tasks") / "model.yaml"
    assert resume()["state_digest"] == "3a2f1ba67007f3ab"
    finished = resume("--set=train.max_steps=null")
    assert finished["steps"] == 30
    assert finished["train_loss"] == pytest.approx(1.46731, abs=1e-4)


@pytest.mark.parametrize("model", ["run", "export"])
def test_version_1_models_of_sequences_predict_as_they_did(model):
    expected = columns_of((SEQUENCES / f"{model}_predictions.csv").read_text())
    assert_same_tasks(predict_tasks(SEQUENCES / model, SEQUENCES / "score.csv"), expected)


def test_a_version_1_checkpoint_of_sequences_opens_whole_and_goes_on(tmp_path):
    def resume(*flags):
        return json.loads(run("train", config, "--resume", "--json", *flags).stdout)

    config = shutil.copytree(SEQUENCES, tmp_path / "sequences") / "model.yaml"
    assert resume()["state_digest"] == "cfa3bd07d99d8687"
    finished = resume("--set=train.max_steps=null")
    assert finished["steps"] == 30
    assert finished["train_loss"] == pytest.approx(8.5443, abs=1e-3)

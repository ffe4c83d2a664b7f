"""Every version of what a run stores stays usable. run_v1/ holds version 1 of both files."""

import json
import shutil
from pathlib import Path

import pytest
from clicks import write_clicks
from programs import run

SAMPLE = Path(__file__).parent / "run_v1"


def test_a_version_1_config_trains_the_same_model_and_the_result_keeps_its_keys(tmp_path):
    shutil.copy(SAMPLE / "config.yaml", tmp_path)
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    run("train", tmp_path / "config.yaml")
    stored, result = (
        json.loads((f / "result.json").read_text()) for f in (SAMPLE, tmp_path / "run")
    )
    assert result.keys() >= stored.keys()
    assert result["train_loss"] == pytest.approx(stored["train_loss"], abs=1e-4)
    assert {key: result["eval"][key] for key in stored["eval"]} == pytest.approx(
        stored["eval"], abs=2e-3
    )

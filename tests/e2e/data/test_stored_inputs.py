"""A stored model keeps the rules by which it reads its inputs.

inputs_v1/ is a whole run folder and its export, with the predictions of the release that wrote
them. The run stopped within an epoch. It has an encoding, an escape, inline weights, a vector, an
optional column, a skipped row and a holdout by date.
"""

import json
import shutil
from pathlib import Path

import pytest
from programs import run
from task_models import assert_same_tasks, columns_of, predict_tasks

SAMPLE = Path(__file__).parents[1] / "inputs_v1"


@pytest.mark.parametrize("model", ["run", "export"])
def test_a_version_1_model_reads_its_inputs_as_it_did(model):
    expected = columns_of((SAMPLE / "predictions.csv").read_text())
    assert_same_tasks(predict_tasks(SAMPLE / model, SAMPLE / "score.csv"), expected, tolerance=1e-6)


def test_a_version_1_run_folder_ends_as_the_unbroken_run_did(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "sample", symlinks=True)
    stored = json.loads((folder / "run" / "result.json").read_text())
    log = (folder / "run" / "metrics.jsonl").read_text()
    words = ["train", folder / "model.yaml", "--resume", "--json"]
    assert json.loads(run(*words).stdout)["state_digest"] == stored["state_digest"]

    result = json.loads(run(*words, "--set=train.max_steps=null").stdout)
    assert not [warning for warning in result["warnings"] if "plan.json" in warning]
    assert result.keys() >= stored.keys()
    assert (result["steps"], result["samples"], result["skipped_rows"]) == (26, 257, 3)
    assert result["train_loss"] == pytest.approx(1.127102, abs=1e-5)
    # Step 12 was better, but only max_steps had it evaluated.
    assert (stored["best"]["step"], result["finish"]["from_step"]) == (12, 8)
    assert (folder / "run" / "metrics.jsonl").read_text().startswith(log)

"""onnxruntime and the examples predict every task of any blocks as Shoal does."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import score_numpy
import score_onnx
from exports import TABLE_TYPES, contents, export
from model_inputs import read_records
from programs import ROOT
from task_models import (
    EXPERTS,
    INTERACTIONS,
    assert_same_tasks,
    columns_of,
    predict_tasks,
    train_sessions,
)

WIDE = {"label": "clicked", "wide": True}
MODELS = {
    "interactions": INTERACTIONS,
    "blocks under data.label": {"model.blocks": EXPERTS["model.blocks"]},
    "short form with negative_rate": {"data.negative_rate": 0.1},
    "short form with tasks": {"tasks": EXPERTS["tasks"], "data.label": None},
    "wide without numeric, and features that only it reads": {
        "model.blocks": {"deep": {"op": "mlp", "in": "user", "widths": [4]}},
        "tasks": {"click": WIDE},
        "data.label": None,
        "data.numeric": [],
    },
}


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    train_sessions(folder, EXPERTS)
    return folder / "run", folder / "test.csv"


def assert_examples_give(expected, out, data):
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    for scorer in (score_numpy.Scorer(out), score_onnx.Scorer(out / "model.onnx")):
        assert_same_tasks(scorer.predict_all(read_records(data)), expected)
        assert all(values.shape == (0,) for values in scorer.predict_all([]).values())


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model(tmp_path, name):
    train_sessions(tmp_path, MODELS[name])
    out, data = tmp_path / "out", tmp_path / "test.csv"
    export(tmp_path / "run", out, form="onnx")
    expected = predict_tasks(tmp_path / "run", data)
    assert_same_tasks(predict_tasks(out, data), expected)
    assert_examples_give(expected, out, data)


@pytest.mark.parametrize("tables", TABLE_TYPES)
def test_every_type_of_table(tmp_path, experts, tables):
    (model, data), out = experts, tmp_path / "out"
    export(model, out, tables, "fp32" if tables == "fp32" else "bf16", "onnx")
    assert_examples_give(predict_tasks(out, data), out, data)


@pytest.mark.parametrize("changes", [EXPERTS, INTERACTIONS], ids=["experts", "interactions"])
def test_4_bit_dense_layers(tmp_path, device, changes):
    train_sessions(tmp_path, changes)
    out, data = tmp_path / "out", tmp_path / "test.csv"
    export(tmp_path / "run", out, "int8", "int4", "onnx")
    export(out, tmp_path / "wide")  # As the examples do, it computes in fp32.
    expected = predict_tasks(tmp_path / "wide", data)
    assert_examples_give(expected, out, data)
    # Activations are bf16, with 8 bits.
    for name, values in predict_tasks(out, data, device).items():
        assert np.std(values - expected[name]) < 0.05 * np.std(expected[name]), name
    export(out, tmp_path / "again", "int8", "int4", "onnx")
    assert contents(tmp_path / "again") == contents(out)


def test_a_wide_part_adds_no_input_and_each_task_has_one_output(tmp_path, experts):
    export(experts[0], tmp_path / "out", form="onnx")
    graph = onnx.load(tmp_path / "out" / "model.onnx").graph
    assert [port.name for port in graph.output] == list(EXPERTS["tasks"])
    bags = [f"{c}_{k}" for c in ("user", "item", "history", "tags") for k in ("ids", "lengths")]
    assert {port.name for port in graph.input} == {"numeric", "history_weights", *bags}


def test_under_data_label_the_logit_is_corrected_and_the_short_form_is_left_out(tmp_path):
    train_sessions(tmp_path, {"data.negative_rate": 0.1})
    export(tmp_path / "run", tmp_path / "out", form="onnx")
    scorer = score_onnx.Scorer(tmp_path / "out" / "model.onnx")
    inputs = scorer.inputs(read_records(tmp_path / "test.csv"))
    p, logit = scorer.session.run(["prediction", "logit"], inputs)
    np.testing.assert_allclose(np.log(p / (1 - p)), logit, atol=1e-4)
    assert "top" not in scorer.model  # A reader of that form alone would not correct.


def test_any_task_name_gets_its_own_output(tmp_path):
    names = ["user_ids", "user_ids_output", "watch time", "watch_time", "年/x", "prediction", "7"]
    tasks = {name: {"label": "clicked", "tower": [3 + i]} for i, name in enumerate(names)}
    train_sessions(tmp_path, {"tasks": tasks, "data.label": None})
    out, data = tmp_path / "out", tmp_path / "test.csv"
    export(tmp_path / "run", out, form="onnx")
    assert_examples_give(predict_tasks(out, data), out, data)
    outputs = [port.name for port in onnx.load(out / "model.onnx").graph.output]
    assert outputs == ["user_ids_output_", *names[1:]]


def test_the_examples_print_all_tasks_and_never_one_for_all(tmp_path, experts):
    (model, data), out = experts, tmp_path / "out"
    export(model, out, form="onnx")
    for module, path in [(score_numpy, out), (score_onnx, out / "model.onnx")]:
        command = [sys.executable, "-B", module.__file__, path, data]
        text = subprocess.check_output(command, text=True, timeout=120)
        assert_same_tasks(columns_of(text), predict_tasks(out, data))
        with pytest.raises(ValueError, match="call predict_all"):
            module.Scorer(path).predict(read_records(data))


@pytest.mark.parametrize("name", ["dot_export", "cross_export"])
def test_the_numpy_example_scores_exports_without_a_graph(name):
    folder = ROOT / "tests" / "e2e" / "trained_v1"
    assert "graph" not in json.loads((folder / name / "manifest.json").read_text())["model"]
    actual = score_numpy.Scorer(folder / name).predict(read_records(folder / "score.csv"))
    expected = columns_of((folder / "predictions.csv").read_text())[name]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)

"""onnxruntime and the examples find the rows of keyed tables as `shoal predict` does."""

import json

import numpy as np
import onnx
import pytest
import score_numpy
import score_onnx
from clicks import click_config, write_clicks, write_records
from exports import export, predict
from model_inputs import NO_ROW, read_records
from programs import train
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The table `tags` stays empty, and the wide part starts a day later than the others."""
    folder = tmp_path_factory.mktemp("keyed")
    config = click_config("cpu")
    config["tables"]["user"]["ids"] = config["tables"]["item"]["ids"] = "key"
    config["tables"]["tags"] |= {"ids": "key", "min_count": 10**6}
    config["tables"]["age"] = {"rows": 7}
    config["tasks"] = {"prediction": {"label": config["data"].pop("label")}}
    del config["data"]["eval"]
    write_clicks(folder / "train.csv", 60)
    train(folder, config, {"output": "monday"})
    write_clicks(folder / "train.csv", 20, seed=2)
    config["tasks"]["prediction"]["wide"] = True
    train(folder, config, {"output": "run", "checkpoint.init_from": "monday"})
    write_clicks(folder / "test.csv", 150, seed=1)
    return folder


@pytest.mark.parametrize("tables", ["fp32", "fp16", "int8", "int4", "int2"])
def test_known_and_unknown_ids_score_as_in_predict(folder, tables):
    out = folder / tables
    assert export(folder / "run", out, tables, form="onnx")["external_data"]
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    records = read_records(folder / "test.csv")
    strangers = [r | {"user": "x", "item": "x", "history": "x", "dwell": "2"} for r in records[:2]]
    write_records(folder / "strangers.csv", strangers)
    scorer = score_onnx.Scorer(out / "model.onnx")
    assert 0.2 < np.mean(scorer.inputs(records)["history_ids"] == NO_ROW) < 0.8
    assert len(scorer.keys["tags"]) == 0
    assert 0 < len(scorer.keys["prediction.wide.item"]) < len(scorer.keys["item"])
    for data in (folder / "test.csv", folder / "strangers.csv"):
        expected = predict(out, data)
        for each in (scorer, score_numpy.Scorer(out)):
            np.testing.assert_allclose(each.predict(read_records(data)), expected, 0, 1e-5)


def test_the_metadata_names_the_keys_and_only_no_row_may_be_outside_a_table(folder):
    out = folder / "metadata"
    export(folder / "run", out, form="onnx")
    scorer = score_onnx.Scorer(out / "model.onnx")
    keyed = json.loads(scorer.session.get_modelmeta().custom_metadata_map["shoal.keyed_tables"])
    assert "age" not in keyed
    for table, keys in keyed.items():
        assert (keys["hash"], keys["no_row"]) == ("xxh3_64", NO_ROW)
        stored = load_file(out / keys["file"]).get(keys["tensor"], np.empty((0, 1)))
        np.testing.assert_array_equal(stored[:, 0], scorer.keys[table])

    records = read_records(folder / "test.csv")
    for name, row in [("user", -2), ("user", keyed["user"]["count"]), ("tags", 0), ("age", NO_ROW)]:
        inputs = scorer.inputs(records)
        inputs[f"{name}_ids"][0] = row
        with pytest.raises(Exception, match=f"{name}.Gather"):
            scorer.session.run(None, inputs)

"""The predictor, the ONNX graph and the examples read the column keys as training does."""

import csv
import json
import random

import numpy as np
import score_numpy
import score_onnx
from exports import export, predict
from model_inputs import read_records
from programs import run, train

ADAGRAD = {"name": "adagrad", "lr": 0.1}
CONFIG = {
    "device": "cpu",
    "output": "run",
    "data": {
        "train": "site=a%2Fb",
        "label": "y",
        "escape": "\\",
        "numeric": [
            {"column": "vec", "width": 3, "missing": [-1], "missing_flag": True},
            {"column": "price", "optional": True, "missing": ["\\N"]},
        ],
    },
    "table_defaults": {"rows": 97, "dim": 4, "init_range": 0.5},
    "tables": {
        "site": {},
        "title": {},
        "tags": {"features": [{"column": "tags", "separator": ",", "missing": [0]}]},
        "seen": {
            "pooling": "mean",
            "features": [
                {"column": "seen", "separator": " ", "weights": "inline", "optional": True}
            ],
        },
    },
    "model": {"interaction": "concat", "top": [8]},
    "optimizer": {"sparse": ADAGRAD, "dense": ADAGRAD},
    "train": {"batch": 32},
}


def draw_record(draw):
    def ids():
        return [draw.randrange(6) for _ in range(draw.randrange(4))]

    return {
        "y": draw.randrange(2),
        "vec": draw.choice(["", str([draw.choice([-1, 0.25, 3]) for _ in range(3)]), "1 nan 2"]),
        "price": draw.choice(["\\N", "2.5", "-1"]),
        "title": draw.choice(['a "b", c', "d\\", "e"]),
        "tags": "{" + ",".join(map(str, ids())) + "}",
        "seen": " ".join(f"k:{id_}:{draw.randrange(9) / 4}" for id_ in ids()),
    }


def test_all_ways_to_score_agree(tmp_path):
    draw = random.Random(0)
    whole = [draw_record(draw) for _ in range(64)]
    lacking = [{k: v for k, v in r.items() if k not in ("price", "seen")} for r in whole]
    folder = tmp_path / "site=a%2Fb"
    folder.mkdir()
    files = {folder / "whole.csv": whole, folder / "lacking.csv": lacking[::-1]}
    for path, records in files.items():
        with open(path, "w", newline="") as file:
            writer = csv.writer(file, escapechar="\\", doublequote=False)
            writer.writerows([list(records[0]), *(record.values() for record in records)])
        path.write_text(path.read_text().replace("\\\\N", "\\N"))
    train(tmp_path, CONFIG)
    out = tmp_path / "out"
    export(tmp_path / "run", out, form="onnx")

    for path, records in files.items():
        expected = predict(out, path)
        assert expected.std() > 1e-3
        calls = [[[["site", "a/b"], *record.items()]] for record in records]
        (tmp_path / "calls.json").write_text(json.dumps({"calls": calls}))
        done = run(out, tmp_path / "calls.json", program="run_predictor")
        answers = [json.loads(done.stdout)[0]]
        for scorer in (score_numpy.Scorer(out), score_onnx.Scorer(out / "model.onnx")):
            answers.append(scorer.predict(read_records(path, scorer.model)))
        for answer in answers:
            np.testing.assert_allclose(answer, expected, rtol=0, atol=1e-5)

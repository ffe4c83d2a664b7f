"""Exports, onnxruntime, the NumPy example and the predictor score histories as checkpoints do."""

import functools
import json
import random

import numpy as np
import onnx
import pytest
import score_numpy
import score_onnx
from clicks import write_records
from exports import TABLE_TYPES, export
from history_models import MODELS, config_of, draw_record, write_histories
from model_inputs import read_records
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from programs import run, train
from scoring import evaluate
from sequence_runs import embed
from task_models import assert_same_tasks, predict_tasks

OFFER = ["item", "kind", "price"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives a model's folder, with run, its export in fp32, and test.csv, which has new ids too."""

    @functools.cache
    def folder_of(name):
        folder = tmp_path_factory.mktemp(name)
        write_histories(folder / "train.csv")
        write_histories(folder / "test.csv", seed=1, items=50)
        train(folder, config_of(MODELS[name]), {"output": "run"})
        export(folder / "run", folder / "export", form="onnx")
        return folder

    return folder_of


def assert_examples_give(expected, out, data):
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    records = read_records(data)
    blank = [i for i, record in enumerate(records) if not record["history"] + record["searches"]]
    for scorer in (score_numpy.Scorer(out), score_onnx.Scorer(out / "model.onnx")):
        assert_same_tasks(scorer.predict_all(records), expected)
        for rows in (blank, []):
            for task, values in scorer.predict_all([records[i] for i in rows]).items():
                np.testing.assert_allclose(values, expected[task][rows], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["din_of_pairs", "ranker_with_actions", "next_item", "two_towers", "mixed"]
)
def test_every_kind_of_model(trained, name, device):
    folder = trained(name)
    expected = predict_tasks(folder / "run", folder / "test.csv")
    assert_same_tasks(predict_tasks(folder / "export", folder / "test.csv", device), expected)
    assert_examples_give(expected, folder / "export", folder / "test.csv")


@pytest.mark.parametrize("tables", TABLE_TYPES[1:])
def test_every_type_of_table(tmp_path, trained, tables):
    folder, out = trained("mixed"), tmp_path / "out"
    export(folder / "run", out, tables, "bf16", "onnx")
    assert_examples_give(predict_tasks(out, folder / "test.csv"), out, folder / "test.csv")


def test_4_bit_dense_layers(tmp_path, trained, device):
    folder, out = trained("mixed"), tmp_path / "out"
    export(folder / "run", out, "int8", "int4", "onnx")
    export(out, tmp_path / "wide")  # As the examples do, it computes in fp32.
    expected = predict_tasks(tmp_path / "wide", folder / "test.csv")
    assert_examples_give(expected, out, folder / "test.csv")
    for name, values in predict_tasks(out, folder / "test.csv", device).items():
        assert np.std(values - expected[name]) < 0.05 * np.std(expected[name]), name


def test_an_export_and_a_delta_evaluate_as_their_checkpoint(tmp_path, trained):
    folder = trained("mixed")
    later = {"output": "run", "data.train": str(folder / "test.csv")}
    train(tmp_path, config_of(MODELS["mixed"]), later | {"checkpoint.init_from": f"{folder}/run"})
    export(folder / "run", tmp_path / "base")
    run("export", "run", "--out=delta", "--since=base", cwd=tmp_path)
    data = folder / "train.csv"
    for checkpoint, shipped in [(folder / "run", "base"), (tmp_path / "run", "delta")]:
        assert_same_tasks(predict_tasks(tmp_path / shipped, data), predict_tasks(checkpoint, data))
        expected, actual = (evaluate(m, data) for m in (checkpoint, tmp_path / shipped))
        for task, metrics in expected["tasks"].items():
            assert actual["tasks"][task] == pytest.approx(metrics, abs=1e-5)


def test_the_manifest_tells_a_reader_how_bags_are_cut(trained):
    def manifest(name):
        return json.loads((trained(name) / "export" / "manifest.json").read_text())

    assert manifest("two_towers")["requires"] == ["keyed_rows", "max_length"]
    features = manifest("mixed")["model"]["features"]
    own = {f["column"]: f for f in features if "twin_of" not in f}
    assert own["history"]["keeps_target"] and "keeps_target" not in own["searches"]
    assert features[own["actions"]["as_long_as"]] is own["history"]
    assert (own["tags"]["max_length"], own["searches"]["max_length"]) == (3, 4)


def test_joined_sequences_of_unequal_lengths_are_refused(trained):
    out = trained("ranker_with_actions") / "export"
    # The lengths agree once they are cut, and so do their sums.
    records = [
        {"item": "1", "history": "|".join("1" * length), "actions": "|".join("a" * (19 - length))}
        for length in (9, 10)
    ]
    with pytest.raises(InvalidArgument, match="actions"):
        score_onnx.Scorer(out / "model.onnx").predict(records)
    with pytest.raises(ValueError, match="actions is not as long"):
        score_numpy.Scorer(out).predict(records)


def write_columns(path, records, columns):
    write_records(path, [{"row": 1} | {name: r[name] for name in columns} for r in records])
    return path


@pytest.mark.parametrize(
    "name, block, columns",
    [
        ("two_towers", "find.query", ["user", "history"]),
        ("two_towers", "find.candidate", ["item", "kind", "price", "age"]),
        ("mixed", "find.candidate", ["item", "kind"]),
        ("next_item", "next.query", ["history"]),
    ],
)
def test_embed_needs_only_a_towers_columns_and_gives_the_vectors_of_onnx(
    tmp_path, trained, device, name, block, columns
):
    folder = trained(name)
    records = read_records(folder / "test.csv")
    data = write_columns(tmp_path / "rows.csv", records, columns)
    if name == "next_item":  # The graph's query comes before the last item, and embed's after it.
        records = [record | {"history": record["history"] + "|any"} for record in records]
    scorer = score_onnx.Scorer(folder / "export" / "model.onnx")
    expected = scorer.vectors(*block.split("."), records)
    assert expected.std() > 0.05
    for model in ("run", "export"):
        actual = embed(tmp_path, folder / model, block, data, device)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


def test_embed_of_one_joined_sequence_needs_no_other(tmp_path, trained):
    folder = trained("mixed")
    records = read_records(folder / "test.csv")
    data = write_columns(tmp_path / "rows.csv", records, ["actions"])
    scorer = score_numpy.Scorer(folder / "export")
    feature = next(f for f in scorer.model["features"] if f["column"] == "actions")
    last = [{"actions": record["actions"].split("|")[-1]} for record in records]
    expected = scorer.pool(feature | {"pooling": "sum"}, last)
    np.testing.assert_array_equal(
        embed(tmp_path, folder / "export", "actions", data, "cpu"), expected
    )


def ask(folder, model, calls, device="cpu", **options):
    def fields(record):
        return list(record.items())

    calls = [[fields(shared), list(map(fields, candidates))] for shared, candidates in calls]
    job = {"calls": calls, "all": True, **options}
    (folder / "job.json").write_text(json.dumps(job | ({"gpu": 0} if device == "cuda" else {})))
    ((tasks, *answers),) = json.loads(
        run(model, folder / "job.json", program="run_predictor").stdout
    )
    return tasks, answers


def assert_answers_as_rows(folder, model, calls, device, **options):
    """A column that both give is the history followed by the candidate's ids."""
    rows = [
        shared | own | {name: f"{shared[name]}|{own[name]}" for name in shared.keys() & own.keys()}
        for shared, candidates in calls
        for own in candidates
    ]
    write_records(folder / "rows.csv", rows)
    tasks, answers = ask(folder, model, calls, device, cuda_graphs=True, **options)
    assert not [answer for answer in answers if isinstance(answer, str)]
    actual = dict(zip(tasks, np.vstack(answers).T, strict=True))
    assert_same_tasks(actual, predict_tasks(model, folder / "rows.csv"))


def draw_call(draw, length, count, own):
    """The candidates give the columns `own`, whose sequences are as long as the shared ones."""
    shared, *others = (draw_record(draw, length, length % 7, 50) for _ in range(count + 1))
    candidates = [{name: other[name] for name in own} for other in others]
    return {name: value for name, value in shared.items() if name not in own}, candidates


@pytest.mark.parametrize("name", ["din_of_pairs", "ranker_with_actions", "mixed"])
def test_candidates_share_all_some_or_none_of_the_histories(tmp_path, trained, name, device):
    draw = random.Random(0)
    sequences = ["history", "kinds", "actions", "searches"]
    calls = [
        draw_call(draw, length, count, OFFER + own)
        for own in ([], sequences[1:3], sequences[3:], sequences)
        for length, count in [(0, 3), (1, 1), (5, 3), (19, 11), (2, 3)]
    ]
    assert_answers_as_rows(tmp_path, trained(name) / "export", calls, device, max_batch=4)


@pytest.mark.parametrize("name", ["next_item", "next_item_with_actions", "mixed"])
def test_a_candidates_item_follows_the_shared_history(tmp_path, trained, name, device):
    draw, calls = random.Random(0), []
    for length, added in [(0, 1), (1, 1), (5, 1), (6, 1), (19, 1), (4, 2), (3, 9)]:
        _, candidates = draw_call(draw, added, 11, ["history", "kinds", "actions"])
        calls.append((draw_record(draw, length, 2, 50), candidates))
    calls[4][1][-1] = {}  # So the last candidate's item is the history's own last.
    calls.append((calls[4][0], calls[4][1][:-1]))
    assert_answers_as_rows(tmp_path, trained(name) / "export", calls, device, max_batch=4)


def test_histories_and_candidates_beyond_one_pass(tmp_path, device):
    model = {
        "tables": {"goods": {"rows": 53, "dim": 1024, "features": ["item"]}},
        "blocks": {"latest": {"op": "last", "in": "history"}},
        "tasks": {"click": {"label": "clicked", "in": ["latest", "item"]}},
    }
    history = {"column": "history", "pooling": "none", "max_length": 900}
    model["tables"]["goods"]["features"].append(history)
    write_histories(tmp_path / "train.csv")
    train(tmp_path, config_of(model), {"output": "run", "train.batch": 4, "train.max_steps": 0})
    export(tmp_path / "run", tmp_path / "export")
    draw = random.Random(0)
    calls = [draw_call(draw, 950, 7, ["item", "history"]), draw_call(draw, 1, 4200, ["item"])]
    assert_answers_as_rows(tmp_path, tmp_path / "export", calls, device)


def test_bad_histories_name_their_column_and_candidate(tmp_path, trained):
    good = {"item": 1, "history": "1|2", "actions": "a|b"}
    unequal = [{"item": 1, "actions": "a|b"}, {"item": 1, "actions": "a"}]
    calls = [({"history": "1|2"}, unequal), (good, [{"history": 3}]), (good, [{}])]
    _, answers = ask(tmp_path, trained("ranker_with_actions") / "export", calls)
    assert "candidate 1: column 'actions': the sequence has 1 id" in answers[0]
    assert "candidate 0: column 'history' is given twice" in answers[1]
    assert 0 < answers[2][0][0] < 1

    calls = [(good, [{"history": 3}]), (good, [{"history": 3, "actions": "a"}] * 2)]
    calls.append(({"history": "1|53", "actions": "a|b"}, [{}]))
    _, answers = ask(tmp_path, trained("next_item_with_actions") / "export", calls)
    assert "equally long" in answers[0] and answers[1][0] == answers[1][1] != [0]
    assert "INVALID_ARGUMENT: column 'history': id '53' is outside" in answers[2]

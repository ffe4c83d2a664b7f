"""predict, the C++ predictor, inspect and plan on models of blocks and tasks."""

import csv
import io
import json
import re
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clicks import write_records
from programs import run, set_flags, write_config
from scoring import evaluate, export, read_rows
from task_models import (
    EXPERTS,
    LABELS,
    assert_same_tasks,
    predict_tasks,
    session_config,
    train_sessions,
)
from test_predictor import ask, fields

CPU = "--set=device=cpu"
TASKS = list(EXPERTS["tasks"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    result, records = train_sessions(folder, {**EXPERTS, "data.group": "session"}, ranks=2)
    return types.SimpleNamespace(
        folder=folder,
        result=result,
        records=records,
        run=folder / "run",
        export=export(folder / "run", folder / "export"),
        data=folder / "test.csv",
        predictions=predict_tasks(folder / "run", folder / "test.csv"),
    )


def test_the_columns_are_what_training_evaluated(trained):
    p, reported = trained.predictions, trained.result["eval"]["tasks"]
    assert list(p) == TASKS
    label = {c: np.array([r[c] or 0 for r in trained.records]) for c in [*LABELS, "importance"]}

    def mean(values):
        return np.average(values, weights=label["importance"])

    for task, column in [("click", "clicked"), ("buy", "bought"), ("back", "returned")]:
        loss = -mean(np.log(np.where(label[column], p[task], 1 - p[task])))
        assert loss == pytest.approx(reported[task]["log_loss"], abs=1e-5)
    error = np.sqrt(mean((p["watch"] - label["seconds"]) ** 2))
    assert error == pytest.approx(reported["watch"]["rmse"], rel=1e-5)
    assert all(p["back"] < p["buy"]) and all(p["buy"] < p["click"])


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_any_ranks_predict_without_labels_or_group(tmp_path, trained, device, kind, ranks):
    unread = {*LABELS, "importance", "session"}
    bare = [{k: v for k, v in record.items() if k not in unread} for record in trained.records]
    write_records(tmp_path / "bare.csv", bare)
    keys = {"train.batch": 40, "tables.item.sharding": "row", "tables.user.sharding": "column"}
    got = predict_tasks(getattr(trained, kind), tmp_path / "bare.csv", device, keys, ranks=ranks)
    assert_same_tasks(got, trained.predictions)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_kept_cells_come_first_and_a_skipped_row_has_no_predictions(tmp_path, trained, name):
    records = [dict(record) for record in trained.records]
    records[77]["price"] = "cheap"
    write_records(tmp_path / "in.csv", records)
    flags = ["--keep=user,price", "--out", tmp_path / name, "--set=data.bad_rows=skip", CPU]
    run("predict", trained.export, tmp_path / "in.csv", *flags, "--set=train.batch=50", ranks=2)
    if name == "out.csv":
        rows, missing = read_rows((tmp_path / name).read_text()), ""
    else:
        table = pq.read_table(tmp_path / name)
        assert table.schema.types == [pa.string()] * 2 + [pa.float32()] * len(TASKS)
        rows, missing = table.to_pylist(), None
    assert list(rows[0]) == ["user", "price", *TASKS]
    assert [row["user"] for row in rows] == [record["user"] for record in records]
    assert list(rows.pop(77).values())[1:] == ["cheap", *[missing] * len(TASKS)]
    assert_same_tasks(
        {task: [float(row[task]) for row in rows] for task in TASKS},
        {task: np.delete(values, 77) for task, values in trained.predictions.items()},
    )


@pytest.mark.parametrize("precision", ["bf16", "fp8", "int4"])
def test_a_checkpoint_of_any_precision_scores_as_in_training(tmp_path, device, precision):
    wide_enough = {"model.blocks.experts.widths": [64, 64], "model.precision": precision}
    result, _ = train_sessions(tmp_path, {**EXPERTS, **wide_enough}, device)
    model, data = tmp_path / "run", tmp_path / "test.csv"
    assert evaluate(model, data, device=device)["tasks"] == result["eval"]["tasks"]
    if precision == "int4":  # Its export has the very codes that training computed with.
        exported = export(model, tmp_path / "export", dense="int4")
        one_batch = {"train.batch": 150}  # On a GPU, a short batch gets another 4-bit kernel.
        assert_same_tasks(*(predict_tasks(m, data, device, one_batch) for m in (exported, model)))


def test_task_names_are_text(tmp_path):
    names = ["=1+1", 'a,"b"', "Größe"]
    tasks = {name: {"label": "clicked"} for name in names}
    train_sessions(tmp_path, {"tasks": tasks, "data.label": None})
    command = ["predict", tmp_path / "run", tmp_path / "test.csv", CPU]
    done = run(*command)
    assert next(csv.reader(io.StringIO(done.stdout))) == ["'=1+1", *names[1:]]
    assert "an apostrophe before 1 cell" in done.stderr
    assert list(read_rows(run(*command, "--verbatim").stdout)[0]) == names
    run(*command, "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").column_names == names


@pytest.mark.parametrize(
    "argument, words",
    [
        ("--keep=user,buy", "a column 'buy' of its own, for the task"),
        ("--set=tasks.watch.mean=0", "cannot change"),
        ("--set=tasks.buy.given=null", "cannot change"),
        ("--set=tasks.label.loss=huber", "cannot change"),
        ("--set=tasks.clik.label=clicked", "no such task; it has click, watch, buy, back"),
        ("--set=data.label=clicked", "tasks"),
        ("--set=tables.click.wide.item.sharding=row", "follows tables.item; set the key there"),
    ],
)
def test_bad_arguments(trained, argument, words):
    assert words in run("predict", trained.run, trained.data, argument, CPU, status=2).stderr


@pytest.mark.parametrize("kind", ["run", "export"])
def test_negative_rate_scales_the_odds_of_the_first_task_in_a_chain(trained, kind):
    p = trained.predictions
    q = predict_tasks(getattr(trained, kind), trained.data, overrides={"data.negative_rate": 1})
    p_odds, q_odds = (each["click"] / (1 - each["click"]) for each in (p, q))
    np.testing.assert_allclose(p_odds / q_odds, EXPERTS["data.negative_rate"], rtol=1e-4)
    np.testing.assert_allclose(p["buy"] / p["click"], q["buy"] / q["click"], rtol=1e-4)
    np.testing.assert_allclose(p["watch"], q["watch"], rtol=1e-5)


def test_a_prediction_that_is_not_finite_names_its_row_and_task(tmp_path, trained):
    # So many that the pooled vector itself overflows, however small the trained row is.
    bag = {"history": "|".join(["1"] * 1000), "dwell": "|".join(["3e38"] * 1000)}
    huge = {**trained.records[0], **bag}
    write_records(tmp_path / "in.csv", [trained.records[0], huge])
    error = run("predict", trained.export, tmp_path / "in.csv", CPU, status=2).stderr
    assert re.search("row 2 of the data: the prediction of '(click|watch)' is not finite", error)


@pytest.mark.parametrize("kind", ["run", "export"])
def test_other_data_may_spell_a_label_otherwise(tmp_path, trained, kind):
    renamed = [dict(record) for record in trained.records]
    for record in renamed:
        record["stars"], record["time"] = 1 + 4 * record.pop("clicked"), record.pop("seconds")
    write_records(tmp_path / "other.csv", renamed)
    keys = {
        "tasks.click.label": {"column": "stars"},
        "tasks.click.label.at_least": 3,
        "tasks.watch.label": "time",
    }
    model = getattr(trained, kind)
    got = evaluate(model, tmp_path / "other.csv", overrides=keys)
    assert got["tasks"] == evaluate(model, trained.data)["tasks"]


def test_the_predictor_gives_all_tasks(tmp_path, trained, device):
    requests = list(map(fields, trained.records))
    calls = [[[], requests], [[], []], *([request] for request in requests)]
    answers = ask(tmp_path, trained.export, calls, device, all=True, clones=2, max_batch=16)
    for names, together, none, *alone in answers:
        assert none == []
        for rows in (together, alone):
            assert_same_tasks(dict(zip(names, np.array(rows).T, strict=True)), trained.predictions)
    (refusals,) = ask(tmp_path, trained.export, calls[:3])
    for refusal in refusals:
        assert refusal.startswith("FAILED_PRECONDITION") and "call PredictAll" in refusal


def test_predict_gives_the_value_of_a_lone_regression(tmp_path):
    tasks = {"watch": {"label": "seconds", "loss": "squared"}}
    _, records = train_sessions(tmp_path, {"tasks": tasks, "data.label": None})
    model = export(tmp_path / "run", tmp_path / "export")
    expected = predict_tasks(model, tmp_path / "test.csv")["watch"]
    assert expected.mean() == pytest.approx(np.mean([r["seconds"] for r in records]), rel=0.1)
    calls = [[fields(records[0])], [[], list(map(fields, records[1:]))]]
    ((first, others),) = ask(tmp_path, model, calls)
    np.testing.assert_allclose([first, *others], expected, rtol=1e-5)


def test_inspect_and_plan_count_what_is_stored(trained):
    stored = json.loads(run("inspect", trained.export, "--json").stdout)
    planned = json.loads(run("plan", trained.folder / "model.yaml", "--json").stdout)
    assert (planned["blocks"], planned["tasks"]) == (stored["blocks"], stored["tasks"])
    assert [
        (b["name"], b["op"], b["input_width"], b["output_width"]) for b in stored["blocks"]
    ] == [
        ("dense", "mlp", 2, 8),
        ("experts", "experts", 40, 10),
    ]
    assert [(t["name"], t["loss"], t["given"], t["wide"]) for t in stored["tasks"]] == [
        ("click", "binary", None, True),
        ("watch", "huber", None, True),
        ("buy", "binary", "click", False),
        ("back", "binary", "buy", False),
    ]
    assert {"click.wide.user", "watch.wide.tags"} < planned["tables"].keys()
    texts = [run("inspect", trained.run).stdout, run("plan", trained.folder / "model.yaml").stdout]
    for part in stored["blocks"] + stored["tasks"]:
        own = [t for t in stored["tensors"] if t["name"].startswith(f"dense.{part['name']}.")]
        assert part["parameters"] == sum(np.prod(t["shape"]) for t in own)
        products = 2 * sum(np.prod(t["shape"]) for t in own if t["name"].endswith(".weight"))
        assert products <= part["flops"] < 3 * products
        line = rf"^{part['name']} .* {part['parameters']} +{part['flops']}$"
        assert all(re.search(line, text, re.MULTILINE) for text in texts)


def test_plan_lists_the_parts_of_the_short_form(trained, tmp_path):
    data = {"data.train": str(trained.data), "data.eval": None}
    path = write_config(tmp_path, session_config("cpu", data))
    planned = json.loads(run("plan", path, "--json").stdout)
    ops = {block["name"]: block["op"] for block in planned["blocks"]}
    assert ops.items() >= {"bottom": "mlp", "dot": "dot", "top": "mlp"}.items()
    assert [(task["name"], task["parameters"]) for task in planned["tasks"]] == [("prediction", 10)]


def test_no_remedy_names_a_twin(trained):
    # Each twin, with adam's state, is larger than its table.
    keys = {
        "tables.user": {"rows": 10**7, "dim": 1, "dtype": "fp16", "sharding": "replicated"},
        "optimizer.wide": {"name": "adam", "lr": 0.01},
        "cluster.device_memory": "200MB",
        "table_defaults.placement": "device",
    }
    flags = ["--ranks=4", *set_flags(keys)]
    error = run("plan", trained.folder / "model.yaml", *flags, status=2).stderr
    assert "set the sharding of table 'user' to auto: then it fits" in error
    assert ".wide." not in error.partition("remedies")[2]

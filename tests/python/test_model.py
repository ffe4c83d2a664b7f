"""A Model gives what the commands give on the same rows in a file."""

import json
import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import shoal
from logs import clicks, command_line, config, two_tasks
from programs import write_config

TEST = clicks(700, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shoal.train(config(), clicks(), TEST, output=tmp_path_factory.mktemp("run"))


def written(frame, name="test.csv"):
    frame.to_csv(name, index=False)
    return name


@pytest.mark.parametrize("make_config", [config, two_tasks])
def test_each_call_gives_what_its_command_gives(make_config, device, tmp_path):
    settings = make_config(device)
    model = shoal.train(settings, train=clicks(), eval=TEST)
    settings["data"] |= {"train": written(clicks(), "train.csv"), "eval": written(TEST)}
    trained = command_line("train", write_config(tmp_path, settings))
    assert model.result.keys() == trained.keys()
    for key in ("state_digest", "eval", "device", "keyed_tables"):
        assert model.result[key] == trained[key]
    assert model.path.is_relative_to(tmp_path / "runs")

    scored = [model.path, "test.csv", f"--set=device={device}"]
    options = ["--group-by=user", "--slice=noise"]
    evaluated = model.evaluate(TEST, group_by="user", slice="noise")
    assert evaluated == command_line("eval", *scored, *options)

    command_line("predict", *scored, "--out=scores.parquet")
    expected, predicted = pd.read_parquet("scores.parquet"), model.predict(TEST)
    by_task = predicted if "tasks" in settings else {"prediction": predicted}
    assert list(by_task) == list(expected.columns)
    for task, values in by_task.items():
        assert values.dtype == np.float32 and values.flags.writeable
        np.testing.assert_array_equal(values, expected[task])

    command_line("embed", *scored, "--block=item", "--out=vectors.parquet")
    vectors = np.stack(pd.read_parquet("vectors.parquet")["vector"])
    np.testing.assert_array_equal(model.embed(TEST[["item"]], "item"), vectors)

    assert model.export("served", tables="int8")["tables"]["user"]["type"] == "int8"
    command_line("export", model.path, "--out=other", "--tables=int8")
    assert Path("served/model.safetensors").read_bytes() == (
        Path("other/model.safetensors").read_bytes()
    )


def test_an_export_and_a_run_folder_load(model, tmp_path):
    model.export(tmp_path / "served")
    export, run = shoal.load("served"), shoal.load(model.result["output"])
    assert (export.result, export.log) == (None, [])
    assert (run.path, run.result, run.log) == (model.path, model.result, model.log)
    for loaded in (export, run, pickle.loads(pickle.dumps(model))):
        loaded.overrides["device"] = "cpu"
        np.testing.assert_allclose(loaded.predict(TEST), model.predict(TEST), atol=1e-6)
    with pytest.raises(ValueError, match="absent"):
        shoal.load("absent")


def test_a_model_stays_the_same_when_its_run_goes_on(tmp_path, monkeypatch):
    shoal.train(config(), clicks(), output="run")
    first = shoal.load("run/last", overrides={"device": "cpu"})
    before = first.predict(TEST)
    later = shoal.train(
        config(), clicks(), output="run", resume=True, overrides={"train.epochs": 3}
    )
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(first.predict(TEST), before)
    assert not np.array_equal(later.predict(TEST), before)


def test_a_skipped_row_keeps_its_place(model):
    rows = TEST.astype({"price": str})
    rows.loc[3, "price"] = "cheap"
    with pytest.raises(ValueError, match="price.*cheap"):
        model.predict(rows)
    lenient = shoal.load(model, overrides={"device": "cpu", "data.bad_rows": "skip"})
    with pytest.warns(shoal.ShoalWarning, match="skipped frame .data., row 4") as caught:
        predicted, vectors = lenient.predict(rows), lenient.embed(rows, "top")
    assert caught[0].filename == __file__
    assert np.isnan(predicted[3]) and np.isnan(vectors[3]).all()
    np.testing.assert_array_equal(np.delete(predicted, 3), np.delete(model.predict(TEST), 3))
    np.testing.assert_array_equal(vectors[4:], model.embed(TEST, "top")[4:])


def test_importance_is_the_metric_that_a_shuffle_loses(model):
    from sklearn.metrics import log_loss, roc_auc_score

    order = np.random.default_rng(7).permutation(len(TEST))
    by_auc, by_loss = (model.importance(TEST, metric=name, seed=7) for name in (None, "log_loss"))
    assert list(by_auc) == list(by_loss) == ["user", "item", "price", "noise"]
    labels, before = TEST["clicked"], model.predict(TEST)
    for column in by_auc:
        after = model.predict(TEST.assign(**{column: TEST[column].to_numpy()[order]}))
        lost_auc = roc_auc_score(labels, before) - roc_auc_score(labels, after)
        assert by_auc[column] == pytest.approx(lost_auc, abs=1e-4)
        added_loss = log_loss(labels, after) - log_loss(labels, before)
        assert by_loss[column] == pytest.approx(added_loss, abs=1e-5)
    assert model.importance(written(TEST), seed=7) == by_auc
    assert model.importance(TEST.rename(columns=str.upper), seed=7) == by_auc
    with pytest.raises(ValueError, match="gives no rmse; it gives auc, log_loss"):
        model.importance(TEST, metric="rmse")


@pytest.mark.filterwarnings("ignore::shoal.ShoalWarning")
def test_importance_refuses_files_that_it_would_read_otherwise_than_the_model():
    for name, rows in {"train.csv": clicks(), "test.csv": TEST}.items():
        rows.assign(user='"' + rows["user"] + '"').to_csv(name, index=False, quoting=3)
    model = shoal.train(config(), "train.csv", overrides={"data.quote": "none"})
    with pytest.raises(ValueError, match="data.quote"):
        model.importance("test.csv")


@pytest.mark.filterwarnings("ignore::shoal.ShoalWarning")
def test_importance_names_the_cause_for_a_file_without_a_header():
    TEST.to_csv("rows.csv", index=False, header=False)
    model = shoal.train(config(), "rows.csv", overrides={"data.columns": TEST.columns})
    with pytest.raises(ValueError, match="data.columns.*pass the frame"):
        model.importance("rows.csv")


@pytest.mark.filterwarnings("ignore::shoal.ShoalWarning")
def test_importance_leaves_out_the_sequence_that_holds_the_answers():
    rows = {"items": [[n % 7, n % 5, n % 3] for n in range(64)]}
    sequence = {"column": "items", "pooling": "none", "max_length": 4}
    settings = config(
        data={},
        tables={"item": {"features": [sequence]}},
        model={"blocks": {"encoder": {"op": "hstu", "in": "items", "layers": 1, "heads": 1}}},
        tasks={"next": {"loss": "next_item", "items": "items", "negatives": 4}},
    )
    with pytest.raises(ValueError, match="only its own sequence"):
        shoal.train(settings, rows).importance(rows)


def test_importance_leaves_the_groups_as_they_are():
    model = shoal.train(two_tasks(), clicks(), overrides={"data.group": "user"})
    # Within one user's rows the user explains nothing, but a wrong user adds noise.
    order = np.random.default_rng(0).permutation(len(TEST))
    shuffled = TEST.assign(user=TEST["user"].to_numpy()[order], visitor=TEST["user"])
    before = model.evaluate(TEST)["tasks"]["click"]["gauc"]
    after = model.evaluate(shuffled, group_by="visitor")["tasks"]["click"]["gauc"]
    assert model.importance(TEST, metric="click.gauc")["user"] == pytest.approx(before - after)
    assert next(iter(model.importance(TEST, metric="watch.rmse", repeats=2))) == "item"


def test_importance_moves_a_list_with_its_weights_and_one_member_of_a_struct():
    rows = clicks()
    rows["tags"] = [[item] * (1 + row % 3) for row, item in enumerate(rows.pop("item"))]
    rows["shares"] = [[1 / len(tags)] * len(tags) for tags in rows["tags"]]
    rows["who"] = rows[["user", "noise"]].to_dict("records")
    tables = {"who.user": {}, "who.noise": {}}
    tables["tags"] = {"features": [{"column": "tags", "weights": "shares"}]}
    lost = shoal.train(config(tables=tables), rows[:2000]).importance(rows[2000:])
    assert list(lost) == ["who.user", "tags", "price", "who.noise"]
    assert lost["who.noise"] < 0.01 < lost["price"]


def test_recommend_gives_the_commands_rows():
    blocks = {name: {"op": "linear", "in": name[:4], "width": 8} for name in ("users", "items")}
    task = {"loss": "retrieval", "query": "users", "candidate": "items"}
    settings = config(data={}, model={"blocks": blocks}, tasks={"next": task})
    del settings["tables"]["noise"]
    model = shoal.train(settings, clicks())
    users, items = TEST[["user"]].head(5), TEST[["item"]]
    flags = ["--candidates", written(items, "items.csv"), "--top=3", "--keep=user"]
    command_line(
        "recommend", model.path, written(users), *flags, "--out=best.parquet", "--set=device=cpu"
    )
    best = model.recommend(users, items, top=3, keep="user")
    assert best.to_pydict() == pd.read_parquet("best.parquet").to_dict("list")
    assert best.num_rows == 15


def test_a_notebook_shows_the_metrics_of_the_best_checkpoint_and_the_curves():
    hostile = two_tasks()
    hostile["tasks"]["<b>&"] = hostile["tasks"].pop("watch")
    overrides = {"train.epochs": 12, "optimizer.dense.lr": 0.05}
    model = shoal.train(hostile, clicks(400), TEST, overrides=overrides)
    best = model.result["best"]
    assert best["step"] < model.result["steps"]
    page = ElementTree.fromstring(model._repr_html_())
    cells = [cell.text for cell in page.iter("td")]
    assert cells[:2] == ["click", f"{best['auc']:.4f}"] and "<b>&" in cells
    assert f"step {best['step']}:\n  click: AUC {best['auc']:.4f}" in repr(model)
    charts = {chart.get("aria-label"): chart for chart in page.iterfind("{*}svg")}
    assert list(charts) == ["training loss", "AUC of click", "RMSE of <b>&"]
    points = charts["AUC of click"].find("{*}polyline").get("points").split()
    heights = [-float(point.split(",")[1]) for point in points]
    assert len(heights) == 12 and heights[best["step"] // 4 - 1] == max(heights)
    assert json.dumps(model.log)


def test_a_model_that_was_not_saved_says_so():
    model = shoal.train(config(checkpoint={"enabled": False}), clicks(), TEST)
    assert "not saved" in repr(model) and f"{model.result['eval']['auc']:.4f}" in repr(model)
    with pytest.raises(ValueError, match="checkpoint.enabled"):
        model.predict(TEST)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(TEST.drop(columns="item")), "item"),
        (lambda model: model.evaluate(TEST.drop(columns="clicked")), "clicked"),
        (lambda model: model.embed(TEST, "itme"), "item"),
        (lambda model: model.export("out", tables="int3"), "tables is 'int3'; expected one of"),
        (lambda model: model.export("out", int4_group=5), "int4_group"),
        (lambda model: model.export(model.path / "out"), "checkpoint"),
        (lambda model: model.export("out\0side"), "out must be text"),
        (lambda model: model.recommend(TEST, TEST), "retrieval"),
    ],
)
def test_bad_input_raises_value_error(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
    assert not Path("out").exists()

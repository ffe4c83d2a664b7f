"""The labels of several tasks and the group, from every format to the batches and the config."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from programs import run, set_flags, train, write_config
from typed_files import TABLE_WRITERS, criteo_arrays, refusal, tiny_model, write_day, write_raw

TASKS = {
    "click": {"label": "clicked"},
    "like": {"label": {"column": "stars", "at_least": 4}},
    "rate": {"label": "stars", "loss": "huber"},
    "buy": {"label": {"column": "event", "positive": ["buy"]}},
}


def task_config(tasks=TASKS, **data):
    numeric = [{"column": "n", "transform": "none"}]
    config = tiny_model({"train": "train.csv", "numeric": numeric, **data}, ["item"])
    del config["data"]["label"]
    return config | {"tasks": tasks}


def make_log(rows=300, seed=0):
    draw = np.random.default_rng(seed)

    def with_gaps(values):
        return pd.Series(values).mask(draw.random(rows) < 0.2)

    return pd.DataFrame(
        {
            "n": np.arange(rows) / 1,
            "item": draw.integers(0, 50, rows),
            "user": with_gaps(draw.integers(0, 20, rows)),
            "clicked": with_gaps(draw.integers(0, 2, rows)),
            "stars": with_gaps(draw.integers(-2, 11, rows) / 2),
            "event": with_gaps(draw.choice(["none", "view", "buy"], rows)),
        }
    )


def labels_of(log):
    liked, bought = (log.stars >= 4).mask(log.stars.isna()), (log.event == "buy")
    return np.c_[log.clicked, liked, log.stars, bought.mask(log.event.isna())].astype(float)


def read_evaluation(folder, config, ranks=1):
    """The labels and groups of the evaluation, in the order of the column n."""
    run(write_config(folder, config), folder, program="dump_batches", ranks=ranks)
    passes = [json.loads((folder / f"{rank}.json").read_text())[-1] for rank in range(ranks)]
    rows, labels, groups = (
        [value for slices in passes for own in slices for value in own[key]]
        for key in ("values", "labels", "groups")
    )
    order = np.argsort(rows, kind="stable")
    return np.array(labels, float).reshape(len(rows), -1)[order], np.array(groups, np.uint64)[order]


def assert_same_partition(groups, values):
    assert list(groups == 0) == list(pd.isna(values))
    assert list(pd.factorize(groups)[0]) == list(pd.factorize(values, use_na_sentinel=False)[0])


@pytest.fixture
def log(tmp_path):
    made = make_log()
    made.to_csv(tmp_path / "test.csv", index=False)
    make_log(seed=1).drop(columns="user").to_csv(tmp_path / "train.csv", index=False)
    return made


def write_as(log, folder, form):
    """Each form has the groups in another type."""
    numbered = log.astype({"user": "Int64", "clicked": "boolean"})
    path = folder / f"log.{form}"
    if form == "jsonl":
        numbered.astype({"user": "string"}).to_json(path, orient="records", lines=True)
    elif form == "tsv":
        numbered.to_csv(path, sep="\t", index=False)
    elif form == "hive":
        for keys, part in numbered.groupby(["user", "clicked"], dropna=False):
            user, clicked = ("__HIVE_DEFAULT_PARTITION__" if pd.isna(k) else k for k in keys)
            inner = path / f"user={user}/clicked={clicked}"
            inner.mkdir(parents=True)
            part.drop(columns=["user", "clicked"]).to_parquet(inner / "0.parquet", index=False)
    else:
        typed = {"parquet": numbered, "orc": numbered.astype({"user": "string"})}.get(form, log)
        TABLE_WRITERS[form](pa.Table.from_pandas(typed), path, rows=70)
    return str(path)


@pytest.mark.parametrize("form", ["tsv", "jsonl", "parquet", "orc", "arrow", "hive"])
def test_every_format_gives_the_same_labels_and_groups(tmp_path, log, form):
    _, of_text = read_evaluation(tmp_path, task_config(eval="test.csv", group="user"))
    config = task_config(eval=write_as(log, tmp_path, form), group="user", lanes=3)
    labels, groups = read_evaluation(tmp_path, config, ranks=2 if form == "parquet" else 1)
    np.testing.assert_array_equal(labels, labels_of(log))
    assert list(groups) == list(of_text)
    assert_same_partition(groups, log.user)


@pytest.mark.parametrize("layout", ["torchrec_npy", "hugectr_raw"])
def test_any_column_of_a_fixed_layout_is_a_label_or_the_group(tmp_path, layout):
    clicks, dense, bags = criteo_arrays(200, [1] * 26)
    dense[:, 0], dense[::7, 1], bags[1] = np.arange(200), np.nan, bags[1] % 9
    if layout == "hugectr_raw":
        write_raw(tmp_path / "day", clicks, dense, bags)
        first, expected = "label", clicks
    else:
        write_day(tmp_path / "day", np.hstack([clicks, 1 - clicks]), dense, bags)
        first, expected = "label2", 1 - clicks
    tasks = {"click": {"label": first}, "watch": {"label": "I2", "loss": "squared"}}
    numeric = [{"column": "I1", "transform": "none"}]
    config = task_config(tasks, format=layout, train="day*", eval="day*", numeric=numeric)
    config["data"]["group"], config["tables"] = "C2", {"C1": {}}
    labels, groups = read_evaluation(tmp_path, config)
    np.testing.assert_array_equal(labels, np.c_[expected, dense[:, 1]])
    assert_same_partition(groups, bags[1][:, 0])


def test_a_typed_cell_that_is_no_label_or_group_is_named(tmp_path, log):
    config = task_config(eval="test.parquet", group="user")
    for column, value, message in [
        ("stars", np.inf, "test.parquet, row 8, column 'stars'"),
        ("clicked", 2, "test.parquet, row 8, column 'clicked': the label is '2'"),
        ("user", 2.0**60, "column 'user': the group 1152921504606846976 is stored as a float"),
    ]:
        changed = log.copy()
        changed.loc[7, column] = value
        changed.to_parquet(tmp_path / "test.parquet")
        assert message in refusal(tmp_path, config)


def test_only_evaluated_files_need_the_group_and_the_model_does_not_depend_on_it(tmp_path, log):
    assert train(tmp_path, task_config(eval="test.csv", group="user"))["samples"] == 300
    message = refusal(tmp_path, task_config(holdout=0.2, group="user"))
    assert "data.group: " in message and "no column 'user'" in message and "model: " not in message
    config = task_config(train="test.csv", holdout=0.2, shuffle="auto", lanes=3)
    grouped = train(tmp_path, config, {"data.group": "user"})
    assert grouped["state_digest"] == train(tmp_path, config)["state_digest"]


def test_a_task_without_labels_or_with_one_class_is_noticed(tmp_path, log):
    log.assign(clicked=np.nan).to_csv(tmp_path / "none.csv", index=False)
    message = refusal(tmp_path, task_config(train="none.csv"))
    assert "'clicked' of tasks.click.label has no value in 300 rows" in message
    assert "cannot be judged" in str(train(tmp_path, task_config(eval="none.csv"))["warnings"])

    log.assign(clicked=log.clicked.replace(0, np.nan)).to_csv(tmp_path / "ones.csv", index=False)
    assert "and never 0" in str(train(tmp_path, task_config(train="ones.csv"))["warnings"])
    message = refusal(tmp_path, task_config(), {"tasks.like.label.at_least": 6})
    assert "tasks.like.label has at_least: 6, which matches no label" in message


def test_data_that_is_sorted_by_one_task_is_noticed(tmp_path):
    make_log(3000).sort_values("stars").to_csv(tmp_path / "train.csv", index=False)
    assert "tasks.like: " in str(train(tmp_path, task_config(), ranks=2)["warnings"])
    make_log(3000).sort_values("clicked", key=pd.isna).to_csv(tmp_path / "train.csv", index=False)
    assert "sorted by label" not in str(train(tmp_path, task_config())["warnings"])


def scale_of(result):
    task = yaml.safe_load(Path(result["output"], "config.yaml").read_text())["tasks"]["rate"]
    return float(task["mean"]), float(task["deviation"])


def test_a_regression_is_scaled_by_its_training_rows(tmp_path, log):
    config = task_config(train="test.csv", holdout=0.3, lanes=2)
    result = train(tmp_path, config)
    run("model.yaml", tmp_path, program="dump_batches", cwd=tmp_path)
    rows = [n for own in json.loads((tmp_path / "0.json").read_text())[0] for n in own["values"]]
    assert scale_of(result) == pytest.approx((log.stars[rows].mean(), log.stars[rows].std(ddof=0)))
    assert scale_of(train(tmp_path, config, ranks=2)) == scale_of(result)
    assert scale_of(train(tmp_path, config, {"tasks.rate.mean": 1})) == (1, scale_of(result)[1])

    log.assign(stars=3).to_csv(tmp_path / "train.csv", index=False)
    constant = train(tmp_path, task_config({"rate": TASKS["rate"]}))
    assert scale_of(constant) == (3, 1) and "300 labels, all 3" in str(constant["warnings"])


def test_a_resume_and_a_warm_start_keep_the_scale(tmp_path, log):
    config = task_config() | {"output": "first", "checkpoint": {"enabled": True}}
    scale = scale_of(train(tmp_path, config))
    other = ["--resume", "--accept-changed-data", "--set=data.train=test.csv"]
    resumed = run("train", "model.yaml", *other, "--set=train.epochs=2", "--json", cwd=tmp_path)
    assert scale_of(json.loads(resumed.stdout)) == scale
    later = task_config(train="test.csv")
    assert scale_of(train(tmp_path, later, {"checkpoint.init_from": "first"})) == scale
    assert scale_of(train(tmp_path, later)) != scale


def test_converted_data_keeps_labels_and_groups_and_serves_fewer_tasks(tmp_path, log):
    config = task_config(eval="test.csv", group="user")
    labels, groups = read_evaluation(tmp_path, config)
    run("convert", "model.yaml", "--out=fast", "--set=tasks.click.wide=true", cwd=tmp_path)
    fast = yaml.safe_load((tmp_path / "fast/config.yaml").read_text())
    fast["data"] |= {"train": "fast/train.shoal", "eval": "fast/eval.shoal"}
    converted = read_evaluation(tmp_path, fast)
    np.testing.assert_array_equal(converted[0], labels)
    assert list(converted[1]) == list(groups)
    for keys in [{"tasks.click.wide": True}, {"tasks.click.wide": False, "tasks.like": None}]:
        digests = [train(tmp_path, own, keys)["state_digest"] for own in (config, fast)]
        assert digests[0] == digests[1]


def test_converting_keeps_a_holdouts_weights_and_leaves_the_scale_to_the_run(tmp_path, log):
    direct = train(tmp_path, task_config(train="test.csv", holdout=0.3, negative_rate=0.1))
    run("convert", "model.yaml", "--out=fast", cwd=tmp_path)
    fast = yaml.safe_load((tmp_path / "fast/config.yaml").read_text())
    assert fast["tasks"]["rate"]["mean"] == fast["tasks"]["rate"]["deviation"] == "auto"
    again = json.loads(run("train", "fast/config.yaml", "--json", cwd=tmp_path).stdout)
    assert (again["state_digest"], again["eval"]) == (direct["state_digest"], direct["eval"])


def test_synthetic_tasks_convert(tmp_path):
    config = task_config({"click": {}, "watch": {"loss": "squared"}})
    config["data"] = {"format": "synthetic", "synthetic": {"records": 200}, "numeric": ["n"]}
    direct = train(tmp_path, config)
    run("convert", "model.yaml", "--out=fast", cwd=tmp_path)
    again = json.loads(run("train", "fast/config.yaml", "--json", cwd=tmp_path).stdout)
    assert again["state_digest"] == direct["state_digest"]


def test_version_2_of_converted_data_reads_as_its_source(tmp_path):
    sample = shutil.copytree(Path(__file__).parents[1] / "converted_v2", tmp_path / "sample")

    def train_on(name):
        keys = {"data.format": "auto", "data.train": name, "data.eval": name}
        return json.loads(
            run("train", "config.yaml", "--json", *set_flags(keys), cwd=sample).stdout
        )

    stored, source = train_on("train.shoal"), train_on("source.csv")
    assert (stored["samples"], stored["skipped_rows"]) == (7, 1)
    assert (stored["state_digest"], stored["eval"]) == (source["state_digest"], source["eval"])

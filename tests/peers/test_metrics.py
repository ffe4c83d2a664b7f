"""The metrics of every task, group and slice equal scikit-learn's on the model's predictions."""

import json

import numpy as np
import pytest
from clicks import write_records
from programs import run, set_flags, train, write_config
from scoring import export, read_rows
from sklearn import metrics
from watch_log import watch_config, write_watch_log

TASKS = ["click", "buy", "watch"]


def predictions_of(folder, files, model="run", ranks=1):
    """A row's place in its slice may change its last bit and so split a tie. To get the scores that
    an evaluation had, predict the same rows on as many ranks."""
    done = run("predict", model, files, "--set=device=cpu", cwd=folder, ranks=ranks)
    rows = read_rows(done.stdout)
    return {task: np.array([float(row[task]) for row in rows]) for task in TASKS}


def grouped_metrics(label, score, weight, group):
    aucs, ndcgs = [], []
    for value in set(group) - {""}:
        rows = (group == value) & (weight > 0)
        y, p, w = label[rows], score[rows], weight[rows]
        if len(set(y)) == 2:
            aucs.append((metrics.roc_auc_score(y, p, sample_weight=w), w.sum()))
        if y.any():
            ndcgs.append(metrics.ndcg_score([y], [p], k=10) if len(y) > 1 else 1)
    values, weights = zip(*aucs, strict=True)
    return {"gauc": np.average(values, weights=weights), "ndcg": np.mean(ndcgs)}


def binary_metrics(label, score, weight, group):
    loss = metrics.log_loss(label, score, sample_weight=weight)
    mean = np.full_like(score, np.average(label, weights=weight))
    return {
        "auc": metrics.roc_auc_score(label, score, sample_weight=weight),
        "auprc": metrics.average_precision_score(label, score, sample_weight=weight),
        "log_loss": loss,
        "normalized_entropy": loss / metrics.log_loss(label, mean, sample_weight=weight),
        "calibration": np.average(score, weights=weight) / mean[0],
        **grouped_metrics(label, score, weight, group),
    }


def regression_metrics(label, score, weight, _):
    return {
        "rmse": metrics.mean_squared_error(label, score, sample_weight=weight) ** 0.5,
        "mae": metrics.mean_absolute_error(label, score, sample_weight=weight),
    }


def check_tasks(got, columns, predicted, group="user", rows=True):
    clicked = columns["clicked"]
    rows = np.broadcast_to(rows, clicked.shape)
    labels = {
        "click": clicked,
        "buy": np.where(clicked == 0, 0, clicked * columns["bought"]),
        "watch": columns["seconds"],
    }
    assert (got["samples"], list(got["tasks"])) == (rows.sum(), TASKS)
    for task, label in labels.items():
        known = rows & ~np.isnan(label)
        measure = regression_metrics if task == "watch" else binary_metrics
        parts = label, predicted[task], columns["importance"], columns[group].astype(str)
        expected = {"samples": known.sum(), **measure(*(part[known] for part in parts))}
        assert got["tasks"][task] == pytest.approx(expected, rel=1e-6), task


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Every user has rows in each of three files."""
    folder = tmp_path_factory.mktemp("watch")
    write_watch_log(folder / "train.csv", 2000)
    parts = [write_watch_log(folder / f"test{i}.csv", 401 * i, seed=i) for i in (1, 2, 3)]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    result = train(folder, watch_config())
    return folder, result, columns, predictions_of(folder, "test*.csv")


def eval_json(folder, model, *flags, **options):
    return json.loads(
        run("eval", model, "test*.csv", "--json", *flags, cwd=folder, **options).stdout
    )


def test_a_run_reports_every_task(trained):
    _, result, columns, predicted = trained
    assert len(set(predicted["click"])) <= 60, "the predictions must tie"
    check_tasks(result["eval"], columns, predicted)
    assert result["warnings"] == []


@pytest.mark.parametrize("ranks, exported", [(1, False), (3, False), (3, True)])
def test_eval_groups_and_slices(tmp_path, trained, ranks, exported):
    folder, _, columns, _ = trained
    model = export(folder / "run", tmp_path / "export") if exported else "run"
    predicted = predictions_of(folder, "test*.csv", model, ranks)
    group = "session" if exported else "user"
    flags = ["--slice=country", "--set=device=cpu", *(["--group-by=session"] if exported else [])]
    got = eval_json(folder, model, *flags, ranks=ranks)
    check_tasks(got, columns, predicted, group)
    assert list(got["slices"]) == ["9", "10", "", "Côte d'Ivoire", 'a "b", c']
    for value, of_slice in got["slices"].items():
        check_tasks(of_slice, columns, predicted, group, columns["country"] == value)
    assert eval_json(folder, model, *flags, ranks=ranks) == got


def test_bad_rows_count_nowhere(tmp_path, trained):
    folder = trained[0]
    rows = read_rows((folder / "test1.csv").read_text())
    write_records(tmp_path / "test.csv", rows)
    flags = ["--slice=country", *set_flags({"device": "cpu", "data.bad_rows": "skip"})]
    whole = eval_json(tmp_path, folder / "run", *flags)
    bad = {**rows[0], "item": "oops", "country": "nowhere"}
    write_records(tmp_path / "test.csv", [bad, *rows[:200], bad, *rows[200:]])
    got = eval_json(tmp_path, folder / "run", *flags)
    assert got["skipped_rows"] == 2
    assert all(got[key] == whole[key] for key in ("samples", "tasks", "slices"))


def held_out_rows(folder, config):
    data = {**config["data"], "numeric": ["row"], "numeric_transform": "none"}
    model = {"blocks": {"all": {"op": "concat", "in": ["numeric", "features"]}}}
    path = write_config(folder, {**config, "data": data, "model": model})
    run(path, folder, program="dump_batches")
    passes = json.loads((folder / "0.json").read_text())
    return [row for part in passes[-1] for row in part["values"]]


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_holdout_counts_each_negative_for_those_that_were_dropped(tmp_path, ranks):
    columns = write_watch_log(tmp_path / "train.csv", 3000)
    config = watch_config()
    del config["data"]["eval"]
    config["data"].update(holdout=0.4, negative_rate=0.25)
    result = train(tmp_path, config, ranks=ranks)
    assert result["warnings"] == []
    held_out = np.flatnonzero(np.isin(columns["row"], held_out_rows(tmp_path, config)))
    records = read_rows((tmp_path / "train.csv").read_text())
    write_records(tmp_path / "held_out.csv", [records[i] for i in held_out])
    columns = {name: values[held_out] for name, values in columns.items()}
    columns["importance"] = np.where(columns["clicked"] == 0, 4, 1) * columns["importance"]
    check_tasks(result["eval"], columns, predictions_of(tmp_path, "held_out.csv", ranks=ranks))

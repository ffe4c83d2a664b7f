"""train.monitor decides the best checkpoint and patience, and the logs show every task."""

import json
import math

import pytest
from clicks import click_config, write_clicks
from programs import run, set_flags, write_config
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from watch_log import watch_config, write_watch_log

BEST = {
    "click.auc": max,
    "click.log_loss": min,
    "click.calibration": lambda values: min(values, key=lambda value: abs(math.log(value))),
    "buy.gauc": max,
    "watch.rmse": min,
    "watch.mae": min,
}


@pytest.fixture
def config(tmp_path):
    write_watch_log(tmp_path / "train.csv", 600)
    write_watch_log(tmp_path / "test.csv", 300, seed=1)
    return {**watch_config(), "train": {"batch": 50, "epochs": 3, "eval_every_steps": 3}}


def resume(folder, config, overrides, **options):
    flags = ["--resume", "--json", *set_flags(overrides)]
    return json.loads(
        run("train", write_config(folder, config), *flags, cwd=folder, **options).stdout
    )


def evaluations(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == "evaluation"]


def curve(folder, monitor):
    task, metric = monitor.split(".")
    return {line["step"]: line["tasks"][task][metric] for line in evaluations(folder)}


def test_each_monitor_picks_its_own_best(tmp_path, config):
    steps = set()
    for monitor, pick in BEST.items():
        written = monitor.removeprefix("click.")
        best = resume(tmp_path, config, {"train.monitor": written, "output": monitor})["best"]
        values = curve(tmp_path / monitor, monitor)
        assert best["monitor"] == monitor
        assert best["value"] == values[best["step"]] == pick(values.values())
        shown = json.loads(run("inspect", tmp_path / monitor, "--json").stdout)
        assert (shown["steps"], shown["best_monitor_value"]) == (best["step"], best["value"])
        steps.add(best["step"])
    assert len(steps) > 2, "the metrics must disagree for this test to show anything"


def test_a_first_task_without_an_auc_goes_by_rmse_also_across_resumes(tmp_path, config):
    config["tasks"] = {"watch": config["tasks"]["watch"], "click": config["tasks"]["click"]}
    config["train"].update(epochs=50, patience=3)
    unbroken = resume(tmp_path, config, {"output": "unbroken"})
    values = curve(tmp_path / "unbroken", "watch.rmse")
    assert (unbroken["stopped_by"], unbroken["best"]["auc"]) == ("patience", None)
    assert list(values)[-4] == min(values, key=values.get) == unbroken["best"]["step"]
    resume(tmp_path, config, {"train.max_steps": unbroken["steps"] - 3})
    resumed = resume(tmp_path, config, {})
    assert (resumed["steps"], resumed["warnings"]) == (unbroken["steps"], [])
    assert resumed["best"]["value"] == unbroken["best"]["value"]


def test_stop_at_auc_goes_by_the_monitored_task(tmp_path, config):
    resume(tmp_path, config, {"output": "whole"})
    buy, click = (curve(tmp_path / "whole", f"{task}.auc") for task in ("buy", "click"))
    goal = sorted(buy.values())[len(buy) // 2]
    step, by_click = (min(step for step in aucs if aucs[step] >= goal) for aucs in (buy, click))
    assert step != by_click
    result = resume(tmp_path, config, {"train.monitor": "buy.log_loss", "train.stop_at_auc": goal})
    assert (result["stopped_by"], result["steps"]) == ("stop_at_auc", step)


@pytest.mark.parametrize(
    "change, metric",
    [({"train.monitor": "watch.rmse"}, "watch.rmse"), ({"data.group": "session"}, "click.gauc")],
)
def test_a_resume_with_another_monitor_judges_the_former_best_again(
    tmp_path, config, change, metric
):
    config["train"]["monitor"] = "gauc"
    former = resume(tmp_path, config, {})["best"]
    flags = ["--json", "--group-by", change.get("data.group", "user")]
    task, name = metric.split(".")
    values = [
        json.loads(run("eval", f"run/{link}", "test.csv", *flags, cwd=tmp_path).stdout)["tasks"]
        for link in ("best", "last")
    ]
    result = resume(tmp_path, config, change)
    (warning,) = result["warnings"]
    assert "train.monitor has changed" in warning and "evaluated again" in warning
    pick = min if name == "rmse" else max
    assert result["best"]["value"] == pytest.approx(pick(tasks[task][name] for tasks in values))
    assert (tmp_path / "run/checkpoints" / f"step-{former['step']:09}.former-best").is_dir()
    again = resume(tmp_path, config, change)
    assert (again["best"], again["warnings"]) == (result["best"], [])


@pytest.mark.parametrize(
    "train, cause",
    [
        ({"monitor": "sell.auc"}, "there is no task 'sell'; the tasks are click, buy, watch"),
        ({"monitor": "watch.auc"}, "watch has no metric 'auc'; expected one of rmse, mae"),
        ({"monitor": "rmse"}, "or TASK.METRIC for another task"),
        ({"monitor": "buy.ndcg"}, "ndcg needs data.group"),
        ({"monitor": "watch.mae", "stop_at_auc": 0.8}, "watch has no AUC"),
    ],
)
def test_a_monitor_that_cannot_work_is_refused_with_its_line(tmp_path, config, train, cause):
    del config["data"]["group"]
    config["train"].update(train)
    error = resume(tmp_path, config, {}, status=2)["error"]
    lines = (tmp_path / "model.yaml").read_text().splitlines()
    (line,) = (i for i, text in enumerate(lines, 1) if f'"{list(train)[-1]}"' in text)
    assert cause in error and f"model.yaml:{line}" in error.replace(", line ", ":")


def test_a_monitor_without_a_value_is_no_quiet_success(tmp_path, config):
    result = resume(tmp_path, config, {"data.group": "row", "train.monitor": "gauc"})
    assert result["best"] is None and result["eval"]["tasks"]["click"]["gauc"] is None
    assert "task click: gAUC needs a group with both classes" in result["warnings"][0]
    assert "click.gauc, which has no value" in result["warnings"][-1]


def test_the_summary_the_log_and_tensorboard_show_every_task(tmp_path, config):
    config["tasks"]["durée-vue"] = config["tasks"].pop("watch")
    summary = run("train", write_config(tmp_path, config), cwd=tmp_path).stdout
    tasks = json.loads((tmp_path / "run" / "result.json").read_text())["eval"]["tasks"]
    assert f"gAUC {tasks['buy']['gauc']:.4f}" in summary
    assert f"eval durée-vue RMSE {tasks['durée-vue']['rmse']:.5g}" in " ".join(summary.split())
    logged = evaluations(tmp_path / "run")[-1]["tasks"]
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    for task, figures in tasks.items():
        del figures["samples"]
        assert logged[task] == figures
        shown = {name: events.Scalars(f"eval/{task}/{name}")[-1].value for name in figures}
        assert shown == pytest.approx(figures)

    text = run("eval", "run/last", "test.csv", "--slice=country", cwd=tmp_path).stdout
    lines = [line.split() for line in text.splitlines()]
    assert [f"{value:.4f}" for value in tasks["click"].values()] in [line[2:] for line in lines]
    assert ["(empty)", "buy"] in [line[:2] for line in lines]


def test_data_label_has_the_same_metrics_without_a_task(tmp_path):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 300, seed=1)
    config = {**click_config("cpu"), "output": "run"}
    plain = resume(tmp_path, config, {})["eval"]
    assert plain["gauc"] is plain["ndcg"] is None and 0 < plain["auprc"] < 1
    flags = ["--json", "--group-by=user"]
    grouped = json.loads(run("eval", "run", "test.csv", *flags, cwd=tmp_path).stdout)
    best = resume(tmp_path, config, {"data.group": "user", "train.monitor": "ndcg"})["best"]
    assert (best["monitor"], best["value"], best["auc"]) == ("ndcg", grouped["ndcg"], plain["auc"])
    assert evaluations(tmp_path / "run")[-1]["gauc"] == grouped["gauc"]


def test_the_monitor_loss_sums_all_tasks_with_their_weights(tmp_path, config):
    config["tasks"]["buy"]["weight"] = 3
    config["tasks"]["watch"].update(mean=5e6, deviation=4e5)
    result = resume(tmp_path, config, {"train.monitor": "loss"})
    counts = {name: task["samples"] / 300 for name, task in result["eval"]["tasks"].items()}
    expected = {}
    for line in evaluations(tmp_path / "run"):
        click, buy, watch = line["tasks"].values()
        expected[line["step"]] = (
            counts["click"] * click["log_loss"]
            + 3 * counts["buy"] * buy["log_loss"]
            + counts["watch"] * (watch["rmse"] / 4e5) ** 2 / 2
        )
        assert line["loss"] == pytest.approx(expected[line["step"]])
    best = result["best"]
    assert (best["monitor"], best["step"]) == ("loss", min(expected, key=expected.get))
    changed = resume(tmp_path, config, {"train.monitor": "loss", "tasks.buy.weight": 1})
    assert "evaluated again" in changed["warnings"][-1]

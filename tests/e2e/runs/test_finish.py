"""train.finish_on_holdout. finished_v1/ is a run with an average that has finished so."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from clicks import click_config, write_clicks, write_records
from programs import preload, run, set_flags, write_config
from scoring import evaluate, export, predict

on_cpu = pytest.mark.parametrize("device", ["cpu"])
TRAINED, HELD_OUT, BATCH = 200, 110, 20

# Raises the signal $SIGNAL at the first line with $AT, from the start of the finishing pass on.
DISTURB = """
#include <csignal>
#include <cstdlib>
#include <cstring>
extern "C" size_t fwrite_unlocked(const void*, size_t, size_t, void*);
extern "C" size_t fwrite(const void* text, size_t size, size_t count, void* file) {
  const auto has = [&](const char* part) { return memmem(text, count, part, strlen(part)); };
  static int stage = 0;
  if (stage == 0 && has("finishing:")) ++stage;
  if (stage == 1 && has(getenv("AT"))) ++stage, raise(atoi(getenv("SIGNAL")));
  return fwrite_unlocked(text, size, count, file);
}
"""


@pytest.fixture
def records(tmp_path):
    records = write_clicks(tmp_path / "train.csv", TRAINED + HELD_OUT)
    for time, record in enumerate(records):
        record.update(time=time, user=f"user {time // 4}")
    write_records(tmp_path / "train.csv", records)
    write_records(tmp_path / "later.csv", records[TRAINED:])
    return records


@pytest.fixture
def config(records, device):
    config = click_config(device)
    config["data"].update(eval=None, holdout={"column": "time", "from": TRAINED}, numeric=[])
    config["tables"]["user"] = {"ids": "key", "rows": 1000, "min_count": 2}
    top = {"op": "mlp", "in": "features", "widths": [16], "dropout": 0.1}
    config["model"] = {"blocks": {"top": top}, "precision": "fp32"}
    config["optimizer"].update(dense={"name": "adam", "lr": 0.01}, schedule={"warmup_steps": 30})
    config["train"] = {"batch": BATCH, "epochs": 30, "evals_per_epoch": 2, "patience": 2}
    config["train"].update(monitor="log_loss", average=0.8, finish_on_holdout=True)
    return {**config, "output": "run", "checkpoint": {"keep": 1}}


def resume(folder, config, overrides=None, **options):
    flags = ["--resume", "--json", *set_flags(overrides or {})]
    done = run("train", write_config(folder, config), *flags, cwd=folder, **options)
    return {**json.loads(done.stdout or "{}"), "stderr": done.stderr}


def outcome(result):
    keys = "steps", "samples", "stopped_by", "eval", "evaluated_step", "finish", "state_digest"
    return [result[key] for key in (*keys, "train_loss", "keyed_tables")]


def inspect(model):
    return json.loads(run("inspect", model, "--json").stdout)


def log_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("ranks", [1, 3])
def test_it_equals_one_epoch_of_the_rows_up_to_the_best_and_then_the_holdout(
    tmp_path, config, records, device, ranks
):
    config["data"]["shuffle"] = 0
    result = resume(tmp_path, config, ranks=ranks)
    best, last = result["best"]["step"], result["steps"] - 6
    assert (result["stopped_by"], result["warnings"], last - best) == ("patience", [], 10)
    assert result["finish"] == {"from_step": best, "steps": 6, "samples": HELD_OUT}

    rows = (records[:TRAINED] * 30)[: best * BATCH] + records[TRAINED:]
    write_records(tmp_path / "joined.csv", rows)
    plain = {"output": "plain", "data.train": "joined.csv", "data.holdout": None}
    config["train"] = {"batch": BATCH, "average": 0.8}
    expected = resume(tmp_path, config, plain, ranks=ranks)
    assert result["state_digest"] == expected["state_digest"]
    assert result["keyed_tables"] == expected["keyed_tables"]

    before = evaluate(tmp_path / "run/best", tmp_path / "later.csv", device=device)
    assert before["steps"] == result["evaluated_step"] == best
    assert result["eval"]["auc"] == result["best"]["auc"]
    assert result["eval"]["log_loss"] == pytest.approx(before["log_loss"], rel=1e-5)
    saved = sorted(int(path.name[5:]) for path in tmp_path.glob("run/checkpoints/*"))
    assert saved == [best, last, result["steps"]]
    log = log_of(tmp_path / "run")
    assert [line["step"] for line in log] == sorted(line["step"] for line in log)
    assert [line["from_step"] for line in log if line["event"] == "finish"] == [best]
    lr = [line["dense_lr"] for line in log if line["event"] == "steps"][-1]
    assert lr == pytest.approx(0.01 * min(1, (best + 6) / 30))


@on_cpu
def test_the_run_folder_means_the_final_model_which_has_seen_the_holdout(tmp_path, config):
    result = resume(tmp_path, config)
    folder = tmp_path / "run"
    assert inspect(folder)["path"] == result["model"] == result["checkpoint"]
    shown = inspect(export(folder, tmp_path / "export"))
    assert (shown["state_digest"], shown["finish"]) == (result["state_digest"], result["finish"])
    warnings = evaluate(folder, tmp_path / "train.csv")["warnings"]
    assert any("was trained on" in text for text in warnings)

    def start_from(source, status):
        start = {"checkpoint.init_from": source, "train.max_steps": 0, "output": f"next/{source}"}
        return resume(tmp_path, config, start, status=status)

    assert "it has finished on its holdout" in start_from("run", status=2)["error"]
    assert "unless all held-out rows are later" in start_from("export", status=0)["warnings"][0]
    start_from("run/best", status=0)
    config["data"]["holdout"] = 0.3
    resume(tmp_path, config, {"output": "random", "train.epochs": 1})
    export(tmp_path / "random", tmp_path / "random-export")
    for source in "random", "random-export":
        assert "it has finished on its holdout" in start_from(source, status=2)["error"]
    start_from("random/best", status=0)


@on_cpu
def test_a_file_that_is_wholly_held_out_counts_as_seen_only_by_the_final_model(
    tmp_path, config, records
):
    write_records(tmp_path / "train.csv", records[:TRAINED])
    resume(tmp_path, config, {"data.train": ["train.csv", "later.csv"], "train.epochs": 1})
    for model, seen in ("run", True), ("run/best", False):
        warnings = evaluate(tmp_path / model, tmp_path / "later.csv")["warnings"]
        assert any("was trained on" in text for text in warnings) == seen


@on_cpu
def test_a_signal_or_a_kill_in_the_pass_loses_no_bit(tmp_path, config):
    unbroken = resume(tmp_path, config, {"output": "unbroken"})
    env = preload(tmp_path, DISTURB)

    def disturb(at, stop, status):
        own = {**env, "AT": at, "SIGNAL": str(stop.value)}
        return resume(tmp_path, config, env=own, status=status)

    for at in "finishing:", "%":
        stopped = disturb(at, signal.SIGTERM, 75)
        assert (stopped["stopped_by"], stopped["finish"]) == ("signal", None)
        assert stopped["state_digest"] == inspect(tmp_path / "run/last")["state_digest"]
        assert "the holdout is not trained on yet" in stopped["stderr"]
    for at in "100%", "saved":
        disturb(at, signal.SIGKILL, -signal.SIGKILL)
    assert outcome(resume(tmp_path, config)) == outcome(unbroken)
    assert inspect(tmp_path / "run/last")["state_digest"] == unbroken["state_digest"]
    assert [line["event"] for line in log_of(tmp_path / "run")].count("finish") == 1


@on_cpu
def test_resumes_before_and_after_the_finish(tmp_path, config):
    unbroken = resume(tmp_path, config, {"output": "unbroken"})
    best = unbroken["best"]["step"]
    # One of these evaluations beats the best of those that an unbroken run makes.
    stops = [resume(tmp_path, config, {"train.max_steps": best + i}) for i in (-2, -1, 1, 2)]
    assert min(stop["best"]["value"] for stop in stops) < unbroken["best"]["value"]
    assert all(stop["finish"] is None and "not trained on yet" in stop["stderr"] for stop in stops)
    assert outcome(resume(tmp_path, config)) == outcome(unbroken)
    again = resume(tmp_path, config, ranks=2)
    assert (outcome(again), again["last_save"]) == (outcome(unbroken), None)

    longer = {"train.patience": 4, "train.finish_on_holdout": False}
    clean = resume(tmp_path, config, {**longer, "output": "clean"})
    assert outcome(resume(tmp_path, config, longer)) == outcome(clean)
    former = tmp_path / "run/checkpoints" / f"step-{unbroken['steps']:09}.former-final"
    assert inspect(former)["state_digest"] == unbroken["state_digest"]

    for path in sorted(tmp_path.glob("unbroken/checkpoints/*"))[:-1]:
        shutil.rmtree(path)
    assert outcome(resume(tmp_path, config, {"output": "unbroken"})) == outcome(unbroken)
    refused = resume(tmp_path, config, {**longer, "output": "unbroken"}, status=2)
    assert "only its final model is left" in refused["error"]


@on_cpu
def test_a_pass_that_diverges_leaves_the_best(tmp_path, config):
    config["optimizer"]["dense"] = {"name": "sgd", "lr": 0.1}
    before = resume(tmp_path, config, {"train.finish_on_holdout": False})
    result = resume(tmp_path, config, {"optimizer.dense.lr": 1e9})
    assert "training on the holdout has diverged" in result["warnings"][-1]
    assert outcome(result) == outcome(before)
    assert inspect(tmp_path / "run")["path"] == result["model"] == before["best"]["checkpoint"]


@on_cpu
@pytest.mark.parametrize(
    "change", [{"data.holdout": None, "data.eval": "test.csv"}, {"checkpoint.enabled": False}]
)
def test_without_a_holdout_or_checkpoints_it_has_no_effect(tmp_path, config, change):
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    config["train"]["epochs"] = 1
    plain = resume(tmp_path, config, {**change, "output": "no", "train.finish_on_holdout": False})
    assert outcome(resume(tmp_path, config, change)) == outcome(plain)


@on_cpu
def test_ids_as_new_as_those_of_the_holdout_are_no_cause_for_a_warning(tmp_path, config, records):
    for record in records[TRAINED::4]:
        record["user"] = "user 0"
    write_records(tmp_path / "train.csv", records)
    assert resume(tmp_path, config, {"train.epochs": 1})["warnings"] == []
    test = write_clicks(tmp_path / "test.csv", 100, seed=1)
    for known, warns in (20, False), (5, True):
        users = ["user 1"] * known + ["User 1"] * (100 - known)
        write_records(
            tmp_path / "test.csv", [r | {"user": u} for r, u in zip(test, users, strict=True)]
        )
        model = export(tmp_path / "run", tmp_path / f"export{known}")
        warnings = evaluate(model, tmp_path / "test.csv")["warnings"]
        assert any("are unknown" in text for text in warnings) == warns


@on_cpu
def test_rows_that_an_earlier_source_has_finished_on_are_not_held_out_again(tmp_path, config):
    write_clicks(tmp_path / "new.csv", 300, seed=7)
    config["data"]["holdout"] = {"column": "user", "share": 0.3}
    config["train"]["epochs"] = 1
    resume(tmp_path, config)
    second = {"output": "second", "data.train": "new.csv", "train.finish_on_holdout": False}
    resume(tmp_path, config, second | {"checkpoint.init_from": "run"})
    third = {"output": "third", "data.train": ["train.csv", "new.csv"]}
    refused = resume(tmp_path, config, third | {"checkpoint.init_from": "second"}, status=2)
    assert "train.csv that data.holdout would now evaluate on" in refused["stderr"]


@on_cpu
def test_shuffled_conversion_mixes_the_holdout_too(tmp_path, config):
    def held_out(name, *flags):
        run("convert", write_config(tmp_path, config), "--out", name, *flags, cwd=tmp_path)
        return list(predict(tmp_path / "run", tmp_path / name / "eval.shoal"))

    resume(tmp_path, config, {"train.epochs": 1})
    plain, mixed = held_out("plain"), held_out("mixed", "--shuffle")
    assert mixed != pytest.approx(plain) and sorted(mixed) == pytest.approx(sorted(plain))


def test_a_finished_run_of_version_1_opens_and_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "finished_v1", tmp_path / "sample")
    stored = json.loads((folder / "expected.json").read_text())
    assert predict(folder / "run", folder / "train.csv") == pytest.approx(stored.pop("predictions"))
    result = json.loads(run("train", folder / "model.yaml", "--resume", "--json").stdout)
    assert {key: result[key] for key in stored} == stored
    longer = run("train", folder / "model.yaml", "--resume", "--json", "--set=train.epochs=3")
    assert json.loads(longer.stdout)["samples"] == 3 * 12 + 4

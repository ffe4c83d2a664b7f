"""A run that is stopped and resumed is the unbroken run."""

import gzip
import json
import os
import shutil

import pytest
from clicks import click_config, write_clicks
from programs import run, set_flags, write_config
from scoring import evaluate


@pytest.fixture
def config(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 950)
    write_clicks(tmp_path / "test.csv", 200, seed=1)
    config = click_config(device)
    config["data"]["shuffle"] = 333
    config["tables"]["user"]["dtype"] = "fp16"
    config["tables"]["tags"].update(dtype="int8", column_blocks=2)
    config["tables"]["tags"]["optimizer"] = {"name": "partial_rowwise_adam", "lr": 0.01}
    config["optimizer"] = {
        "sparse": {"name": "adam", "lr": 0.01},
        "dense": {"name": "adam", "lr": 0.01},
        "schedule": {"warmup_steps": 12},
    }
    config["train"]["epochs"] = 2
    config["model"]["precision"] = "auto"
    return write_config(tmp_path, {**config, "output": "run"})


on_cpu = pytest.mark.parametrize("device", ["cpu"])


def resume(config, overrides=None, *flags, **options):
    flags = ["--resume", "--json", *flags, *set_flags(overrides or {})]
    done = run("train", config, *flags, cwd=config.parent, **options)
    return {**json.loads(done.stdout), "stderr": done.stderr}


def outcome(result):
    return {key: result[key] for key in ("steps", "samples", "train_loss", "eval", "state_digest")}


def saved_steps(folder):
    return [name.removeprefix("step-").lstrip("0") for name in sorted(os.listdir(folder))]


@pytest.mark.parametrize("ranks, stops", [(1, [0, 7, 10, 11, 19]), (2, [7])])
def test_stopped_and_resumed_has_the_bits_of_unbroken(config, ranks, stops):
    unbroken = resume(config, {"output": "unbroken"}, ranks=ranks)
    for stop in stops:
        assert resume(config, {"train.max_steps": stop}, ranks=ranks)["steps"] == stop
    resumed = resume(config, ranks=ranks)
    assert resumed["steps"] == 20 and outcome(resumed) == outcome(unbroken)
    assert f"step-{stops[-1]:09}" in resumed["stderr"]


@on_cpu
def test_a_run_on_synthetic_data_resumes(tmp_path, device):
    sgd = {"name": "sgd", "lr": 0.1}
    model = {"device": device, "data": {"format": "synthetic"}, "output": "run"}
    model |= {"tables": {"a": {"rows": 100, "dim": 4}}, "model": {"interaction": "concat"}}
    model |= {"optimizer": {"sparse": sgd, "dense": sgd}, "train": {"batch": 16, "max_steps": 6}}
    config = write_config(tmp_path, model)
    unbroken = resume(config, {"output": "unbroken"})
    assert resume(config, {"train.max_steps": 2})["steps"] == 2
    assert outcome(resume(config)) == outcome(unbroken)


def test_a_checkpoint_opens_on_other_ranks_shardings_and_devices(config):
    saved = resume(config, {"train.max_steps": 7, "table_defaults.sharding": "row"}, ranks=3)
    assert len(os.listdir(saved["checkpoint"])) == 4
    for ranks, other in [
        (2, {"table_defaults.sharding": "column"}),
        (2, {"table_defaults.sharding": "replicated", "device": "cpu"}),
        (1, {}),
    ]:
        loaded = resume(config, {"train.max_steps": 7, **other}, ranks=ranks)
        assert loaded["state_digest"] == saved["state_digest"] and loaded["last_save"] is None
    on_cpu = resume(
        config,
        {"train.max_steps": 8, "table_defaults.sharding": "column", "device": "cpu"},
        ranks=2,
    )
    assert resume(config, {"train.max_steps": 8})["state_digest"] == on_cpu["state_digest"]


@on_cpu
def test_a_finished_run_resumes_to_the_same_result_and_can_be_extended(config):
    first = resume(config)
    assert outcome(resume(config)) == outcome(first)
    assert "add --resume" in run("train", config, status=2).stderr
    longer = resume(config, {"train.epochs": 3})
    assert outcome(longer) == outcome(resume(config, {"train.epochs": 3, "output": "unbroken"}))
    assert json.loads((config.parent / "run" / "result.json").read_text())["steps"] == 30


@on_cpu
def test_resume_needs_a_folder_that_is_a_run(config):
    assert "--resume needs" in resume(config, {"output": None}, status=2)["error"]
    assert resume(config, {"checkpoint.enabled": False})["checkpoint"] is None
    assert "no checkpoint to resume from" in resume(config, status=2)["error"]
    assert set(os.listdir(config.parent / "run")) == {
        "config.yaml",
        "metrics.jsonl",
        "plan.json",
        "result.json",
        "tensorboard",
    }


@on_cpu
@pytest.mark.parametrize(
    "key, value",
    [
        ("tables.item.rows", 201),
        ("tables.user.dtype", "bf16"),
        ("tables.user.ids", "modulo"),
        ("model.top", [17]),
        ("optimizer.dense.name", "adamw"),
        ("data.shuffle", 5),
        ("seed", 4),
    ],
)
def test_a_changed_model_is_named_and_the_run_left_alone(config, key, value):
    resume(config, {"train.max_steps": 3})
    stored = (config.parent / "run" / "config.yaml").read_text()
    error = resume(config, {key: value}, status=2)["error"]
    assert f"{key} is " in error and "in the checkpoint" in error
    assert (config.parent / "run" / "config.yaml").read_text() == stored


@on_cpu
def test_rates_and_the_batch_may_change_with_a_warning(config):
    resume(config, {"train.max_steps": 3})
    result = resume(config, {"optimizer.dense.lr": 0.001, "train.batch": 64})
    assert "optimizer.dense.lr is 0.001 here but 0.01" in result["stderr"]
    assert (result["steps"], result["samples"]) == (3 + 11 + 15, 1900)


@on_cpu
def test_a_run_keeps_its_files(config):
    folder = config.parent
    (folder / "days").mkdir()
    shutil.copy(folder / "train.csv", folder / "days")
    unbroken = outcome(resume(config, {"output": "unbroken"}))
    resume(config, {"data.train": "days", "train.max_steps": 3})

    write_clicks(folder / "days" / "a.csv", 50, seed=5)
    error = resume(config, {"data.train": ["days/train.csv", "days/a.csv"]}, status=2)["error"]
    assert "a.csv is new" in error
    assert "train.csv is gone" in resume(config, {"data.train": "days/a.csv"}, status=2)["error"]
    grown = resume(config, {"data.train": "days", "train.max_steps": 5}, ranks=1)
    assert "keeps the files that it started with" in grown["stderr"]
    assert outcome(resume(config)) == unbroken  # It names the same file in another folder.

    text = (folder / "train.csv").read_text()
    (folder / "train.csv").write_bytes(
        text.replace("\n", "\r\n").replace("user 1", "user 2").encode()
    )
    assert "train.csv has changed" in resume(config, status=2)["error"]
    assert resume(config, {"train.epochs": 3}, "--accept-changed-data")["steps"] == 30


@on_cpu
def test_a_bad_evaluation_row_loses_no_training(config):
    unbroken = outcome(resume(config, {"output": "unbroken"}, ranks=2))
    test = config.parent / "test.csv"
    clean = test.read_bytes()
    test.write_bytes(clean + b"2,1,1,1,a,1,,,\r\n")
    error = resume(config, ranks=2, status=2)["error"]
    assert "test.csv, line 202" in error and "step 10 is saved" in error
    test.write_bytes(clean)
    assert outcome(resume(config, ranks=2)) == unbroken


@on_cpu
def test_a_bad_training_row_can_be_corrected_in_mid_run(config):
    settings = {"data.shuffle": 0, "checkpoint.every_steps": 4}
    unbroken = outcome(resume(config, {**settings, "output": "unbroken"}))
    data = config.parent / "train.csv"
    lines = data.read_bytes().splitlines(keepends=True)
    data.write_bytes(b"".join([*lines[:650], b"oops\r\n", *lines[651:]]))
    assert "step 6 is saved" in resume(config, settings, status=2)["error"]
    data.write_bytes(b"".join(lines))
    assert outcome(resume(config, settings, "--accept-changed-data")) == unbroken


@on_cpu
def test_the_newest_are_kept_beside_the_best(config):
    settings = {"train.epochs": 12, "checkpoint": {"every_steps": 7, "keep": 3}}
    result = resume(config, settings)
    aucs = [
        float(line.split("AUC ")[1][:6]) for line in result["stderr"].splitlines() if "AUC" in line
    ]
    best = 10 * (aucs.index(max(aucs)) + 1)
    assert len(aucs) == 12 and best < 110, "the model must overfit for this test to show anything"
    assert result["best"]["step"] == best
    assert saved_steps(config.parent / "run" / "checkpoints") == [str(best), "112", "119", "120"]
    assert (config.parent / "run" / "best").samefile(result["best"]["checkpoint"])


@on_cpu
def test_early_stops_are_the_same_after_a_resume(config):
    settings = {"train": {"batch": 100, "epochs": 50, "eval_every_steps": 4, "patience": 3}}
    unbroken = resume(config, {**settings, "output": "unbroken"})
    evaluations = [line for line in unbroken["stderr"].splitlines() if "AUC" in line]
    assert unbroken["stopped_by"] == "patience"
    assert f"step {unbroken['best']['step']}:" in evaluations[-4]
    for stop in range(unbroken["steps"] - 7, unbroken["steps"], 2):
        resume(config, {**settings, "train.max_steps": stop})
    assert outcome(resume(config, settings)) == outcome(unbroken)
    assert outcome(resume(config, settings)) == outcome(unbroken)

    goal = {"train.stop_at_auc": unbroken["best"]["auc"], "output": "goal"}
    reached = resume(config, {**settings, **goal})
    assert (reached["stopped_by"], reached["steps"]) == ("stop_at_auc", unbroken["best"]["step"])


@on_cpu
def test_other_evaluation_data_has_its_own_best_and_the_former_is_kept(config):
    run_folder = config.parent / "run"
    former = resume(config, {"train.epochs": 12})["best"]["step"]
    write_clicks(config.parent / "test.csv", 90, seed=2)
    aucs = [
        evaluate(run_folder / name, config.parent / "test.csv")["auc"] for name in ("best", "last")
    ]
    assert "evaluation data has changed" in resume(config, {"train.epochs": 12})["stderr"]
    later = resume(config, {"train.epochs": 12})
    assert "has changed" not in later["stderr"] and later["best"]["auc"] == pytest.approx(max(aucs))
    assert (run_folder / "best").samefile(later["best"]["checkpoint"])
    assert f"{former}.former-best" in saved_steps(run_folder / "checkpoints")


@on_cpu
@pytest.mark.parametrize("ranks, damaged", [(1, False), (2, False), (1, True)])
def test_the_best_still_competes_when_the_evaluation_data_is_only_packed(config, ranks, damaged):
    unbroken = resume(config, {"train.epochs": 13, "output": "unbroken"}, ranks=ranks)
    best = resume(config, {"train.epochs": 12}, ranks=ranks)["best"]
    assert best["step"] == unbroken["best"]["step"] < 120
    test = config.parent / "test.csv"
    test.write_bytes(gzip.compress(test.read_bytes()))
    if damaged:
        os.truncate(f"{best['checkpoint']}/rank-00000.safetensors", 100)
    resumed = resume(config, {"train.epochs": 13}, ranks=ranks)
    assert resumed["state_digest"] == unbroken["state_digest"]
    assert resumed["best"]["step"] >= 120 if damaged else resumed["best"] == best
    assert evaluate(config.parent / "run", test)["steps"] == resumed["best"]["step"]


@on_cpu
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_former_best_that_is_also_the_last_checkpoint_is_kept(config, ranks):
    stopped = resume(config, {"train.max_steps": 7})
    assert stopped["best"]["step"] == 7
    write_clicks(config.parent / "test.csv", 90, seed=2)
    resume(config, {"checkpoint.keep": 1}, ranks=ranks)
    checkpoints = config.parent / "run" / "checkpoints"
    assert "7" not in saved_steps(checkpoints)
    kept = run("inspect", checkpoints / "step-000000007.former-best", "--verify", "--json")
    assert json.loads(kept.stdout)["state_digest"] == stopped["state_digest"]


@on_cpu
def test_a_run_that_has_moved_resumes_from_its_own_config(config):
    unbroken = outcome(resume(config, {"output": "unbroken"}))
    resume(config, {"train.max_steps": 13})
    moved = config.parent / "moved"
    shutil.copytree(config.parent / "run", moved)  # Which turns `best` into a folder.
    result = resume(moved / "config.yaml", {"train.max_steps": None})
    assert result["output"] == str(moved) and outcome(result) == unbroken
    assert (moved / "best").samefile(result["best"]["checkpoint"])


@on_cpu
def test_a_few_wild_evaluation_rows_lose_no_training(config):
    with open(config.parent / "test.csv", "a") as file:
        file.write("1,1,3e38,3e38,a,1,,,\r\n1,1,-3e38,3e38,a,1,,,\r\n")
    settings = {"data.numeric_transform": "none", "optimizer.dense.lr": 0.5}
    error = resume(config, settings, status=1)["error"]
    assert "predictions are not finite" in error and " is saved" in error


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


@on_cpu
@pytest.mark.parametrize(
    "name, damage",
    [
        ("rank-00001.safetensors", os.remove),
        ("rank-00001.safetensors", flip_byte),
        ("rank-00000.safetensors", lambda path: os.truncate(path, 100)),
        ("manifest.json", flip_byte),
        ("manifest.json", os.remove),
    ],
)
def test_damage_is_named_and_the_checkpoint_before_resumes(config, name, damage):
    settings = {"checkpoint.every_steps": 4, "table_defaults.sharding": "row"}
    unbroken = outcome(resume(config, {**settings, "output": "unbroken"}, ranks=2))
    resume(config, {**settings, "train.max_steps": 8}, ranks=2)
    checkpoints = config.parent / "run" / "checkpoints"
    damage(checkpoints / "step-000000008" / name)
    resumed = resume(config, settings, ranks=2)
    assert f"step-000000008/{name}" in resumed["stderr"] and outcome(resumed) == unbroken
    assert "8.damaged" in saved_steps(checkpoints)

    before = saved_steps(checkpoints)
    for step in checkpoints.glob("step-*[0-9]"):
        damage(step / name)
    assert f"step-000000020/{name}" in resume(config, settings, ranks=2, status=2)["error"]
    assert saved_steps(checkpoints) == before


@on_cpu
def test_table_names_never_become_paths(config):
    names = ["../../escape", "/tmp/escape", "__metadata__", "a.weight"]
    tables = {name: {"rows": 9, "features": ["user"]} for name in names}
    saved = resume(config, {"tables": tables})
    assert resume(config, {"tables": tables})["state_digest"] == saved["state_digest"]
    assert sorted(os.listdir(saved["checkpoint"])) == ["manifest.json", "rank-00000.safetensors"]
    assert sorted(os.listdir(config.parent)) == ["model.yaml", "run", "test.csv", "train.csv"]

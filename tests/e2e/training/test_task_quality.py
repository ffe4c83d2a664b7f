"""Models of blocks and tasks learn what there is to learn, on public data and planted signals."""

import json
import shutil
import subprocess
import sys

import make_click_log
import numpy as np
import pandas as pd
import pytest
from programs import ROOT, run, train

# A metric of each model of histories, and the least that it must reach. On that log, the items'
# own click rates give an AUC of 0.5, and the most popular items a hit rate near 0.1.
HISTORY_MODELS = {
    "din.yaml": ("auc", 0.62),
    "hstu_ranker.yaml": ("auc", 0.62),
    "hstu_next_item.yaml": ("hr@10", 0.4),
    "two_towers.yaml": ("hr@10", 0.4),
}
MODELS = sorted(
    {path.name for path in (ROOT / "configs" / "models").glob("*.yaml")} - {*HISTORY_MODELS}
)
OPTIMIZERS = {
    "sparse": {"name": "rowwise_adagrad", "lr": 0.05},
    "dense": {"name": "adam", "lr": 0.001},
}
CENSUS_NUMERIC = (
    "age wage_per_hour capital_gains capital_losses stock_dividends num_emp weeks_worked"
)
CENSUS_IDS = """
    age class_worker det_ind_code det_occ_code education hs_college major_ind_code major_occ_code
    race hisp_origin sex union_member unemp_reason full_or_part_emp tax_filer_stat region_prev_res
    state_prev_res det_hh_fam_stat det_hh_summ mig_chg_msa mig_chg_reg mig_move_reg mig_same
    mig_prev_sunbelt fam_under_18 country_father country_mother country_self citizenship
    own_or_self vet_question vet_benefits year"""


@pytest.mark.parametrize(
    "experts", [{"count": 4}, {"count": 2, "per_task": 1, "levels": 2}], ids=["mmoe", "ple"]
)
def test_census(tmp_path, real_data, device, experts):
    folder = real_data / "census"
    files = {"train": str(folder / "train.csv.gz"), "eval": str(folder / "test.csv.gz")}
    blocks = {
        "dense": {"op": "mlp", "in": "numeric", "widths": [64, 32]},
        "experts": {"op": "experts", "in": ["dense", "features"], "widths": [64, 32], **experts},
    }
    config = {
        "seed": 1,
        "device": device,
        "data": {**files, "numeric": CENSUS_NUMERIC.split()},
        "table_defaults": {"rows": 5003, "dim": 8, "init_range": 0.05},
        "tables": {name: {} for name in CENSUS_IDS.split()},
        "model": {"blocks": blocks},
        "tasks": {name: {"label": name, "tower": [16]} for name in ("income", "never_married")},
        "optimizer": OPTIMIZERS,
        "train": {"batch": 256, "epochs": 3},
    }
    tasks = train(tmp_path, config)["eval"]["tasks"]
    assert tasks["income"]["auc"] >= 0.945 and tasks["never_married"]["auc"] >= 0.992


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The models and a shorter log, as the quick start leaves them, and the best AUC."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "configs" / "models", root / "configs" / "models")
    script = [ROOT / "launch" / "make_click_log.py", "--train-rows=65000", "--test-rows=10000"]
    return root, float(
        subprocess.check_output([sys.executable, *script, root / "build/quickstart"])
    )


@pytest.mark.parametrize("model", MODELS)
def test_a_shipped_model_learns_as_it_is(checkout, device, model):
    root, best = checkout
    done = run("train", f"configs/models/{model}", f"--set=device={device}", "--json", cwd=root)
    result = json.loads(done.stdout)
    tasks = result["eval"].get("tasks", {"click": result["eval"]})
    assert result["warnings"] == [] and best - 0.08 < tasks["click"]["auc"] < best + 0.002
    if "buy" in tasks:
        assert tasks["buy"]["auc"] > 0.75
    if "watch" in tasks:
        assert tasks["watch"]["rmse"] < 13  # The noise is 10, and the mean is off by 17.


@pytest.mark.parametrize("model", HISTORY_MODELS)
def test_a_shipped_model_of_histories_beats_popularity(checkout, device, model):
    root, _ = checkout
    viewers = make_click_log.ViewerModel(seed=1)  # The ranker needs more rows than that log has.
    for name, rows in [("train", 20000), ("test", 2000)]:
        make_click_log.write_histories(root / f"build/quickstart/history_{name}.csv", viewers, rows)
    done = run("train", f"configs/models/{model}", f"--set=device={device}", "--json", cwd=root)
    result = json.loads(done.stdout)
    (task,) = result["eval"].get("tasks", {"click": result["eval"]}).values()
    metric, least = HISTORY_MODELS[model]
    assert result["warnings"] == [] and task[metric] > least


def planted(rows, seed):
    """Rows with a `signal` of about unit variance, of which a part needs both ids."""
    truth, draw = np.random.default_rng(0), np.random.default_rng(seed)
    users, items = truth.normal(size=(2, 100)), truth.normal(size=(2, 30))
    user, item, x = draw.integers(100, size=rows), draw.integers(30, size=rows), draw.random(rows)
    signal = (users[0, user] + items[0, item] + users[1, user] * items[1, item] + 4 * x - 2) / 2
    return pd.DataFrame({"user": user, "item": item, "x": x.round(4)}), signal, draw


def planted_config(device, tasks, **data):
    blocks = {
        "pairs": {"op": "fm", "in": "features"},
        "deep": {"op": "mlp", "in": ["numeric", "features", "pairs"], "widths": [32]},
    }
    schedule = {"decay_steps": 1000, "end_factor": 0.02}
    return {
        "seed": 1,
        "device": device,
        "data": {"train": "train.csv", "numeric": ["x"], **data},
        "table_defaults": {"ids": "index", "rows": 100, "dim": 8, "init_range": 0.1},
        "tables": {"user": {}, "item": {}},
        "model": {"blocks": blocks},
        "tasks": tasks,
        "optimizer": {**OPTIMIZERS, "dense": {"name": "adam", "lr": 0.01}, "schedule": schedule},
        "train": {"batch": 256, "epochs": 4},
    }


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_regression_comes_within_a_twentieth_of_the_best_rmse(tmp_path, device, loss):
    for seed, (name, rows) in enumerate([("train", 80000), ("test", 20000)], 1):
        frame, signal, draw = planted(rows, seed)
        noise = 100 * draw.normal(size=rows)
        frame["spent"] = (5000 + 200 * signal + noise).round(2)
        frame["spent"] = frame["spent"].mask(draw.random(rows) < (0.2 if name == "train" else 0))
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    best = np.sqrt(np.mean(noise**2))
    config = planted_config(device, {"spend": {"label": "spent", "loss": loss}}, eval="test.csv")
    rmse = train(tmp_path, config)["eval"]["tasks"]["spend"]["rmse"]
    assert 0.995 * best < rmse < 1.05 * best


def test_negative_rate_restores_calibration(tmp_path, device):
    for seed, (name, rows) in enumerate([("train", 500000), ("test", 100000)], 1):
        frame, signal, draw = planted(rows, seed)
        frame["clicked"] = (draw.logistic(size=rows) < signal - 3.2).astype(int)
        frame["bought"] = frame["clicked"] * (draw.logistic(size=rows) < signal / 2)
        if name == "train":
            frame = frame[(frame["clicked"] == 1) | (draw.random(rows) < 0.1)]
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    tasks = {"click": {"label": "clicked"}, "buy": {"label": "bought", "given": "click"}}
    config = planted_config(device, tasks, holdout=0.2)

    def calibrations(overrides):
        """Of each task, on the holdout and on data with all its negatives."""
        result = train(tmp_path, config, overrides)
        flags = ["test.csv", f"--set=device={device}", "--json"]
        whole = json.loads(run("eval", result["output"], *flags, cwd=tmp_path).stdout)
        return [
            [m["tasks"][name]["calibration"] for name in tasks] for m in (result["eval"], whole)
        ]

    np.testing.assert_allclose(calibrations({"data.negative_rate": 0.1}), 1, atol=0.1)
    assert min(calibrations({})[1]) > 3

"""A run stores its plan, and a resume follows it."""

import json
import random

import pytest
from clicks import write_records
from programs import run, set_flags, train

# The table is cut by column for the slow link and by row for the fast one, which rounds otherwise.
SLOW, FAST = ({"cluster.link_inside": rate} for rate in (0.001, 1000))
CONFIG = {
    "device": "cpu",
    "output": "run",
    "data": {"train": "train.csv", "label": "y"},
    "tables": {"items": {"rows": 100_000, "dim": 16, "ids": "index"}},
    "model": {"interaction": "concat", "top": [8]},
    "optimizer": {key: {"name": "sgd", "lr": 0.05} for key in ("sparse", "dense")},
    "train": {"batch": 64, "max_steps": 2},
}


def resume(folder, steps, overrides=None, ranks=2):
    flags = set_flags({"train.max_steps": steps, **(overrides or {})})
    done = run("train", "model.yaml", "--json", "--resume", *flags, cwd=folder, ranks=ranks)
    return {**json.loads(done.stdout), "stderr": done.stderr}


@pytest.fixture
def stored(tmp_path):
    draw = random.Random(1)
    bags = ("|".join(str(draw.randrange(100_000)) for _ in range(9)) for _ in range(300))
    write_records(tmp_path / "train.csv", [{"y": i % 2, "items": b} for i, b in enumerate(bags)])
    said = train(tmp_path, CONFIG, SLOW, ranks=2)["stderr"]
    assert said.count("links: 1 node; a rank sends 0.001 GB/s inside its node (cluster.link_") == 1
    return tmp_path / "run" / "plan.json"


def test_a_resume_repeats_the_run_although_the_links_have_changed(tmp_path, stored):
    slow, fast = (
        train(tmp_path, CONFIG, {**link, "output": name, "train.max_steps": 4}, ranks=2)
        for name, link in [("slow", SLOW), ("fast", FAST)]
    )
    assert slow["state_digest"] != fast["state_digest"]
    before = stored.read_text()
    resumed = resume(tmp_path, 4, FAST)
    assert resumed["state_digest"] == slow["state_digest"]
    assert "as stored with the run" in resumed["stderr"] and "anew" not in resumed["stderr"]
    assert stored.read_text() == before and json.loads(before)["link_inside"] == 0.001


def test_other_ranks_get_a_new_plan_which_is_stored_in_turn(tmp_path, stored):
    resumed = resume(tmp_path, 3, ranks=3)
    assert "planning anew: the stored plan was made for other ranks or nodes" in resumed["stderr"]
    assert json.loads(stored.read_text())["made_for"]["nodes"] == [0, 0, 0]
    assert "as stored with the run" in resume(tmp_path, 4, ranks=3)["stderr"]


def test_a_stored_plan_that_no_longer_fits_is_replaced(tmp_path, stored):
    assert json.loads(stored.read_text())["tables"][0]["placement"] == "device"
    resumed = resume(tmp_path, 3, {**SLOW, "cluster.device_memory": "2MB"})
    assert "planning anew: the stored plan no longer fits" in resumed["stderr"]
    assert json.loads(stored.read_text())["tables"][0]["placement"] == "host"


def test_a_keyed_table_with_fewer_shards_than_ranks_keeps_its_plan(tmp_path, stored):
    keyed = {"rows": 10000, "dim": 16, "ids": "key", "sharding": "row"}
    train(tmp_path, CONFIG | {"output": "keyed", "tables": {"items": keyed}}, ranks=3)
    [table] = json.loads((tmp_path / "keyed" / "plan.json").read_text())["tables"]
    assert len(table["ranks"]) == 2
    assert "as stored with the run" in resume(tmp_path, 3, ranks=3)["stderr"]
    grown = resume(tmp_path, 4, {"tables.items.rows": 20000}, ranks=3)
    assert "the stored plan was made for other tables" in grown["stderr"]


def test_a_damaged_plan_is_a_warning_and_a_missing_one_a_note(tmp_path, stored):
    whole = stored.read_text()
    stored.write_text(whole[:-40])
    [warning] = resume(tmp_path, 3, SLOW)["warnings"]
    assert "plan.json: its JSON is cut short; planning anew" in warning
    assert stored.read_text() == whole
    stored.unlink()
    resumed = resume(tmp_path, 4, SLOW)
    assert "the run has no stored plan" in resumed["stderr"] and not resumed["warnings"]
    assert stored.read_text() == whole

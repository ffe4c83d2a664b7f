"""The keys of a table depend on no plan, and last through resumes and warm starts."""

import json
import random
import re
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import xxhash
from clicks import write_records
from keyed_runs import assert_says, by_key, key_of, read_stored, train_in, weights_of
from programs import ROOT, run, set_flags, train, write_config

BATCH = 64
# The ids in a bag, step by step: a rush that fills the tables, and a lull in which keys expire.
BAGS = [50, 80, 150, 160, 90, 40, 10, 4, 4, 4, 30, 30]
TABLES = {"user": {"rows": 4 * 4096}, "item": {"rows": 18001, "min_count": 2, "ttl_steps": 6}}


def draw_records(seed, bags):
    draw = random.Random(seed)
    records = []
    for step, size in enumerate(bags):
        for _ in range(BATCH):
            ids = [draw.randrange(300 if draw.random() < 0.1 else 200000) for _ in range(size)]
            twice = [i for i in ids if i % 5 != 0]
            records.append(
                {
                    "clicked": (ids[0] + step) % 2,
                    "user": "|".join(f"u{i}" for i in ids),
                    "item": "|".join(map(str, ids + twice)),
                }
            )
    return records


RECORDS = draw_records(0, BAGS)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    write_records(folder / "train.csv", RECORDS)
    write_records(folder / "test.csv", draw_records(1, [8, 9]))
    return folder


def config_on(data, device):
    adagrad = {"name": "adagrad", "lr": 0.05}
    files = {"train": str(data / "train.csv"), "eval": str(data / "test.csv")}
    return {
        "device": device,
        "data": files | {"label": "clicked", "shuffle": 0},
        "table_defaults": {"dim": 4, "ids": "key", "pooling": "mean", "init_range": 0.5},
        "tables": TABLES,
        "model": {"interaction": "concat", "top": [8], "precision": "fp32"},
        "optimizer": {"sparse": adagrad, "dense": adagrad},
        "train": {"batch": BATCH},
    }


@pytest.fixture
def config(data, device):
    return config_on(data, device)


@pytest.fixture(scope="module")
def day(data):
    """A run on two ranks that stopped while its tables were full."""
    overrides = {"train.max_steps": 6, "table_defaults.sharding": "row"}
    return train_in(data, "day", config_on(data, "cpu"), overrides, ranks=2)


def partition_of(key, rows):
    """Its number and its rows."""
    last = max(rows // 4096, 1) - 1
    number = min((key * rows >> 64) // 4096, last)
    return number, 4096 if number < last else rows - 4096 * last


def idle_steps(tensors, table):
    return {key: idle for key, (idle,) in by_key(tensors, table, "idle_steps").items()}


class LruDictionary:
    def __init__(self, rows, min_count=1, ttl_steps=None):
        self.rows, self.min_count, self.ttl_steps = rows, min_count, ttl_steps
        self.last_use, self.counts, self.events, self.now = {}, Counter(), Counter(), 0

    def step(self, keys, overcounted):
        """A count may be too high, so the keys in `overcounted` need not wait for min_count."""
        self.now += 1
        self.counts.update(keys)
        self.last_use |= {key: self.now for key in keys if key in self.last_use}
        held, waiting = defaultdict(list), defaultdict(list)
        for key in sorted(self.last_use, key=lambda k: (self.last_use[k], k), reverse=True):
            held[partition_of(key, self.rows)].append(key)
        for key in sorted(set(keys) - self.last_use.keys()):
            if self.counts[key] >= self.min_count or key in overcounted:
                waiting[partition_of(key, self.rows)].append(key)
            else:
                self.events["too rare"] += 1
        for partition, newcomers in waiting.items():
            oldest_last, free = held[partition], partition[1] - len(held[partition])
            for key in newcomers:
                if free == 0 and (
                    not oldest_last or self.last_use[oldest_last[-1]] >= self.now - 3
                ):
                    self.events["refused"] += 1
                    continue
                if free == 0:
                    del self.last_use[oldest_last.pop()]
                    self.events["evicted"] += 1
                free = max(free - 1, 0)
                self.last_use[key] = self.now
                self.events["early"] += self.counts[key] < self.min_count
        for key, used in list(self.last_use.items()):
            if self.ttl_steps and self.now - used >= self.ttl_steps:
                del self.last_use[key]
                self.events["expired"] += 1
        return {key: self.now - used for key, used in self.last_use.items()}


def indexes_by_step(folder, config, ranks, sharding):
    overrides = {"checkpoint": {"every_steps": 1, "keep": 99}, "table_defaults.sharding": sharding}
    train_in(folder, "run", config, overrides | {"train.eval_every_steps": 5}, ranks=ranks)
    steps = [read_stored(path) for path in sorted((folder / "run/checkpoints").glob("step-*"))]
    assert len(steps) == len(BAGS)
    return [{n: x for n, x in step.items() if x.dtype.kind == "u"} for step in steps]


@pytest.fixture(scope="module")
def lone_indexes(data):
    return indexes_by_step(data, config_on(data, "cpu"), 1, "table")


@pytest.mark.parametrize("table", TABLES)
def test_the_keys_after_every_step_are_those_of_an_lru_dictionary(lone_indexes, table):
    peer = LruDictionary(**TABLES[table])
    for step, tensors in enumerate(lone_indexes):
        batch = RECORDS[step * BATCH : (step + 1) * BATCH]
        held = idle_steps(tensors, table)
        assert list(held) == sorted(held)
        keys = [key_of(i) for record in batch for i in record[table].split("|")]
        assert held == peer.step(keys, overcounted=held), step
    busy = ["evicted", "refused"] + (["too rare", "expired"] if table == "item" else [])
    assert min(peer.events[event] for event in busy) > 100, peer.events
    assert peer.events["early"] <= 0.01 * peer.events["too rare"]


@pytest.mark.parametrize(
    "ranks, sharding",
    [(2, "row"), (3, "row"), (4, "row"), (3, "table"), ("aabb", "node_row"), ("aab", "row")],
)
def test_every_plan_holds_the_same_keys_ages_and_counts_after_every_step(
    tmp_path, config, lone_indexes, ranks, sharding
):
    np.testing.assert_equal(indexes_by_step(tmp_path, config, ranks, sharding), lone_indexes)
    manifest = json.loads((tmp_path / "run/last/manifest.json").read_text())
    assert manifest["requires"] == ["keyed_rows"]
    assert {feature["ids"] for feature in manifest["model"]["features"]} == {"key"}
    pieces = {len(t["pieces"]) for t in manifest["tensors"] if t["name"].endswith(".keys")}
    assert pieces == {1 if sharding == "table" else 4 if ranks == 4 else 2}


def test_every_placement_gives_the_same_digest(tmp_path, config):
    def digest(**keys):
        overrides = {f"table_defaults.{key}": value for key, value in keys.items()}
        return train(tmp_path, config, overrides | {"checkpoint.enabled": False})["state_digest"]

    digests = [digest(placement=placement) for placement in ("device", "managed", "host")]
    digests += [digest(placement="cached", cache_fraction=share) for share in (0.01, 0.4, 1)]
    assert len(set(digests)) == 1, digests


def resume(folder, config, overrides, **options):
    flags = set_flags({"output": "run", **overrides})
    path = write_config(folder, config)
    done = run("train", path, "--resume", "--json", *flags, cwd=folder, **options)
    return json.loads(done.stdout) | {"stderr": done.stderr}


@pytest.mark.parametrize(
    "ranks, keys",
    [
        (1, {"dtype": "bf16", "placement": "cached", "cache_fraction": 0.1}),
        (1, {"dtype": "int8", "column_blocks": 2, "placement": "host"}),
        (2, {"sharding": "row", "optimizer": {"name": "rowwise_adagrad", "lr": 0.1}}),
    ],
)
def test_a_stopped_run_with_evaluations_ends_with_the_bits_of_an_unbroken_one(
    tmp_path, config, ranks, keys
):
    config["table_defaults"] |= keys
    unbroken = train(tmp_path, config, {"data.eval": None, "output": "unbroken"}, ranks=ranks)
    for stop in (0, 5, None):
        overrides = {"train.max_steps": stop, "train.eval_every_steps": 2}
        result = resume(tmp_path, config, overrides, ranks=ranks)
    assert "resumed from" in result["stderr"] and "drops" not in result["stderr"]
    assert result["state_digest"] == unbroken["state_digest"]


def test_a_second_look_at_the_best_checkpoint_leaves_no_trace(tmp_path, config):
    plain = train(tmp_path, config, {"train.max_steps": 7, "output": "plain"})
    every_step = {"train.eval_every_steps": 1}
    stopped = resume(tmp_path, config, every_step | {"train.max_steps": 6})
    assert stopped["best"]["step"] < 6
    result = resume(tmp_path, config, {"train.max_steps": 7, "train.monitor": "log_loss"})
    assert "evaluated again" in result["stderr"]
    assert result["state_digest"] == plain["state_digest"]


def test_the_steps_of_tuning_admit_and_count_nothing(tmp_path, config, lone_indexes):
    tuning = {"mode": "tune", "max_ms": 0.2, "warmup_ms": 0, "rotating_buffer": 0}
    result = train_in(tmp_path, "run", config, {"train.max_steps": 2, "tuning": tuning})
    assert result["tuning"]["timed_operations"] > 0
    np.testing.assert_equal({n: result["tensors"][n] for n in lone_indexes[1]}, lone_indexes[1])


def test_a_checkpoint_opens_and_scores_alike_on_any_plan(tmp_path, data, config, day, device):
    shutil.copytree(data / "day", tmp_path / "run", symlinks=True)
    overrides = {"train.max_steps": 6, "table_defaults.sharding": "row"}
    assert resume(tmp_path, config, overrides, ranks=4)["state_digest"] == day["state_digest"]

    def evaluate(*flags, **options):
        words = ["eval", data / "day/last", data / "test.csv", "--json", f"--set=device={device}"]
        return json.loads(run(*words, *flags, **options).stdout)["log_loss"]

    expected = pytest.approx(day["eval"]["log_loss"], abs=1e-6)
    assert evaluate("--set=train.batch=16", "--set=table_defaults.placement=cached") == expected
    assert evaluate("--set=table_defaults.sharding=row", ranks=3) == expected


def youngest(idle, rows, ttl_steps=99):
    """The keys that stay in a table of so many rows."""
    partitions = defaultdict(list)
    for key in sorted(idle, key=lambda key: (idle[key], -key)):
        if idle[key] < ttl_steps:
            partitions[partition_of(key, rows)].append(key)
    return {key for (_, room), keys in partitions.items() for key in keys[:room]}


def warm_start(folder, config, source, overrides=None, **options):
    start = {"checkpoint.init_from": str(source), "train.max_steps": 0}
    return train_in(folder, "warm", config, start | (overrides or {}), **options)


def test_a_warm_start_with_other_rows_keeps_the_youngest_keys_whole(tmp_path, data, config, day):
    changes = {"tables.user.rows": 9000, "tables.item.rows": 50000, "tables.item.ttl_steps": 3}
    changes["table_defaults.sharding"] = "row"
    result = warm_start(tmp_path, config, data / "day", changes, ranks=3)
    for table, rules in {"user": [9000], "item": [50000, 3]}.items():
        idle = idle_steps(day["tensors"], table)
        kept = youngest(idle, *rules)
        assert 1000 < len(kept) < len(idle) - 1000
        for part in ("weight", "state0", "idle_steps"):
            old = by_key(day["tensors"], table, part)
            assert by_key(result["tensors"], table, part) == {key: old[key] for key in kept}
        said = f"tables.{table} keeps {len(kept)} of its {len(idle)} stored keys, and drops"
        assert f"{said} {len(idle) - len(kept)} " in "".join(result["warnings"])


def test_a_warm_start_of_the_same_model_has_all_its_state(tmp_path, data, config, day):
    result = warm_start(tmp_path, config, data / "day", {"data.eval": None})
    assert result["state_digest"] == day["state_digest"] and not result["warnings"]


def test_counts_carry_over_into_other_rows_and_another_min_count(tmp_path, config):
    config["data"] |= {"train": "ids.csv", "eval": None}

    def held_after(name, ids, overrides):
        rows = [{"clicked": i % 2, "user": name, "item": item} for i, item in enumerate(ids)]
        write_records(tmp_path / "ids.csv", rows)
        return idle_steps(train_in(tmp_path, name, config, overrides)["tensors"], "item").keys()

    assert not held_after("monday", "aab", {"tables.item.min_count": 9})
    changes = {
        "tables.item.min_count": 3,
        "tables.item.rows": 777,
        "checkpoint.init_from": "monday",
    }
    assert held_after("tuesday", "abcc", changes) == {key_of("a")}


def test_a_warm_start_converts_rows_and_starts_the_state_of_another_rule(
    tmp_path, data, config, day
):
    changes = {"tables.user.dtype": "int8", "tables.user.rows": 5000, "tables.item.dtype": "fp16"}
    changes["tables.item.optimizer"] = {"name": "rowwise_adagrad", "lr": 0.1}
    old, new = day["tensors"], warm_start(tmp_path, config, data / "day", changes)["tensors"]
    kept = np.isin(old["tables.user.keys"][:, 0], new["tables.user.keys"][:, 0])
    assert kept.sum() == 5000
    np.testing.assert_allclose(weights_of(new, "user"), weights_of(old, "user")[kept], atol=0.003)
    np.testing.assert_equal(new["tables.user.state0"], old["tables.user.state0"][kept])
    np.testing.assert_equal(new["tables.item.weight"], old["tables.item.weight"].astype("f2"))
    assert not new["tables.item.row_state"].any()


@pytest.mark.parametrize("source", ["export", "delta"])
def test_an_export_gives_a_warm_start_its_keys_and_weights(tmp_path, data, config, day, source):
    since = []
    if source == "delta":
        train(tmp_path, config, {"train.max_steps": 1, "output": "early"})
        run("export", "early", "--out=base", "--tables=fp32", cwd=tmp_path)
        since = ["--since=base"]
    run("export", data / "day", "--out", source, "--tables=fp32", *since, cwd=tmp_path)
    overrides = {"table_defaults.sharding": "row", "tables.user.rows": 100}
    result = warm_start(tmp_path, config, tmp_path / source, overrides, ranks=2)
    old, new = day["tensors"], result["tensors"]
    assert by_key(new, "item", "weight") == by_key(old, "item", "weight")
    assert not any(new[f"tables.item.{p}"].any() for p in ("idle_steps", "state0", "count_words"))
    assert by_key(new, "user", "weight").items() < by_key(old, "user", "weight").items()
    assert_says(result["stderr"], "user keeps 100 of its 16384 .* an export does not say")


def test_hashed_and_keyed_tables_do_not_start_from_each_other(tmp_path, data, config, day):
    hashed = {"tables.user.ids": "hash", "train.max_steps": 0, "output": "hashed"}
    train(tmp_path, config, hashed)
    for overrides, cause in [
        ({"checkpoint.init_from": "hashed"}, "key here but hash there, and only a keyed table"),
        (
            {"checkpoint.init_from": str(data / "day"), "tables.user.ids": "hash"},
            "hash here but key there, so its ids would find other rows",
        ),
    ]:
        done = run("train", "model.yaml", *set_flags(overrides), cwd=tmp_path, status=2)
        assert f"tables.user.ids is {cause}" in done.stderr


def test_a_resume_may_change_the_rows_and_rules_of_a_keyed_table(tmp_path, config):
    config["data"] |= {"eval": None, "holdout": 0.2}
    config["table_defaults"]["sharding"] = "row"
    resume(tmp_path, config, {"train.max_steps": 4}, ranks=2)
    before = len(idle_steps(read_stored(tmp_path / "run/last"), "user"))
    changes = {"tables.user.rows": 5000, "tables.item.rows": 99999, "tables.item.min_count": 1}
    result = resume(tmp_path, config, changes | {"tables.item.ttl_steps": 50}, ranks=2)
    assert "planning anew" in result["stderr"]
    changed, dropped = (w for w in result["warnings"] if "tables." in w and "evict" not in w)
    assert "tables.user.rows is 5000 here but 16384" in changed
    assert f"keeps 5000 of its {before} stored keys, and drops {before - 5000} " in dropped
    assert not [warning for warning in result["warnings"] if "has changed" in warning]

    report = json.loads(run("inspect", tmp_path / "run/last", "--verify", "--json").stdout)
    user, item = report["tables"]
    assert (user["keys"], user["rows"]) == (5000, 5000) and item["keys"] > TABLES["item"]["rows"]
    assert_says(run("inspect", tmp_path / "run/last").stdout, rf"99999 x 4 +{item['keys']}\n")


def test_keys_out_of_order_are_refused_even_under_right_checksums(tmp_path, data, day):
    docs = {}
    page = (ROOT / "docs/reference/formats.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, docs)
    copy = shutil.copytree(data / "day/last", tmp_path / "copy")
    keys = docs["read_tensor"](copy, "tables.user.keys").numpy()
    np.testing.assert_equal(keys, day["tensors"]["tables.user.keys"])
    manifest = json.loads((copy / "manifest.json").read_text())
    for file in manifest["files"]:
        path = copy / file["name"]
        path.write_bytes(
            path.read_bytes().replace(keys[-3:].tobytes(), keys[[-3, -1, -2]].tobytes())
        )
        file["checksums"] = [xxhash.xxh3_64_hexdigest(path.read_bytes())]
    manifest["checksum"] = docs["manifest_checksum"](manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    cause = f"tables.user.keys must rise strictly, and does not at row {len(keys) - 1}"
    assert cause in run("inspect", copy, "--verify", status=2).stderr
    words = ["eval", copy, data / "test.csv", "--set=table_defaults.sharding=row"]
    assert cause in run(*words, ranks=2, status=2).stderr


def test_a_version_1_checkpoint_with_keys_opens_scores_and_resumes(tmp_path):
    sample = shutil.copytree(Path(__file__).parents[1] / "keyed_v1", tmp_path / "sample")
    expected = json.loads((sample / "expected.json").read_text())
    lines = run("predict", sample / "run", sample / "train.csv", "--set=device=cpu").stdout.split()
    assert list(map(float, lines[1:])) == pytest.approx(expected["predictions"], abs=1e-6)
    words = ["train", sample / "model.yaml", "--resume", "--json"]
    assert json.loads(run(*words).stdout)["state_digest"] == expected["state_digest"]
    finished = json.loads(run(*words, "--set=train.max_steps=null").stdout)
    assert finished["train_loss"] == pytest.approx(expected["unbroken_loss"], abs=1e-5)
    held = idle_steps(read_stored(sample / "run/last"), "item")
    assert held == {key_of(item): idle for item, idle in expected["unbroken_items"].items()}

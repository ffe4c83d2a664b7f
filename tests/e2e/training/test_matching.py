"""retrieval and next_item in whole runs: other settings, the benchmark, and ruined models."""

import json
import math
import random

import pytest
from clicks import write_records
from programs import run, set_flags, train, write_config

ITEMS = 60
BATCH = 32
FIND = {"loss": "retrieval", "query": "who", "candidate": "what"}
CLICK = {"label": "clicked", "in": "who"}
NEXT = {"loss": "next_item", "in": "encoder", "items": "seen", "negatives": 16}
WILD_RATE = {"optimizer.dense.lr": 1e5, "optimizer.sparse.lr": 0.001, "train.epochs": 1}
TOWERS = {
    "tables": {"user": {}, "item": {}},
    "model": {
        "blocks": {
            "who": {"op": "mlp", "in": "user", "widths": [64, 64]},
            "what": {"op": "mlp", "in": "item", "widths": [64, 64]},
        }
    },
    "tasks": {"find": FIND},
}
HISTORIES = {
    "tables": {"item": {"features": [{"column": "seen", "pooling": "none", "max_length": 4}]}},
    "model": {"blocks": {"encoder": {"op": "hstu", "in": "seen", "layers": 1, "heads": 1}}},
    "tasks": {"next": NEXT},
}


@pytest.fixture
def config(tmp_path):
    """A user always takes the same item, and a history counts upwards."""
    draw = random.Random(0)
    rows = []
    for _ in range(20 * BATCH + 5):
        user = draw.randrange(ITEMS)
        seen = [(user + i) % ITEMS for i in range(draw.randrange(6))]
        rows.append(
            {
                "user": user,
                "item": 7 * user % ITEMS,
                "seen": "|".join(map(str, seen)),
                "clicked": draw.randrange(2),
                "importance": 100 if len(seen) > 3 else 0.01,
            }
        )
    write_records(tmp_path / "train.csv", rows)
    return {
        "seed": 1,
        "device": "cpu",
        "output": "run",
        "data": {"train": "train.csv"},
        "table_defaults": {"rows": ITEMS, "ids": "index", "dim": 16, "init_range": 0.5},
        "optimizer": {
            "sparse": {"name": "adam", "lr": 0.05},
            "dense": {"name": "adam", "lr": 0.003},
        },
        "train": {"batch": BATCH, "epochs": 2},
    }


@pytest.mark.parametrize("precision, ranks", [("fp8", 3), ("int4", 1)])
def test_towers_learn_in_low_precision(tmp_path, config, device, precision, ranks):
    settings = {
        "device": device,
        "model.precision": precision,
        "train.average": 0.5,
        "optimizer.dense.clip_norm": 1,
    }
    result = train(tmp_path, config | TOWERS, settings, ranks=ranks)
    assert result["train_loss"] < math.log(BATCH) / 3
    assert result["warnings"] == []


def test_a_model_without_dense_weights_trains_resumes_and_exports(tmp_path, config, device):
    config |= TOWERS | {"device": device}
    config["model"] = {"blocks": {"who": {"op": "dropout", "in": "user", "rate": 0.1}}}
    config["tasks"] = {"find": FIND | {"candidate": "item"}}
    config["train"]["average"] = 0.5
    config["optimizer"]["dense"]["clip_norm"] = 1
    train(tmp_path, config, {"train.epochs": 1}, ranks=2)
    done = run("train", write_config(tmp_path, config), "--resume", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["train_loss"] < math.log(BATCH) / 3
    run("export", "run", "--out", "served", cwd=tmp_path)
    lines = run("predict", "served", "train.csv", cwd=tmp_path).stdout.split()
    assert min(map(float, lines[1:])) > 0.3


@pytest.mark.parametrize(
    "model, flags",
    [(TOWERS, []), (TOWERS, ["--as-rank", "1/3"]), (HISTORIES, ["--as-rank", "1/3"])],
)
def test_the_profile_has_the_softmax(tmp_path, config, device, model, flags):
    path = write_config(tmp_path, config | model | {"device": device})
    flags = [*flags, *set_flags({"model.precision": "bf16", "cluster.wire_dtype": "fp32"})]
    done = run("bench", path, "--profile", "--rounds", 1, "--json", *flags, cwd=tmp_path)
    operations = json.loads(done.stdout)["profile"]["operations"]
    assert [each["flops"] > 0 for each in operations if each["name"] == "CandidateSoftmax"] == [1]


def test_a_ruined_model_is_a_failure(tmp_path, config):
    error = train(tmp_path, config | HISTORIES, WILD_RATE, ranks=2, status=1)["error"]
    assert "the model has diverged: task next: its vectors" in error
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_huge_vectors_that_still_rank_get_a_warning(tmp_path, config):
    (warning,) = train(tmp_path, config | TOWERS, WILD_RATE | {"optimizer.dense.lr": 1e3})[
        "warnings"
    ]
    assert "task find: its vectors are beyond a million" in warning


def test_a_ruined_task_with_a_label_is_not_hidden_by_a_matching_one(tmp_path, config):
    config |= TOWERS
    config["tables"] = TOWERS["tables"] | {"seen": {"optimizer": {"name": "adam", "lr": 300}}}
    config["tasks"] = {"find": FIND, "click": CLICK | {"in": "seen"}}
    assert "has diverged: task click: " in train(tmp_path, config, status=1)["error"]


def test_candidates_that_are_all_alike_get_a_warning(tmp_path, config):
    settings = {"tables.item.init_range": 0, "tables.item.trainable": False, "train.epochs": 1}
    (warning,) = train(tmp_path, config | TOWERS, settings)["warnings"]
    assert "task find: " in warning and "different candidates the same score" in warning


@pytest.mark.parametrize(
    "model, overrides",
    [
        (TOWERS, {"tasks.find.temperature": 0.002, "tasks.click": CLICK | {"weight": 0.01}}),
        (TOWERS, {"train.batch": 2, "train.max_steps": 120}),
        (HISTORIES, {"tasks.next.temperature": 0.01, "data.weight": "importance"}),
    ],
)
def test_unusual_settings_are_no_divergence(tmp_path, config, model, overrides):
    settings = {"train.max_steps": 6, **overrides}
    assert train(tmp_path, config | model, settings)["warnings"] == []


@pytest.mark.parametrize("tables", [{}, {"again": {"features": ["item"]}}])
def test_a_query_may_not_read_a_column_of_its_candidate(tmp_path, config, tables):
    leaky = TOWERS | {"tables": TOWERS["tables"] | tables}
    settings = {"model.blocks.who.in": ["user", "again"] if tables else "features"}
    error = train(tmp_path, config | leaky, settings, status=2)["error"]
    assert "the query reads the column item of its candidate" in error


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"train.batch": 1}, "a batch of one row has no other candidate"),
        (
            {
                "data.numeric": ["importance"],
                "model.blocks.who.in": ["user", "numeric"],
                "model.blocks.what.in": ["item", "numeric"],
            },
            "both read the numeric columns",
        ),
    ],
)
def test_towers_that_cannot_learn_fairly_get_a_warning(tmp_path, config, settings, cause):
    result = train(tmp_path, config | TOWERS, settings | {"train.max_steps": 5})
    assert cause in " ".join(result["warnings"])


def test_histories_without_a_next_item_get_a_warning(tmp_path, config):
    write_records(tmp_path / "train.csv", [{"seen": i} for i in range(ITEMS)])
    assert "no next item to learn" in " ".join(train(tmp_path, config | HISTORIES)["warnings"])


def test_a_skipped_row_is_no_candidate(tmp_path, config, device):
    """Its batch has the loss of the good rows alone."""
    rows = [{"user": i, "item": i} for i in range(5)]
    settings = {"device": device, "model.precision": "fp32", "data.bad_rows": "skip"}
    settings |= {"data.shuffle": 0, "train.max_steps": 1}
    losses = []
    for name, more in (("good", []), ("bad", [{"user": "nobody", "item": 1}])):
        write_records(tmp_path / "train.csv", rows + more)
        losses.append(train(tmp_path, config | TOWERS, settings | {"output": name})["train_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)

"""hr@10 and ndcg@10, against NumPy in float64."""

import collections
import csv
import gzip
import json

import numpy as np
import pytest
from programs import run, set_flags, train
from ranked_items import (
    ADAGRAD,
    ITEMS,
    cosines,
    draw_visits,
    history_of,
    stored_items,
    vectors_of,
    visits_config,
    write_table,
)
from scoring import evaluate, export

ALL_IDS = range(ITEMS + 10)


def rank_of(query, true, items, left_out=()):
    if true not in items:
        return np.inf
    others = [vector for id_, vector in items.items() if id_ != true and id_ not in left_out]
    scores = cosines(query, np.array([items[true], *others]))
    return (scores >= scores[0]).sum()


def next_ranks(model, rows, items, folder, device):
    """NaN for a row without a pair."""
    before = [{"user": 0, "seen": "|".join(map(str, history_of(row)[:-1]))} for row in rows]
    queries = vectors_of(model, "encoder", before, folder, device)
    return np.array(
        [
            rank_of(query, ids[-1], items, ids[:-1]) if len(ids) > 1 else np.nan
            for query, ids in zip(queries, map(history_of, rows), strict=True)
        ]
    )


def pair_ranks(model, rows, folder, device):
    queries, offers = (vectors_of(model, name, rows, folder, device) for name in ("taste", "offer"))
    ids = [row["item"] for row in rows]
    items = dict(zip(ids, offers, strict=True))
    return np.array([rank_of(query, id_, items) for query, id_ in zip(queries, ids, strict=True)])


def figures(ranks, rows, part=None):
    counts = ~np.isnan(ranks) & [part in (None, row.get("part")) for row in rows]
    weights = np.array([row.get("weight", 1) for row in rows])[counts]
    hits = ranks[counts] <= 10
    return pytest.approx(
        {
            "hr@10": np.average(hits, weights=weights),
            "ndcg@10": np.average(hits / np.log2(ranks[counts] + 1), weights=weights),
            "samples": counts.sum(),
        },
        rel=1e-7,
    )


def train_visits(folder, config, overrides=None, **options):
    """The evaluation data has new items, and a bad row, which the returned rows leave out."""
    write_table(folder / "train.csv", draw_visits(500, 0))
    rows = draw_visits(150, 1, items=len(ALL_IDS))
    bad = {**rows[0], "item": 99, "user": "x"}
    write_table(folder / "test.csv", [*rows[:70], bad, *rows[70:]])
    return train(folder, config, overrides, **options), rows


@pytest.mark.parametrize("ranks", [1, 3])
def test_training_and_eval_rank_exactly(tmp_path, device, ranks):
    config = visits_config(device, rows=9000, sharding="row", ttl_steps=2, min_count=2)
    result, rows = train_visits(tmp_path, config, {"train.batch": 16}, ranks=ranks)
    model = tmp_path / "run" / "last"
    items = stored_items(model, ALL_IDS)
    assert 20 < len(items) < ITEMS  # Some have expired.
    wanted = {
        "next": next_ranks(model, rows, items, tmp_path, device),
        "pair": pair_ranks(model, rows, tmp_path, device),
    }
    sliced = evaluate(model, tmp_path / "test.csv", "--slice=part", device=device, ranks=4 - ranks)
    for name, of_task in wanted.items():
        assert 0.1 < np.mean(of_task <= 10) < 0.9
        assert result["eval"]["tasks"][name] == figures(of_task, rows)
        assert sliced["tasks"][name] == figures(of_task, rows)
        for part in "abc":
            assert sliced["slices"][part]["tasks"][name] == figures(of_task, rows, part)
    assert sliced["tasks"]["click"]["auc"] == pytest.approx(
        result["eval"]["tasks"]["click"]["auc"], abs=1e-3
    )


@pytest.mark.parametrize(
    "table",
    [
        {"sharding": "column", "dtype": "int8", "column_blocks": 3},
        {"sharding": "replicated", "dtype": "bf16"},
        {"sharding": "row", "placement": "cached", "cache_fraction": 0.5},
        {"sharding": "table", "placement": "host", "dtype": "fp16"},
    ],
    ids=lambda table: table["sharding"],
)
def test_all_rows_of_a_table_count_wherever_they_lie(tmp_path, device, table):
    result, rows = train_visits(tmp_path, visits_config(device, ids="index", **table), ranks=3)
    model = tmp_path / "run" / "last"
    wanted = next_ranks(model, rows, stored_items(model, ALL_IDS), tmp_path, device)
    assert result["eval"]["tasks"]["next"] == figures(wanted, rows)


@pytest.mark.parametrize("ids", ["key", "index"])
def test_an_export_and_its_delta_rank_their_own_rows(tmp_path, device, ids):
    config = visits_config(device, ids=ids, **({"ttl_steps": 2} if ids == "key" else {}))
    config["train"]["batch"] = 16
    train_visits(tmp_path, config, {"output": "first", "train.max_steps": 9})
    _, rows = train_visits(tmp_path, config)
    base = export(tmp_path / "first", tmp_path / "base", tables="int4")
    delta = tmp_path / "delta"
    run("export", tmp_path / "run", "--out", delta, "--since", base)
    known = list(stored_items(tmp_path / "run" / "last", ALL_IDS))
    vectors = vectors_of(delta, "item", [{"item": id_} for id_ in known], tmp_path, device)
    wanted = next_ranks(delta, rows, dict(zip(known, vectors, strict=True)), tmp_path, device)
    tasks = evaluate(delta, tmp_path / "test.csv", device=device, ranks=3)["tasks"]
    assert tasks["next"] == figures(wanted, rows)
    assert tasks["pair"] == figures(pair_ranks(delta, rows, tmp_path, device), rows)


def test_more_than_memory_holds_goes_in_rounds_and_chunks(tmp_path, device):
    """Queries and candidates pass 16 MiB, and the items fill more than one chunk of the CPU."""
    random = np.random.default_rng(0)
    rows = [{"user": i % 50, "item": random.integers(300)} for i in range(4200)]
    write_table(tmp_path / "test.csv", rows)
    write_table(tmp_path / "train.csv", rows[:64])
    config = {
        "device": device,
        "output": "run",
        "data": {"train": "train.csv"},
        "table_defaults": {"dim": 1024, "rows": 300, "ids": "index"},
        "tables": {"user": {}, "film": {"features": ["item"]}},
        "model": {"precision": "fp32", "blocks": {"taste": {"op": "layer_norm", "in": "user"}}},
        "tasks": {"pair": {"loss": "retrieval", "query": "taste", "candidate": "item"}},
        "optimizer": {"sparse": ADAGRAD, "dense": ADAGRAD},
        "train": {"batch": 64},
    }
    train(tmp_path, config)
    model, data = tmp_path / "run" / "last", tmp_path / "test.csv"
    items = np.array(list(stored_items(model, ()).values()))
    assert len({row["item"] for row in rows}) == len(items)
    scores = [
        cosines(query, items) for query in vectors_of(model, "taste", rows[:50], tmp_path, device)
    ]
    ranks = [(scores[row["user"]] >= scores[row["user"]][row["item"]]).sum() for row in rows]
    result = evaluate(model, data, device=device)
    assert result["tasks"]["pair"] == figures(np.array(ranks), rows)

    flags = set_flags({"device": device})
    failed = run("eval", model, data, *flags, env={"TMPDIR": str(tmp_path / "absent")}, status=1)
    assert "set TMPDIR" in failed.stderr
    assert "only binary tasks" in run("eval", model, data, "--group-by=user", status=2).stderr


@pytest.mark.parametrize(
    ("monitor", "name"), [("auc", "next.hr@10"), ("pair.ndcg@10", "pair.ndcg@10"), ("loss", "loss")]
)
def test_the_monitor_and_the_log_follow_the_ranks(tmp_path, monitor, name):
    overrides = {"train.monitor": monitor, "train.eval_every_steps": 2}
    result, _ = train_visits(tmp_path, visits_config("cpu"), overrides)
    lines = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    logged = {line["step"]: line["tasks"] for line in lines if line["event"] == "evaluation"}
    if monitor == "loss":
        share = result["eval"]["tasks"]["next"]["samples"] / result["eval"]["samples"]
        values = {
            step: share * (1 - of["next"]["ndcg@10"])
            + of["click"]["log_loss"]
            + (1 - of["pair"]["ndcg@10"])
            for step, of in logged.items()
        }
    else:
        task, metric = name.split(".")
        values = {step: of[task][metric] for step, of in logged.items()}
    best = (min if monitor == "loss" else max)(values, key=values.get)
    assert len(set(values.values())) > 1
    assert (result["best"]["monitor"], result["best"]["step"]) == (name, best)
    assert result["best"]["value"] == pytest.approx(values[best])


def test_what_makes_the_figures_doubtful_is_said(tmp_path):
    config = visits_config("cpu")
    train_visits(tmp_path, config)
    model = tmp_path / "run"
    new = [{**row, "seen": "1|2|900", "item": 1, "kind": "k1"} for row in draw_visits(30, 2)]
    result = evaluate(model, write_table(tmp_path / "new.csv", new))
    assert result["tasks"]["next"]["hr@10"] == 0
    said = "\n".join(result["warnings"])
    assert "task next: 100% of the true items have no row" in said
    assert "task pair: HR@10 says nothing with only 1 item" in said

    short = write_table(tmp_path / "short.csv", [{**row, "seen": "1"} for row in new])
    result = evaluate(model, short)
    assert result["tasks"]["next"] == {"hr@10": None, "ndcg@10": None, "samples": 0}
    assert "task next: no row of the data has two items" in "\n".join(result["warnings"])
    assert "HR@10" in run("eval", model, short).stdout
    assert "best HR@10 of next" in run("inspect", model).stdout

    for key, value, cause in [
        ("train.monitor", "log_loss", "expected one of hr@10, ndcg@10"),
        ("train.monitor", "click.hr@10", "has no metric 'hr@10'"),
        ("train.stop_at_auc", 0.5, "next has no AUC"),
    ]:
        assert cause in train(tmp_path, config, {key: value, "output": "no"}, status=2)["error"]


def test_two_towers_beat_the_most_popular_movies(tmp_path, device, real_data):
    files = {name: real_data / "movietweetings" / f"{name}.csv.gz" for name in ("train", "test")}
    features = ["movie", {"column": "history", "pooling": "mean"}]
    config = {
        "seed": 1,
        "device": device,
        # The split is by time and tastes drift, so the latest rows must come last.
        "data": {"train": str(files["train"]), "eval": str(files["test"]), "shuffle": 0},
        "table_defaults": {"ids": "key", "rows": 20000, "dim": 16, "init_range": 0.05},
        "tables": {"movie": {"features": features}},
        "model": {"blocks": {"taste": {"op": "linear", "in": "history", "width": 16}}},
        "tasks": {"watch": {"loss": "retrieval", "query": "taste", "candidate": "movie"}},
        "optimizer": {"sparse": {**ADAGRAD, "lr": 0.05}, "dense": ADAGRAD},
        "train": {"batch": 256, "epochs": 2},
    }
    movies = {}
    for name, path in files.items():
        with gzip.open(path, "rt") as file:
            movies[name] = [row["movie"] for row in csv.DictReader(file)]
    counts = collections.Counter(movies["train"])
    popular = sorted(set(movies["test"]), key=counts.__getitem__)[-10:]
    baseline = np.isin(movies["test"], popular).mean()
    assert train(tmp_path, config)["eval"]["tasks"]["watch"]["hr@10"] > baseline

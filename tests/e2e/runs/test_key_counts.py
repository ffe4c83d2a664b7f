"""What a run tells of its keyed tables: counts, warnings and metrics."""

import json
import random
import re
from collections import Counter

import pytest
import xxhash
from clicks import write_records
from jobs import Job, wait_until
from programs import run, train, write_config
from scraping import free_ports, get

BATCH = 20
SGD = {"name": "sgd", "lr": 0.01}
COUNTS = ("keys", "admitted", "evicted", "expired", "refused")


def keyed_config(device, tables):
    return {
        "device": device,
        "data": {"train": "train.csv", "label": "y", "shuffle": 0},
        "table_defaults": {"dim": 2, "ids": "key"},
        "tables": tables,
        "model": {"interaction": "concat", "top": [2]},
        "optimizer": {"sparse": SGD, "dense": SGD},
        "train": {"batch": BATCH},
    }


def write_ids(folder, **columns):
    rows = enumerate(zip(*columns.values(), strict=True))
    records = [{"y": i % 2} | dict(zip(columns, ids, strict=True)) for i, ids in rows]
    write_records(folder / "train.csv", records)


def counts_of_a_dictionary(ids, rows, ttl, held=None):
    """`held` has the step of each key's last use, counted so that the next step is 1."""
    held, counts = {} if held is None else held, Counter(dict.fromkeys(COUNTS, 0))

    def drop(keys, cause):
        counts[cause] += len(keys)
        for key in keys:
            del held[key]

    steps = len(ids) // BATCH
    for step in range(1, steps + 1):
        keys = {xxhash.xxh3_64_intdigest(i.encode()) for i in ids[(step - 1) * BATCH :][:BATCH]}
        new = sorted(keys - held.keys())
        held |= dict.fromkeys(keys & held.keys(), step)
        idle = sorted((used, key) for key, used in held.items() if step - used > 3)
        drop([key for _, key in idle[: max(0, len(held) + len(new) - rows)]], "evicted")
        admitted = new[: rows - len(held)]
        held |= dict.fromkeys(admitted, step)
        counts.update(admitted=len(admitted), refused=len(new) - len(admitted))
        drop([key for key, used in held.items() if step - used >= ttl], "expired")
    held |= {key: used - steps for key, used in held.items()}
    return {**counts, "rows": rows, "keys": len(held)}


@pytest.fixture
def busy(tmp_path, device):
    """Its ids are many in some steps and few in others, so that all counts rise."""
    draw = random.Random(0)
    ids = [f"u{draw.randrange(5 if i // 200 % 2 else 150)}" for i in range(45 * BATCH)]
    write_ids(tmp_path, user=ids, plain=ids)
    tables = {"user": {"rows": 55, "ttl_steps": 7}, "plain": {"rows": 9, "ids": "hash"}}
    config = keyed_config(device, tables) | {"tasks": {"click": {"label": "y", "wide": True}}}
    del config["data"]["label"]
    return config, ids


def test_the_counts_are_those_of_a_dictionary_also_after_a_resume(tmp_path, busy):
    config, ids = busy
    expected = counts_of_a_dictionary(ids, 55, 7)
    assert all(expected.values())
    assert train(tmp_path, config)["keyed_tables"] == {"user": expected}

    first = train(tmp_path, config, {"output": "broken", "train.max_steps": 23}, ranks=2)
    assert first["keyed_tables"] == {"user": counts_of_a_dictionary(ids[: 23 * BATCH], 55, 7)}
    summary = run("train", "model.yaml", "--set=output=broken", "--resume", cwd=tmp_path).stdout
    line = "{keys} in 55 rows; {admitted} admitted, {evicted} evicted, {expired} expired, {refused}"
    assert re.search(f"keys of user +{line.format(**expected)} refused\n", summary)
    assert summary.count("keys of") == 1


def test_a_warm_start_counts_anew_from_the_keys_that_it_takes(tmp_path, busy):
    config, ids = busy
    held = {}
    counts_of_a_dictionary(ids, 55, 7, held)
    train(tmp_path, config, {"output": "monday"})
    result = train(tmp_path, config, {"checkpoint.init_from": "monday"})
    assert result["keyed_tables"] == {"user": counts_of_a_dictionary(ids, 55, 7, held)}


@pytest.mark.parametrize("ranks", [1, 2])
def test_only_tables_that_lose_wanted_ids_are_warned_of_and_once(tmp_path, device, ranks):
    draw, rows = random.Random(0), range(70 * BATCH)
    write_ids(
        tmp_path,
        thrashing=[draw.randrange(1000) for _ in rows],
        tiny=rows,
        shedding=[draw.choice([i, -1 - draw.randrange(10)]) for i in rows],
        roomy=[draw.randrange(100) for _ in rows],
    )
    sizes = {"thrashing": 150, "tiny": 10, "shedding": 200, "roomy": 200}
    config = keyed_config(device, {name: {"rows": size} for name, size in sizes.items()})
    result = train(tmp_path, config, {"checkpoint.every_steps": 30}, ranks=ranks)
    assert result["keyed_tables"]["shedding"]["evicted"] > 400
    thrashing, tiny = sorted(text for text in result["warnings"] if text.startswith("table "))
    assert thrashing.startswith("table 'thrashing' evicts ids that are still in demand")
    assert tiny.startswith("table 'tiny' has refused")
    assert "rows (now 150)" in thrashing and "min_count (now 1)" in thrashing


def test_the_metrics_of_the_ranks_add_up(tmp_path, device):
    odd_name = 'the "âge"\\'
    tables = {
        odd_name: {"rows": 8192, "sharding": "row", "ttl_steps": 10**6, "features": ["age"]},
        "tiny": {"rows": 10},
    }
    config = keyed_config(device, tables) | {"tasks": {"click": {"label": "y", "wide": True}}}
    rows = range(100 * BATCH)
    write_ids(tmp_path, age=[i % 77 for i in rows], tiny=rows)
    del config["data"]["label"]
    port = free_ports(2)
    config["train"]["epochs"] = 10**6
    config["metrics"] = {"listen": f"127.0.0.1:{port}"}

    def by_rank(metric, table):
        label = re.escape(json.dumps(table, ensure_ascii=False))
        pages = get(port) + get(port + 1)
        return [int(x) for x in re.findall(rf"^{metric}\{{.*table={label}\}} (\d+)$", pages, re.M)]

    with Job(tmp_path, [["train", write_config(tmp_path, config), "--json"]] * 2):
        wait_until(lambda: sum(by_rank("shoal_keys", odd_name)) == 77)
        assert min(by_rank("shoal_keys", odd_name)) > 0
        assert sum(by_rank("shoal_keys_admitted_total", odd_name)) == 77
        assert by_rank("shoal_key_capacity", odd_name) == [4096, 4096]
        wait_until(lambda: sum(by_rank("shoal_keys_refused_total", "tiny")) > 0)
        assert "wide" not in get(port)


def test_a_run_without_pauses_is_warned_of_the_tables_of_all_ranks(tmp_path, device):
    config = keyed_config(device, {name: {"rows": 10, "sharding": "table"} for name in "ab"})
    config["data"] = {"format": "synthetic", "synthetic": {"records": 10**12, "new_ids": 0.5}}
    with Job(tmp_path, [["train", write_config(tmp_path, config)]] * 2) as job:
        wait_until(lambda: job.err.read_text().count("has refused ids") == 2)

"""Sequences and tasks without labels, from every format to the batches."""

import json
import math
import shutil

import numpy as np
import pyarrow as pa
import pytest
import yaml
from programs import ROOT, run, set_flags, train, write_config
from safetensors.numpy import load_file
from typed_files import TABLE_WRITERS, refusal, tiny_model

FORMATS = ["csv", "jsonl", "parquet", "orc", "arrow", "shoal"]


def sequence(column, max_length, **keys):
    return {"column": column, "pooling": "none", "max_length": max_length, **keys}


def next_item_model(features, inputs="items", **data):
    config = tiny_model({"shuffle": 0, **data}, {"item": {"features": features}}, ids="index")
    del config["data"]["label"]
    return config | {
        "model": {"blocks": {"encoder": {"op": "hstu", "in": inputs, "layers": 1}}},
        "tasks": {"next": {"loss": "next_item", "items": "items", "negatives": 4}},
    }


def draw_bags(rows, longest=9, seed=0):
    draw = np.random.default_rng(seed)
    return [draw.integers(1000, size=draw.integers(longest + 1)).tolist() for _ in range(rows)]


def write_rows(path, columns):
    table = pa.table(columns)
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    elif path.suffix == ".csv":
        lines = [",".join(f'"{cell}"' for cell in row.values()) for row in table.to_pylist()]
        path.write_text("\n".join([",".join(columns), *lines]) + "\n")
    else:
        TABLE_WRITERS[path.suffix[1:]](table, path, rows=40)
    return path.name


def write_in_format(folder, kind, columns, config, changes):
    """Converted data comes from a config with these changes."""
    name = write_rows(folder / f"rows.{kind.replace('shoal', 'csv')}", columns)
    if kind != "shoal":
        return name
    flags = set_flags({"data.train": name, **changes})
    run("convert", write_config(folder, config), "--out=fast", *flags, cwd=folder)
    return "fast/train.shoal"


def read_batches(folder, config, ranks=1, which=0):
    """For each global batch of a pass, its slices."""
    run(write_config(folder, config), folder, program="dump_batches", ranks=ranks)
    passes = [json.loads((folder / f"{rank}.json").read_text())[which] for rank in range(ranks)]
    return list(zip(*passes, strict=True))


def bags_of(batches, feature, values="ids", lengths="lengths"):
    found = []
    for own in (own["bags"][feature] for slices in batches for own in slices):
        rest = iter(own.get(values, []))  # A slice without ids has no weights.
        found += [[next(rest) for _ in range(n)] for n in own[lengths][: len(own["lengths"])]]
        assert next(rest, None) is None
    return found


@pytest.mark.parametrize("kind", FORMATS)
def test_a_bag_keeps_its_last_ids_in_order(tmp_path, kind):
    items, tags = draw_bags(100), draw_bags(100, seed=1)
    items[50] = [i % 1000 for i in range(40000)]
    weights = [[tag / 4 for tag in bag] for bag in tags]
    labels = [i % 2 for i in range(100)]
    columns = {"items": items, "tags": tags, "w": weights, "y": labels}
    pooled = {"column": "tags", "weights": "w", "max_length": 2}
    config = next_item_model([sequence("items", 4), pooled])
    config["tasks"]["click"] = {"label": "y", "in": "tags", "wide": True}
    shorter = {"tables.item.features": [sequence("items", 1), pooled | {"max_length": 1}]}
    config["data"]["train"] = write_in_format(tmp_path, kind, columns, config, shorter)

    batches = read_batches(tmp_path, config, ranks=3 if kind == "parquet" else 1)
    assert bags_of(batches, 0) == [bag[-5:] for bag in items]
    assert bags_of(batches, 0, "cut_ids", "cut_lengths") == [bag[:-5] for bag in items]
    assert bags_of(batches, 2) == [[]] * 100  # The wide part has no weights for a sequence.
    for feature in (1, 3):
        assert bags_of(batches, feature) == [bag[-2:] for bag in tags]
        assert bags_of(batches, feature, "weights") == [bag[-2:] for bag in weights]
    for first, slices in zip(range(0, 100, 32), batches, strict=True):
        targets = sum(len(bag[-5:][1:]) for bag in items[first : first + 32])
        assert {own["bags"][0]["targets"] for own in slices} == {targets}
    read = [label for slices in batches for own in slices for label in own["labels"]]
    assert read[::2] == [None] * 100 and read[1::2] == labels


def test_shuffling_and_holding_out_keep_each_sequence_whole(tmp_path):
    items = draw_bags(200)
    name = write_rows(tmp_path / "rows.csv", {"items": items})
    config = next_item_model([sequence("items", 20)], train=name, holdout=0.2, shuffle=64)
    run("convert", write_config(tmp_path, config), "--out=fast", "--shuffle", cwd=tmp_path)
    converted = yaml.safe_load((tmp_path / "fast/config.yaml").read_text())
    for folder, each in [(tmp_path, config), (tmp_path / "fast", converted)]:
        trained, held_out = (bags_of(read_batches(folder, each, which=i), 0) for i in (0, -1))
        assert 20 < len(held_out) < 60 and sorted(trained + held_out) == sorted(items)


@pytest.mark.parametrize("kind", FORMATS)
def test_joined_sequences_of_unequal_length_make_a_bad_row(tmp_path, kind):
    items = draw_bags(60)
    actions = [[item % 3 for item in bag] for bag in items]
    items[45], actions[45] = [1] * 7, [2] * 8  # Their last ids alone would be equally many.
    features = [sequence("items", 4), sequence("actions", 4)]
    config = next_item_model(features, ["items", "actions"])
    apart = {
        "model.blocks.encoder.in": "items",
        "tasks.other": {"loss": "next_item", "items": "actions", "in": "actions"},
    }
    columns = {"items": items, "actions": actions}
    config["data"]["train"] = write_in_format(tmp_path, kind, columns, config, apart)

    done = run(write_config(tmp_path, config), tmp_path, program="dump_batches", status=2)
    place = {"csv": "line 47", "jsonl": "line 46"}.get(kind, "row 46")
    cause = "column 'actions': the sequence has 8 ids, and that in 'items' has 7"
    assert f"{config['data']['train']}, {place}, {cause}" in done.stderr
    config["data"]["bad_rows"] = "skip"
    batches = read_batches(tmp_path, config)
    items[45] = actions[45] = []
    assert bags_of(batches, 0) == [bag[-5:] for bag in items]
    assert bags_of(batches, 1) == [bag[-5:] for bag in actions]


@pytest.mark.parametrize("separator", ["|", ",", " ", ";", "\t"])
@pytest.mark.parametrize("has_header", [True, False])
def test_a_file_of_one_column(tmp_path, separator, has_header):
    items = [[7]] * 40 * (separator != "|") + [[1, 2, 3], [4], [], [5, 6]]
    lines = [separator.join(map(str, bag)) or '""' for bag in items]
    text = "\n".join(["items"] * has_header + lines[:-1] + ["", lines[-1], "", ""])
    (tmp_path / "rows.txt").write_text(text)
    names = {} if has_header else {"columns": ["items"]}
    config = next_item_model([sequence("items", 9, separator=separator)], train="rows.txt", **names)
    assert bags_of(read_batches(tmp_path, config), 0) == items


def test_rows_without_labels_are_known_again_in_the_evaluation(tmp_path):
    items = draw_bags(400)
    write_rows(tmp_path / "rows.csv", {"items": items})
    config = next_item_model([sequence("items", 4)], train="rows.csv", eval="test.parquet")
    write_rows(tmp_path / "test.parquet", {"items": [[*bag, 5] for bag in items]})
    assert len(bags_of(read_batches(tmp_path, config, which=-1), 0)) == 400
    for part in (items[250:], items[:40]):
        write_rows(tmp_path / "test.parquet", {"items": part})
        assert "have rows in common" in refusal(tmp_path, config)


@pytest.mark.parametrize(("name", "longest"), [("din", 128), ("hstu", 4096)])
def test_the_benchmarks_have_evenly_spread_lengths(tmp_path, name, longest):
    config = yaml.safe_load((ROOT / "configs" / "bench" / f"{name}.yaml").read_text())
    count = config["train"]["batch"]
    first = next(iter(config["tables"]))
    config["tables"] = {first: config["tables"][first]}
    config["data"]["synthetic"]["records"] = count + 8
    ramp = np.arange(count) * 37 % count * longest // count + math.ceil(longest / count)
    lengths = [slices[0]["bags"][1]["lengths"] for slices in read_batches(tmp_path, config)]
    assert lengths == [ramp.tolist(), ramp[:8].tolist()]


def test_uneven_bags_have_all_their_lengths_in_any_batch(tmp_path):
    features = [sequence("items", 99), sequence("actions", 99)]
    bags = {"items": {"min": 0, "max": 36}, "actions": {"min": 0, "max": 36}}
    config = next_item_model(features, ["items", "actions"])
    config["data"] = {"format": "synthetic", "synthetic": {"records": 37, "bags": bags}}
    config["table_defaults"]["ids"], config["train"]["batch"] = "hash", 37
    assert sorted(map(len, bags_of(read_batches(tmp_path, config), 0))) == list(range(37))
    bags["actions"] = 36
    done = run(write_config(tmp_path, config), tmp_path, program="dump_batches", status=2)
    assert "need the same data.synthetic.bags" in done.stderr


def test_another_max_length_needs_a_warm_start(tmp_path, device):
    name = write_rows(tmp_path / "rows.csv", {"items": draw_bags(64), "label": [0, 1] * 32})
    config = tiny_model({"train": name}, {"item": {"features": [sequence("items", 4)]}}, dim=32)
    blocks = {
        "encoder": {"op": "hstu", "in": "items", "layers": 1},
        "end": {"op": "last", "in": "encoder"},
    }
    config |= {"device": device, "model": {"blocks": blocks}, "checkpoint": {}, "output": "first"}
    train(tmp_path, config)

    def positions(folder):
        run("export", folder, "--out=exported", cwd=tmp_path)
        tensors = {}
        for path in (tmp_path / "exported").glob("*.safetensors"):
            tensors |= load_file(path)
        shutil.rmtree(tmp_path / "exported")
        return tensors["dense.encoder.positions"]

    before = positions("first")
    for length, fate in [(6, "new"), (3, "dropped")]:
        changed = {"tables.item.features": [sequence("items", length)]}
        assert "max_length" in refusal(tmp_path, config, {**changed, "train.epochs": 2})
        warm = {"checkpoint.init_from": "first", "output": fate, "train.max_steps": 0}
        told = train(tmp_path, config, changed | warm)["stderr"]
        shared = min(length, 4)
        assert f"{fate}: the rows of dense.encoder.positions from {shared}" in told
        assert "max_length differ" in told
        after = positions(fate)
        assert len(after) == length and (after[:shared] == before[:shared]).all()

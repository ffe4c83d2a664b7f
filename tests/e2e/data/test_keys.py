"""Every reader gives an id of a keyed table the key that the xxhash package gives its text."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from clicks import write_records
from programs import run, set_flags, train, write_config
from typed_files import (
    TABLE_WRITERS,
    criteo_arrays,
    refusal,
    tiny_model,
    write_day,
    write_raw,
)
from xxhash import xxh3_64_intdigest as key_of

# Ids whose keys equal the readers' marks, found by a search for eight blocks that add up to them.
MARKED = {
    key: "".join(f"{block:016}" for block in blocks)
    for key, blocks in {
        2**64 - 1: [20361, 29, 43754, 3328, 24554, 38581, 29989, 77797],
        0: [3815, 16897, 34918, 31720, 72520, 55200, 68462, 52968],
        2**31: [5857, 46615, 36480, 58506, 318, 56555, 77023, 50319],
    }.items()
}
TABLES = {
    "user": {},
    "number": {},
    "rare": {"rows": 2**40 - 1},
    "tags": {},
    "items": {"features": [{"column": "items", "weights": "scores"}]},
    "hashed": {"ids": "hash", "features": ["user"]},
    "wide": {"ids": "hash", "features": ["number"], "rows": 2**40 - 1},
}
SAMPLE = Path(__file__).parents[1] / "converted_keys_v1"


def keyed_model(data, tables=TABLES, numeric="n"):
    data = {"numeric": [{"column": numeric, "transform": "none"}], **data}
    return tiny_model(data, tables, ids="key")


def read_passes(folder, config, ranks=1):
    """For each pass, its slices in order, each a list of (first numeric value, bags)."""
    run(write_config(folder, config), folder, program="dump_batches", ranks=ranks)
    by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]

    def bags_of(feature):
        weights = feature.get("weights", [1] * len(feature["ids"]))
        items = zip(feature["ids"], weights, strict=True)
        return [[next(items) for _ in range(length)] for length in feature["lengths"]]

    def samples_of(own):
        features = [bags_of(feature) for feature in own["bags"]]
        return [(n, [bags[i] for bags in features]) for i, n in enumerate(own["values"])]

    return [
        [samples_of(own) for step in zip(*slices, strict=True) for own in step]
        for slices in zip(*by_rank, strict=True)
    ]


def read_samples(folder, config, ranks=1):
    """Those of one epoch and of the evaluation, by their number."""
    passes = read_passes(folder, config, ranks)
    return sorted(sample for one in passes[1:] for own in one for sample in own)


def keys(ids, weights=None):
    return [(key_of(str(id).encode()), weights[i] if weights else 1) for i, id in enumerate(ids)]


def draw_records(count):
    """Only the later half has the marked ids, so that some blocks are free of them."""
    draw = random.Random(1)
    records = []
    for n in range(count):
        words = [f"u{draw.randrange(40)}", *(MARKED.values() if 2 * n > count else [])]
        items = [draw.randrange(-(2**63), 2**63) for _ in range(draw.randrange(4))]
        records.append(
            {
                "label": n % 2,
                "n": n,
                "user": draw.choice(words),
                "number": draw.choice([-1, 0, n, 2**63 - 1, -(2**63)]),
                "rare": draw.choice([None, "Zürich", *words]),
                "tags": draw.choices(words, k=draw.randrange(5)),
                "items": items,
                "scores": [draw.randrange(1, 9) / 4 for _ in items],
            }
        )
    return records


def expected_samples(records):
    def bags(row):
        return [
            keys([row["user"]]),
            keys([row["number"]]),
            keys([row["rare"]] if row["rare"] else []),
            keys(row["tags"]),
            keys(row["items"], row["scores"]),
            [(key_of(row["user"].encode()) % 1009, 1)],
            [(key_of(str(row["number"]).encode()) % (2**40 - 1), 1)],
        ]

    return [(row["n"], bags(row)) for row in records]


def cell(value):
    return "|".join(map(str, value)) if isinstance(value, list) else value


def write_as(path, records):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in records))
    elif path.suffix == ".csv":
        write_records(path, [{name: cell(v) for name, v in row.items()} for row in records])
    else:
        TABLE_WRITERS[path.suffix[1:]](pa.Table.from_pylist(records), path, rows=150)


@pytest.mark.parametrize("shuffle", [0, 200])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "orc", "arrow"])
def test_each_format_gives_the_keys_of_the_text(tmp_path, ending, shuffle):
    assert all(key_of(text.encode()) == key for key, text in MARKED.items())
    records = draw_records(400)
    write_as(tmp_path / f"a.{ending}", records)
    config = keyed_model({"train": f"a.{ending}", "shuffle": shuffle})
    assert read_samples(tmp_path, config) == expected_samples(records)


def test_lanes_and_holdouts_keep_the_keys_and_do_not_depend_on_rows(tmp_path):
    records = draw_records(600)
    files = ["a.csv", "b.parquet", "c.jsonl"]
    for i, name in enumerate(files):
        write_as(tmp_path / name, records[i::3])
    config = keyed_model({"train": files, "lanes": 3, "holdout": 0.2, "shuffle": "auto"})
    assert read_samples(tmp_path, config, ranks=2) == expected_samples(records)
    before = read_passes(tmp_path, config)
    config["tables"] = {
        name: table if "ids" in table else table | {"rows": 3} for name, table in TABLES.items()
    }
    assert read_passes(tmp_path, config) == before


def test_criteo_text_gives_the_keys_of_its_tokens(tmp_path):
    draw = random.Random(2)
    rows = [
        [draw.choice(["", f"{draw.getrandbits(32):08x}"]) for _ in range(26)] for _ in range(300)
    ]
    lines = ("\t".join([str(n % 2), *[str(n)] * 13, *row]) + "\n" for n, row in enumerate(rows))
    (tmp_path / "day_0").write_text("".join(lines))
    config = keyed_model({"train": "day_0"}, [f"C{i + 1}" for i in range(26)], "I1")
    expected = [(n, [keys([id] if id else []) for id in row]) for n, row in enumerate(rows)]
    assert read_samples(tmp_path, config) == expected


@pytest.mark.parametrize("layout", ["npy", "npz", "raw"])
def test_binary_layouts_give_the_keys_of_their_numbers(tmp_path, layout):
    lengths = [1, 1] if layout == "npy" else [1, 40]
    labels, _, bags = criteo_arrays(200, lengths)
    dense = np.arange(200, dtype=np.float32)[:, None]
    if layout == "raw":
        write_raw(tmp_path / "a.bin", labels, dense, bags)
        bags = [bag.view(np.uint32) for bag in bags]
        raw = {"bags": lengths, "numeric_columns": 1, "id_columns": 2}
        data = {"train": "a.bin", "format": "hugectr_raw", "raw": raw}
    else:
        write_day(tmp_path / "a", labels, dense, bags, multi_hot=layout == "npz")
        data = {"train": "a_dense.npy", "shuffle": 0}
    expected = [(n, [keys(bag[n]) for bag in bags]) for n in range(200)]
    assert read_samples(tmp_path, keyed_model(data, ["C1", "C2"], "I1")) == expected


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_converted_keys_serve_any_rows(tmp_path, flags):
    records = draw_records(300)
    write_as(tmp_path / "a.csv", records)
    run(
        "convert",
        write_config(tmp_path, keyed_model({"train": "a.csv"})),
        "--out",
        tmp_path / "fast",
        *flags,
    )
    tables = TABLES | {"user": {"rows": 2**35}, "rare": {"rows": 1}}
    config = keyed_model({"train": "fast/train.shoal"}, tables)
    assert read_samples(tmp_path, config) == expected_samples(records)


@pytest.mark.parametrize("stored, wanted", [("hash", "key"), ("key", "hash")])
def test_converted_rows_are_no_keys_and_the_reverse(tmp_path, stored, wanted):
    write_as(tmp_path / "a.csv", draw_records(20))
    config = keyed_model({"train": "a.csv"}, {"user": {"ids": stored}})
    run("convert", write_config(tmp_path, config), "--out", tmp_path / "fast")
    said = refusal(tmp_path, config, {"data.train": "fast/train.shoal", "tables.user.ids": wanted})
    recipes = {"hash": "{ids: hash, rows: 1009}", "key": "{ids: key}"}
    assert f"was converted with {recipes[stored]}, and the config has {recipes[wanted]}" in said
    assert "run shoal convert on the original files" in said


def test_the_stored_sample_gives_the_run_of_its_source(tmp_path):
    sample = shutil.copytree(SAMPLE, tmp_path / "sample")

    def train_on(name):
        settings = {"data.format": "auto", "data.train": name, "data.eval": name}
        flags = set_flags(settings | {"tables.user.rows": 5000})
        return json.loads(run("train", "config.yaml", "--json", *flags, cwd=sample).stdout)

    stored, source = train_on("train.shoal"), train_on("source.csv")
    assert (stored["samples"], stored["skipped_rows"]) == (6, 0)
    assert (stored["state_digest"], stored["eval"]) == (source["state_digest"], source["eval"])


def synthetic_model(records, **synthetic):
    data = {"format": "synthetic", "numeric": ["x"], "synthetic": {"records": records, **synthetic}}
    config = tiny_model({}, {"user": {"rows": 300}, "hashed": {"ids": "hash"}}, ids="key")
    return config | {"data": data, "train": {"batch": 256}}


def test_synthetic_data_has_a_key_for_each_row_and_a_share_of_new_ones(tmp_path):
    def keys_by_batch(**synthetic):
        config = synthetic_model(5120, ids="uniform", **synthetic)
        return [{bags[0][0][0] for _, bags in own} for own in read_passes(tmp_path, config)[0]]

    lasting = set().union(*keys_by_batch())
    assert len(lasting) == 300 and max(lasting) > 2**63
    batches = keys_by_batch(new_ids=0.25)
    new = Counter(key for batch in batches for key in batch - lasting)
    assert set(new.values()) == {1}
    assert len(new) / sum(map(len, batches)) == pytest.approx(0.25, abs=0.03)


def test_synthetic_keys_convert(tmp_path):
    config = synthetic_model(700, new_ids=0.25, bags={"user": 3})
    direct = train(tmp_path, config)
    run("convert", tmp_path / "model.yaml", "--out", tmp_path / "fast")
    converted = json.loads(run("train", "fast/config.yaml", "--json", cwd=tmp_path).stdout)
    for key in ("state_digest", "train_loss"):
        assert converted[key] == direct[key]

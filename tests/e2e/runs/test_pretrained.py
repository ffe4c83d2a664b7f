"""tables.NAME.init_from gives each id its vector, on any plan, and refuses what it cannot place."""

import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from clicks import write_records
from keyed_runs import assert_says, by_key, key_of, train_in, weights_of
from programs import run, set_flags, write_config

DIM = 16


def vectors(rows):
    """Every float type holds these exactly."""
    return np.random.default_rng(rows).integers(-100, 100, (rows, DIM)).astype(np.float32) / 64


def write_vectors(path, ids, values, kind=None):
    if kind is not None:
        flat = pa.array(values.ravel().astype(kind.value_type.to_pandas_dtype()))
        values = pa.FixedSizeListArray.from_arrays(flat, DIM).cast(kind)
    pq.write_table(pa.table({"id": ids, "vector": values}), path, row_group_size=5000)


def config_of(folder, tables, device="cpu", ids="0123"):
    write_records(folder / "train.csv", [{"y": i % 2, "item": x} for i, x in enumerate(ids)])
    sgd = {"name": "sgd", "lr": 0.1}
    return {
        "device": device,
        "data": {"train": "train.csv", "label": "y"},
        "table_defaults": {"dim": DIM, "features": ["item"], "init_range": 0.001},
        "tables": tables,
        "model": {"interaction": "concat", "top": [4]},
        "optimizer": {"sparse": sgd, "dense": sgd},
        "train": {"batch": 4, "max_steps": 0},
    }


def test_parquet_ids_of_any_type_find_the_rows_that_the_data_reads(tmp_path, device):
    uuids = [uuid.UUID(int=i << 70) for i in (1, 2, 3)]
    sources = {
        "text": (["tea", " café ", "7.0"], ["tea", "café", "7"], pa.list_(pa.float32())),
        "signed": (pa.array([5, -3, 0], pa.int8()), [5, -3, 0], pa.large_list(pa.float64())),
        "large": (pa.array([2**64 - 1, 1, 2], pa.uint64()), [2**64 - 1, 1, 2], None),
        "real": ([4.0, 2.0, 1e6], [4, 2, 1000000], pa.list_(pa.float16(), DIM)),
        "coded": (pa.array(list("bca")).dictionary_encode(), "bca", pa.list_(pa.float64(), DIM)),
        "uuid": (pa.array([u.bytes for u in uuids], pa.uuid()), uuids, pa.list_(pa.float16())),
    }
    tables = {}
    for name, (ids, _, kind) in sources.items():
        write_vectors(tmp_path / f"{name}.parquet", ids, vectors(3), kind or pa.list_(pa.float32()))
        for mapping in ("key", "hash"):
            keys = {"rows": 1009, "ids": mapping, "init_from": f"{name}.parquet"}
            tables[f"{name}_{mapping}"] = keys
    tables["modulo"] = {"rows": 7, "ids": "modulo", "init_from": "signed.parquet"}
    result = train_in(tmp_path, "run", config_of(tmp_path, tables, device))
    tensors = result["tensors"]
    for name, (_, spelt, _) in sources.items():
        keys = list(map(key_of, spelt))
        expected = dict(zip(keys, vectors(3).tolist(), strict=True))
        assert by_key(tensors, f"{name}_key", "weight") == expected, name
        hashed = weights_of(tensors, f"{name}_hash")
        np.testing.assert_equal(hashed[[key % 1009 for key in keys]], vectors(3))
        assert (np.abs(hashed).max(1) > 0.001).sum() == 3
    np.testing.assert_equal(weights_of(tensors, "modulo")[[5, 4, 0]], vectors(3))
    assert (
        f"tables.modulo: 3 of its 7 rows start from {tmp_path}/signed.parquet" in result["stderr"]
    )


def test_a_matrix_of_any_float_type_gives_row_i_to_the_id_i(tmp_path, device):
    values = vectors(50)
    types = ["float16", "bfloat16", "float32", "float64"]
    state = {
        f"ebc.embedding_bags.{t}.weight": torch.tensor(values).to(getattr(torch, t)) for t in types
    }
    others = {"steps": torch.tensor(7), "mask": torch.ones(3, 1, 5, dtype=torch.bool)}
    safetensors.torch.save_file(state | others, tmp_path / "state.safetensors", {"format": "pt"})
    safetensors.numpy.save_file({"only": values}, tmp_path / "lone.safetensors")
    arrays = {"half": values.astype("f2"), "big": values.astype(">f8"), "f": values.copy("F")}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    sources = [{"file": "state.safetensors", "tensor": name} for name in state]
    sources += ["lone.safetensors", *({"file": f"{name}.npy"} for name in arrays)]
    tables = {f"t{i}": {"rows": 60, "ids": "index", "init_from": s} for i, s in enumerate(sources)}
    tables["keyed"] = {"rows": 50, "ids": "key", "init_from": "half.npy"}
    tensors = train_in(tmp_path, "run", config_of(tmp_path, tables, device))["tensors"]
    for i, source in enumerate(sources):
        np.testing.assert_equal(weights_of(tensors, f"t{i}")[:50], values, str(source))
        assert 0 < np.abs(weights_of(tensors, f"t{i}")[50:]).max() <= 0.001
    assert by_key(tensors, "keyed", "weight") == {key_of(i): values[i].tolist() for i in range(50)}


def test_every_sharding_placement_and_type_starts_from_the_same_rows(tmp_path, device):
    count, rows = 11000, 13000
    values, order = vectors(count), np.random.default_rng(0).permutation(count)
    np.save(tmp_path / "rows.npy", values)
    write_vectors(tmp_path / "rows.parquet", order, values[order], pa.list_(pa.float32()))
    cached = {"placement": "cached", "cache_fraction": 0.1}
    tables = {
        "row": {"ids": "index", "sharding": "row", "init_from": "rows.npy", **cached},
        "column": {"ids": "index", "sharding": "column", "dtype": "int8", "column_blocks": 2},
        "copies": {"ids": "modulo", "sharding": "replicated", "dtype": "bf16"},
        "hashed": {"sharding": "row", "placement": "host"},
        "keyed": {"ids": "key", "sharding": "row", "dtype": "fp16", **cached},
    }
    config = config_of(tmp_path, tables, device)
    config["table_defaults"] |= {"rows": rows, "init_from": "rows.parquet"}
    result = train_in(tmp_path, "run", config, ranks=3)
    tensors = result["tensors"]
    for name, slack in {"row": 0, "column": 200 / 64 / 510, "copies": 0}.items():
        np.testing.assert_allclose(weights_of(tensors, name)[:count], values, rtol=0, atol=slack)
        assert f"tables.{name}: {count} of its {rows} rows" in result["stderr"]
    assert by_key(tensors, "keyed", "weight") == {
        key_of(i): v.tolist() for i, v in enumerate(values)
    }
    first = {key_of(i) % rows: i for i in order[::-1]}
    np.testing.assert_equal(
        weights_of(tensors, "hashed")[list(first)], values[list(first.values())]
    )
    (warning,) = (text for text in result["warnings"] if "share a row" in text)
    assert f"tables.hashed: {count - len(first)} of the {count} ids" in warning


def test_only_a_fresh_start_reads_the_file_and_no_stored_model_names_it(tmp_path, device):
    source = tmp_path / "secret.parquet"
    write_vectors(source, list("abc"), vectors(3), pa.list_(pa.float32()))
    keys = {"rows": 9, "ids": "key", "init_from": source.name}
    config = config_of(
        tmp_path, {"item": keys, "fixed": keys | {"trainable": False}}, device, "abxy"
    )
    config["train"] = {"batch": 4, "epochs": 3}
    unbroken = train_in(tmp_path, "unbroken", config)
    start = dict(zip(map(key_of, "abc"), vectors(3).tolist(), strict=True))
    assert by_key(unbroken["tensors"], "fixed", "weight") == start
    trained = by_key(unbroken["tensors"], "item", "weight")
    assert trained.keys() == set(map(key_of, "abcxy"))
    assert trained[key_of("c")] == start[key_of("c")] and trained[key_of("a")] != start[key_of("a")]

    overrides = {"checkpoint.init_from": "unbroken", "train.max_steps": 0, "tables.more": keys}
    warm = train_in(tmp_path, "warm", config, overrides)
    assert by_key(warm["tensors"], "item", "weight") == trained
    assert by_key(warm["tensors"], "more", "weight") == start
    assert "tables.item.init_from is not read" in warm["stderr"]

    train_in(tmp_path, "run", config, {"train.max_steps": 1})
    source.unlink()
    words = ["train", "run/config.yaml", "--resume", "--json", "--set=train.max_steps=null"]
    assert json.loads(run(*words, cwd=tmp_path).stdout)["state_digest"] == unbroken["state_digest"]
    run("predict", "run", "train.csv", cwd=tmp_path)
    run("export", "run", "--out=export", cwd=tmp_path)
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "export").iterdir())


def test_a_frozen_keyed_table_needs_rows_from_somewhere(tmp_path):
    config = config_of(tmp_path, {"item": {"rows": 9, "ids": "key", "trainable": False}})
    path = tmp_path / "frozen.yaml"
    path.write_text(json.dumps(config))
    assert_says(
        run("train", path, cwd=tmp_path, status=2).stderr, "tables.item .* give it init_from"
    )


ROW = [0.5] * DIM


def columns(ids, values):
    return lambda path: write_vectors(path, ids, values)


def matrix(values):
    def write(path):
        with open(path, "wb") as file:
            np.save(file, values)

    return write


def state_dict(**tensors):
    named = {f"model.embedding_bags.{name}.weight": x for name, x in tensors.items()}
    return lambda path: safetensors.numpy.save_file(named, path)


def cut_to(size, write):
    def write_and_cut(path):
        write(path)
        path.write_bytes(path.read_bytes()[:size])

    return write_and_cut


BAD_FILES = {
    "absent": (lambda path: None, {}, "the file is missing"),
    "text": (lambda path: path.write_text("tea 0.1 0.2\n"), {}, "not a Parquet, safetensors or"),
    "no column": (lambda p: pq.write_table(pa.table({"id": [1], "v": [ROW]}), p), {}, "'vector'"),
    "short": (columns([1, 2], [ROW, ROW[1:]]), {}, "row 2, .*dim is 16, but the vector has 15"),
    "null value": (columns([1], [[None, *ROW[1:]]]), {}, "row 1, .*15 values that are not null"),
    "null vector": (columns([1, 2], [ROW, None]), {}, "row 2, .*the vector is null"),
    "null id": (columns([1, None], [ROW] * 2), {}, "row 2, column 'id': the id is null"),
    "bag": (columns(["a|b"], [ROW]), {}, "row 1, column 'id': .* bag of 2 ids"),
    "words": (columns([1], [["0.5"] * DIM]), {}, "lists of floats"),
    "twice": (columns(["7", "b", "7.0"], [ROW] * 3), {}, "rows 1 and 3 have the same id"),
    "twice hashed": (columns([7, 7], [ROW] * 2), {"ids": "hash"}, "rows 1 and 2 have the same id"),
    "nan": (columns([1, 2], [ROW, [np.nan] * DIM]), {}, "row 2: nan cannot be stored in fp32"),
    "huge": (columns([1], [[7e4] * DIM]), {"dtype": "fp16"}, "70000 cannot be stored in fp16"),
    "outside": (columns([1, 9], [ROW] * 2), {"ids": "index"}, "row 2, .*'9' is outside table"),
    "too many": (matrix(vectors(10)), {}, "10 vectors, and the table only 9 rows; raise `rows` to"),
    "uneven": (matrix(vectors(8192)), {"rows": 8192}, "not all 8192 ids .* `rows` to 9012"),
    "empty": (matrix(vectors(0)), {}, "has no rows"),
    "narrow": (matrix(vectors(3)[:, :4]), {}, "dim is 16, but the matrix is 3 x 4"),
    "integers": (matrix(np.ones((3, DIM), int)), {}, "must hold floats"),
    "infinite": (matrix(np.full((2, DIM), np.inf, "f2")), {"ids": "index"}, "row 0: inf cannot"),
    "which": (state_dict(a=vectors(1), b=vectors(1)), {}, "`tensor` must say .* model.embedding"),
    "misnamed": (
        state_dict(item=vectors(1), user=vectors(1)),
        {"init_from": {"file": "rows", "tensor": "embedding_bags.user.weight"}},
        r"did you mean model.embedding_bags.user.weight\?",
    ),
    "codes": (state_dict(a=np.ones((2, DIM), "i1")), {}, "type 'I8'"),
    "flat": (state_dict(a=np.ones(DIM, "f4")), {}, r"shape \[16\]"),
    "cut parquet": (cut_to(-9, columns([1], [ROW])), {}, "cut off"),
    "cut npy": (cut_to(-9, matrix(vectors(3))), {}, "cut off"),
    "cut tensor": (cut_to(-9, state_dict(a=vectors(3))), {}, "cut off"),
    "cut header": (cut_to(30, state_dict(a=vectors(3))), {}, "cut off"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name):
    write, keys, cause = BAD_FILES[name]
    write(tmp_path / "rows")
    table = {"rows": 9, "ids": "key", "init_from": "rows"} | keys
    path = write_config(tmp_path, config_of(tmp_path, {"item": table}))
    ranks = 2 if name in ("twice", "nan") else 1  # Only one of them finds the fault.
    done = run("train", path, *set_flags({"output": "run"}), cwd=tmp_path, ranks=ranks, status=2)
    assert_says(done.stderr, rf"tables.item.init_from: .*{tmp_path}/rows")
    assert_says(done.stderr, cause)
    assert not list(tmp_path.glob("run/checkpoints/*"))

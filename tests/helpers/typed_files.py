"""Data files as pyarrow and NumPy write them, and tiny models to tell two readings apart."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from programs import run, set_flags, train, write_config
from pyarrow import orc

MLPERF_BAGS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]


def tiny_model(data, tables, **table_defaults):
    return {
        "device": "cpu",
        "data": {"label": "label", "shuffle": 50, **data},
        "table_defaults": {"rows": 1009, "dim": 2, **table_defaults},
        "tables": tables if isinstance(tables, dict) else {name: {} for name in tables},
        "model": {"interaction": "concat", "top": [4]},
        "optimizer": {"sparse": {"name": "sgd", "lr": 0.1}, "dense": {"name": "adam", "lr": 0.01}},
        "train": {"batch": 32},
        "checkpoint": {"enabled": False},
    }


def digest(folder, config, files, overrides=None, **options):
    """Any other value, id or order in the data gives another."""
    result = train(folder, config, {"data.train": files, **(overrides or {})}, **options)
    assert result["train_loss"] > 0
    return result["state_digest"]


def refusal(folder, config, overrides=None, command="train", **options):
    path = write_config(folder, config)
    return run(command, path, *set_flags(overrides or {}), cwd=folder, status=2, **options).stderr


def write_arrow(table, path, compression=None, rows=None, stream=False):
    start = pa.ipc.new_stream if stream else pa.ipc.new_file
    with start(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(table, rows)


def write_orc(table, path, compression=None, rows=None):
    """With `rows`, each stripe has so many, and text is in dictionaries."""
    small = {"batch_size": rows, "stripe_size": 1, "dictionary_key_size_threshold": 1}
    orc.write_table(table, path, compression=compression or "uncompressed", **small if rows else {})


def write_parquet(table, path, compression=None, rows=None):
    pq.write_table(table, path, compression=compression, row_group_size=rows)


TABLE_WRITERS = {
    "parquet": write_parquet,
    "orc": write_orc,
    "arrow": write_arrow,
    "arrows": functools.partial(write_arrow, stream=True),
}


def criteo_arrays(rows, bags, numerics=13, seed=0):
    """Labels, numeric values and a matrix of ids for each bag."""
    draw = np.random.default_rng(seed)
    return (
        draw.integers(0, 2, (rows, 1), dtype=np.int32),
        draw.normal(0, 2, (rows, numerics)).astype(np.float32),
        [draw.integers(-(2**31), 2**31, (rows, bag), dtype=np.int32) for bag in bags],
    )


def criteo_model(data, numerics=13, id_columns=26, **table_defaults):
    numeric = [f"I{i + 1}" for i in range(numerics)]
    tables = [f"C{i + 1}" for i in range(id_columns)]
    return tiny_model({"numeric": numeric, **data}, tables, **table_defaults)


def write_as_text(path, labels, dense, bags):
    names = ["label", *(f"I{i + 1}" for i in range(dense.shape[1]))]
    lines = [",".join(names + [f"C{i + 1}" for i in range(len(bags))])]
    for row in range(len(labels)):
        ids = ("|".join(map(str, bag[row])) for bag in bags)
        lines.append(",".join([str(labels[row, 0]), *map(str, dense[row]), *ids]))
    path.write_text("\n".join(lines) + "\n")


def write_day(prefix, labels, dense, bags, multi_hot=False):
    np.save(f"{prefix}_labels.npy", labels)
    np.save(f"{prefix}_dense.npy", dense)
    if multi_hot:
        np.savez(f"{prefix}_sparse_multi_hot.npz", **{str(i): bag for i, bag in enumerate(bags)})
    else:
        np.save(f"{prefix}_sparse.npy", np.hstack(bags))


def write_raw(path, labels, dense, bags):
    np.hstack([array.view(np.uint32) for array in (labels, dense, *bags)]).tofile(path)

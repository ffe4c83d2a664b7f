"""A generated log with Criteo's columns and a planted signal, partly in pairs of ids."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml
from harness import ROOT

NUMERIC_COLUMNS = 13
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
TABLES = yaml.safe_load((ROOT / "configs/bench/dlrm.yaml").read_text())["tables"]


def effect(ids, salt):
    """A fixed number in (-1, 1) for each id."""
    x = (ids + np.uint64(salt * 1_000_003)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (x >> np.uint64(40)).astype(np.float32) / 2**23 - 1


def tokens(ids):
    """Eight hex digits for each id."""
    words = ids * np.uint64(2654435761)
    digits = HEX[(words[:, None] >> np.arange(28, -1, -4, dtype=np.uint64)) & np.uint64(15)]
    offsets = np.arange(len(ids) + 1, dtype=np.int32) * 8
    return pa.StringArray.from_buffers(len(ids), pa.py_buffer(offsets), pa.py_buffer(digits))


def draw_part(seed, rows):
    rng = np.random.default_rng(seed)
    counts = [np.exp(rng.uniform(0, 6, rows)).astype(np.int32) for _ in range(NUMERIC_COLUMNS)]
    ids = [((t["rows"] + 1) ** rng.random(rows) - 1).astype(np.uint64) for t in TABLES.values()]
    logit = 0.1 * np.log1p(counts[0]) - 1.6 + sum(0.3 * effect(x, t) for t, x in enumerate(ids))
    logit += sum(effect(ids[t], 50 + t) * effect(ids[t + 3], 80 + t) for t in range(2, 23, 3))
    columns = {"label": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int8)}
    columns |= {f"I{i}": values for i, values in enumerate(counts, 1)}
    columns |= {name: tokens(values) for name, values in zip(TABLES, ids, strict=True)}
    return pa.table(columns)


def write_part(path, seed, rows):
    pyarrow.parquet.write_table(draw_part(seed, rows), path)


def write_log(folder, files=16, rows=1_000_000):
    """Returns the `data` section of a config for it."""
    (folder / "train").mkdir()
    paths = [folder / "eval.parquet", *(folder / f"train/part_{i}.parquet" for i in range(files))]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_part, paths, range(files + 1), [rows // 2] + [rows] * files))
    numeric = [f"I{i + 1}" for i in range(NUMERIC_COLUMNS)]
    return {
        "train": str(folder / "train"),
        "eval": str(paths[0]),
        "label": "label",
        "numeric": numeric,
    }

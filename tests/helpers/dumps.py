"""Runs dump_run, and joins the shards that it writes into whole tensors."""

import json
from collections import defaultdict

import numpy as np
from programs import run, write_config

STORED = {"fp32": np.float32, "fp16": np.float16, "bf16": np.uint16, "uint8": np.uint8}


def read_tensors(folder, moment):
    """Also checks that the shards leave no gap, and that copies on several ranks are equal."""
    shards = defaultdict(list)
    for path in folder.glob(f"{moment}.*"):
        _, _, *place, dtype, name = path.name.split(".", 7)
        row, col, rows, cols = map(int, place)
        values = np.fromfile(path, STORED[dtype]).reshape(rows, cols)
        if dtype == "bf16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        shards[name].append((slice(row, row + rows), slice(col, col + cols), values))
    tensors = {}
    for name, parts in shards.items():
        whole = np.full([max(part[axis].stop for part in parts) for axis in (0, 1)], np.nan)
        for rows, cols, values in parts:
            whole[rows, cols] = values
        assert np.isfinite(whole).all(), name
        assert all((whole[rows, cols] == values).all() for rows, cols, values in parts), name
        tensors[name] = whole
    return tensors


def dump_run(folder, config, ranks=1, plan_seed=None, graph=None):
    """Returns the result, and the tensors before and after."""
    out = folder / f"dump-{len(list(folder.glob('dump-*')))}"
    out.mkdir()
    if graph:
        (out / "graph.json").write_text(json.dumps(graph))
    seed = [] if plan_seed is None else [plan_seed]
    done = run(write_config(folder, config), out, *seed, program="dump_run", ranks=ranks)
    return json.loads(done.stdout), read_tensors(out, "before"), read_tensors(out, "after")


def dump_negatives(folder, config, steps):
    """By next_item task and by step: the keys, or else the rows, that were drawn."""
    path = write_config(folder, config)
    return json.loads(run(path, "--negatives", steps, program="dump_run", cwd=folder).stdout)

"""Reads checkpoints that have keyed tables, with NumPy and the safetensors package."""

import json
import re

import numpy as np
import safetensors
import xxhash
from programs import train

# A bf16 value is read as its bits.
TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1", "U32": "<u4", "U64": "<u8"}


def key_of(id_):
    return xxhash.xxh3_64_intdigest(str(id_).encode())


def read_stored(folder):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    files = {
        file["name"]: dict(safetensors.deserialize((folder / file["name"]).read_bytes()))
        for file in manifest["files"]
    }
    tensors = {}
    for tensor in manifest["tensors"]:
        whole = tensors[tensor["name"]] = np.zeros(tensor["shape"], TYPES[tensor["dtype"]])
        for piece in tensor["pieces"]:
            (row, col), (rows, cols) = piece["start"], piece["shape"]
            values = np.frombuffer(files[piece["file"]][tensor["name"]]["data"], whole.dtype)
            whole[row : row + rows, col : col + cols] = values.reshape(rows, cols)
    return tensors


def by_key(tensors, table, part):
    """A tensor of a keyed table, as a dictionary of lists."""
    keys = tensors[f"tables.{table}.keys"][:, 0].tolist()
    return dict(zip(keys, tensors[f"tables.{table}.{part}"].tolist(), strict=True))


def weights_of(tensors, table):
    weights = tensors[f"tables.{table}.weight"]
    if weights.dtype == np.uint16:
        return (weights.astype(np.uint32) << 16).view(np.float32)
    if weights.dtype == np.uint8:
        scale, bias = (tensors[f"tables.{table}.{part}"] for part in ("scale", "bias"))
        width = weights.shape[1] // scale.shape[1]
        return weights * scale.repeat(width, 1) + bias.repeat(width, 1)
    return weights.astype(np.float32)


def train_in(folder, name, config, overrides=None, **options):
    """Trains the run folder/name, and adds its last checkpoint's "tensors" to the result."""
    result = train(folder, config, {"output": name, **(overrides or {})}, **options)
    return result | {"tensors": read_stored(folder / name / "last")}


def assert_says(text, pattern):
    assert re.search(pattern, text), text

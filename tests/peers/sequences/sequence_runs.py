"""Starts Shoal and the float64 model from the same weights, and measures how far they part."""

import json
import re
import struct

import numpy as np
import pyarrow.parquet as pq
import xxhash
from dumps import dump_negatives
from keyed_runs import read_stored, train_in
from programs import ROOT, run
from sequence_model import SequenceModel


def overwrite(checkpoint, tensors):
    """Replaces fp32 tensors in a small checkpoint of one rank, and mends its checksums."""
    docs, page = {}, (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n([^`]*def manifest_checksum[^`]*)```", page)[1], docs)
    manifest = json.loads((checkpoint / "manifest.json").read_bytes())
    for file in manifest["files"]:
        data = bytearray((checkpoint / file["name"]).read_bytes())
        start = 8 + struct.unpack_from("<Q", data)[0]
        for name, entry in json.loads(data[8:start]).items():
            if name in tensors:
                first, end = (start + offset for offset in entry["data_offsets"])
                data[first:end] = (
                    np.broadcast_to(tensors[name], entry["shape"]).astype("<f4").tobytes()
                )
        (checkpoint / file["name"]).write_bytes(data)
        size = file["chunk_bytes"]
        chunks = (data[first : first + size] for first in range(0, len(data), size))
        file["checksums"] = [xxhash.xxh3_64_hexdigest(chunk) for chunk in chunks]
    manifest["checksum"] = docs["manifest_checksum"](manifest)
    (checkpoint / "manifest.json").write_text(json.dumps(manifest))


def untrained(folder, config):
    """The initial tensors, which folder/start also gets."""
    overrides = {"train.max_steps": 0, "device": "cpu", "model.precision": "fp32"}
    return train_in(folder, "start", config, overrides)["tensors"]


def start_lively(folder, config):
    """Makes `config` start from weights with which every term counts, and returns all tensors.

    At its own initial values, HSTU's SiLUs are all but linear and its biases are 0, and the scores
    of a target attention, which is named `interest`, are little more than their biases.
    """
    random, changed = np.random.default_rng(0), {}
    for name, x in untrained(folder, config).items():
        if re.fullmatch(r"dense\..*\.[uvqk]\.weight", name):
            changed[name] = random.normal(0, x.shape[1] ** -0.5, x.shape)
        elif re.fullmatch(r"dense\.interest\..*\.weight", name):
            changed[name] = 1.5 * x
        elif re.fullmatch(r"dense\..*\.(bias|scale)", name):
            changed[name] = x + random.normal(0, 0.2, x.shape)
    overwrite(folder / "start/last", changed)
    config["checkpoint"] = {"init_from": "start/last"}
    return read_stored(folder / "start/last")


def batches_of(config, records):
    size = config["train"]["batch"]
    return [records[first : first + size] for first in range(0, len(records), size)]


def negatives_of(folder, config, train):
    """They are those of one CPU, so any other run that matches the reference drew the same."""
    if all(task.get("loss") != "next_item" for task in config["tasks"].values()):
        return None
    return dump_negatives(folder, config | {"device": "cpu"}, len(batches_of(config, train)))


def trained_peer(config, before, train, negatives, model=SequenceModel, cut=None):
    """Its `train_loss` is the mean over the samples, as Shoal's is."""
    peer = model(config, before, train, negatives)
    peer.cut, batches = cut, batches_of(config, train)
    losses = [len(records) * peer.step(records, t) for t, records in enumerate(batches, 1)]
    peer.train_loss = sum(losses) / len(train)
    return peer


def embed(folder, model, block, data, device, *flags, ranks=1):
    words = ["embed", model, data, f"--block={block}", "--out=vectors.parquet", *flags]
    run(*words, f"--set=device={device}", cwd=folder, ranks=ranks)
    return np.array(pq.read_table(folder / "vectors.parquet")["vector"].to_pylist(), np.float32)

"""configs/mlperf_dcnv2.yaml and the commands of docs/reference/migrating.md, on generated files."""

import json
import math

import numpy as np
from programs import ROOT, run, set_flags

RECIPE = ROOT / "configs" / "mlperf_dcnv2.yaml"
BAGS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
RECORD = np.dtype([("label", "<i4"), ("numeric", "<f4", 13), ("ids", "<u4", sum(BAGS))])
RAW_FILES = {"data.train": "train_data.bin", "data.eval": "val_data.bin"}


def write_both_layouts(folder):
    """Days 0 to 22 to train on and day 23 to evaluate, each of 8 samples."""
    draw = np.random.default_rng(1)
    days = np.zeros((24, 8), RECORD)
    days["label"] = np.arange(8) % 2
    days["numeric"] = np.log(3 + draw.integers(100, size=days["numeric"].shape))
    days["ids"] = draw.integers(40_000_000, size=days["ids"].shape)
    days[:23].tofile(folder / "train_data.bin")
    days[23].tofile(folder / "val_data.bin")
    for number, day in enumerate(days):
        np.save(folder / f"day_{number}_labels.npy", day["label"][:, None])
        np.save(folder / f"day_{number}_dense.npy", day["numeric"])
        bags = np.split(day["ids"].astype(np.int32), np.cumsum(BAGS)[:-1], axis=1)
        members = {str(feature): ids for feature, ids in enumerate(bags)}
        np.savez(folder / f"day_{number}_sparse_multi_hot.npz", **members)


def test_the_recipe_trains_the_same_model_from_either_layout(tmp_path):
    write_both_layouts(tmp_path)
    assert (tmp_path / "val_data.bin").stat().st_size == 8 * 912
    small = {f"tables.C{feature}.rows": 101 for feature in range(1, 27)}
    small |= {"train.batch": 64, "device": "cpu", "checkpoint.enabled": False}
    small["train.stop_at_auc"] = None
    numpy_files = {
        "data.format": "torchrec_npy",
        "data.raw": None,
        "data.train": ["day_?_dense.npy", "day_1?_dense.npy", "day_2[0-2]_dense.npy"],
        "data.eval": "day_23_dense.npy",
    }
    raw, numpy, untrained = (
        json.loads(run("train", RECIPE, "--json", *set_flags(small | more), cwd=tmp_path).stdout)
        for more in (RAW_FILES, numpy_files, RAW_FILES | {"train.max_steps": 0})
    )
    assert (raw["steps"], raw["samples"], raw["eval"]["samples"]) == (3, 184, 8)
    assert math.isfinite(raw["train_loss"])
    assert raw["state_digest"] == numpy["state_digest"] != untrained["state_digest"]
    assert raw["eval"] == numpy["eval"]


def test_the_recipe_fits_eight_gpus_at_its_full_size(tmp_path):
    write_both_layouts(tmp_path)
    flags = set_flags(RAW_FILES | {"cluster.device_memory": "80GB"})
    plan = json.loads(run("plan", RECIPE, "--ranks=8", "--json", *flags, cwd=tmp_path).stdout)
    assert {table["placement"] for table in plan["tables"].values()} == {"device"}
    assert sum(rank["device_bytes"] for rank in plan["ranks"]) > 204_184_588 * 128 * 8

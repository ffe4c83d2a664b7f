"""Ten times the rows, files or row width stay within the memory that `shoal plan` counts."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import BIN, run, write_config
from typed_files import criteo_arrays, criteo_model, write_day, write_raw

BAG = 24
# A process starts with the peak of the one that forked it, so that one must be small.
MEASURE = """import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)"""


def peak_mb(folder, *args):
    command = [sys.executable, "-c", MEASURE, BIN / "shoal", *args]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) / 1000


def write_data(folder, layout, rows):
    """Returns a config for the file, of which a hundredth is held out."""
    labels, dense, (ids,) = arrays = criteo_arrays(rows, [BAG], 1)
    data = {"train": "a", "holdout": 0.01, "shuffle": 5000, "lanes": 2}
    if layout == "zstd":
        line = f"1,2,3,{'x' * 4 * BAG}\n".encode()
        with pa.output_stream(folder / "a", compression="zstd") as file:
            file.write(b"label,I1,C1,note\n" + line * rows)
    elif layout == "parquet":
        bags = pa.ListArray.from_arrays(np.arange(rows + 1) * BAG, ids.ravel())
        table = pa.table({"label": labels[:, 0], "I1": dense[:, 0], "C1": bags})
        pq.write_table(table, folder / "a", row_group_size=rows, use_dictionary=False)
    elif layout == "npz":
        write_day(folder / "a", *arrays, multi_hot=True)
        data["train"] = "a_dense.npy"
    else:
        write_raw(folder / "a", *arrays)
        data.update({"format": "hugectr_raw", "raw": {"bags": [BAG]}})
    config = criteo_model(data, 1, 1, dim=1, ids="modulo")
    config["train"]["batch"] = 2048
    if layout != "shoal":
        return write_config(folder, config)
    run("convert", write_config(folder, config), "--out", folder / "fast")
    return folder / "fast/config.yaml"


@pytest.mark.parametrize("layout", ["parquet", "raw"])
def test_the_plan_counts_the_lanes_of_large_data(tmp_path, layout):
    empty = peak_mb(tmp_path, "train", write_packed_log(tmp_path / "small", 100))
    command = [write_data(tmp_path, layout, 1_000_000), "--set=data.lanes=auto"]
    planned = json.loads(run("plan", *command, "--json").stdout)["ranks"][0]["host_bytes"] / 1e6
    assert peak_mb(tmp_path, "train", *command) < empty + planned + 10


@pytest.mark.parametrize("layout", ["zstd", "parquet", "npz", "raw", "shoal"])
def test_peak_memory_does_not_follow_the_file(tmp_path, layout):
    peaks = []
    for rows in (150_000, 1_500_000):  # Which differ by 140 MB.
        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            peaks.append(peak_mb(folder, "train", write_data(Path(folder), layout, rows)))
    assert peaks[1] < peaks[0] + 25


def write_packed_log(folder, rows, files=1, note_bytes=1, bag=1):
    folder.mkdir()
    line = f"1,2,{'|'.join(['3'] * bag)},{'x' * note_bytes}\n".encode()
    member = pa.compress(line * (rows // 100), "zstd", asbytes=True)
    for number in range(files):
        start = pa.compress(f"label,I1,C1,note\n0,{number},3,\n".encode(), "zstd", asbytes=True)
        (folder / f"{number}.csv.zst").write_bytes(start + member * 100)
    config = criteo_model({"train": "*.zst"}, 1, 1, dim=1, ids="modulo")
    config["data"].pop("shuffle", None)
    return write_config(folder, config | {"train": {"batch": 1024, "max_steps": 100}})


@pytest.mark.parametrize(
    "log",
    [
        {"rows": 10_000_000, "bag": 200},  # 8 GB of ids.
        {"rows": 100, "files": 1000},
        {"rows": 50_000, "note_bytes": 10_000},
        {"rows": 500, "note_bytes": 1_000_000},
    ],
    ids=["rows", "files", "width", "megabyte_rows"],
)
def test_peak_memory_stays_within_the_plan(tmp_path, log):
    empty = peak_mb(tmp_path, "train", write_packed_log(tmp_path / "small", 100))
    config = write_packed_log(tmp_path / "large", **log)
    planned = json.loads(run("plan", config, "--json").stdout)["ranks"][0]["host_bytes"] / 1e6
    assert planned < (750 if "bag" in log else 150)
    assert peak_mb(tmp_path, "train", config) < empty + planned + 10


def test_a_budget_too_small_for_the_window_is_refused(tmp_path):
    config = write_packed_log(tmp_path / "log", 1_000_000, bag=100)
    flags = ["--set=cluster.host_memory=300MB"]
    assert "data.shuffle" in run("train", config, *flags, cwd=tmp_path, status=2).stderr
    run("plan", config, *flags, "--set=data.shuffle=100000")


def test_the_plan_counts_the_window_of_a_zstd_file(tmp_path):
    config = write_packed_log(tmp_path / "log", 100)
    text = b"label,I1,C1\n" + b"1,2,3\n" * 100
    planned = []
    for window_log in (20, 27):  # The second is that of `zstd --long`.
        header = b"\x28\xb5\x2f\xfd\x00" + bytes([window_log - 10 << 3])
        last_raw_block = (len(text) << 3 | 1).to_bytes(3, "little")
        (config.parent / "0.csv.zst").write_bytes(header + last_raw_block + text)
        planned.append(json.loads(run("plan", config, "--json").stdout)["ranks"][0]["host_bytes"])
    assert planned[1] - planned[0] == pytest.approx(2**27 - 2**20, abs=2)

"""However large a file's rows are once unpacked, reading them takes a bounded amount of memory."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from programs import BIN, write_config
from test_reader_memory import MEASURE
from typed_files import TABLE_WRITERS, tiny_model

ROWS = 1000
NOTE = "x" * 300_000  # So the notes come to 300 MB.


def write_notes(path, layout, note):
    labels, ids = [i % 3 % 2 for i in range(ROWS)], [i % 7 for i in range(ROWS)]
    if layout in TABLE_WRITERS:
        notes = pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int8), [note])
        notes = notes if layout == "parquet" else notes.dictionary_decode()
        table = pa.table({"label": labels, "id": ids, "note": notes})
        return TABLE_WRITERS[layout](table, path, "zstd", ROWS)
    with pa.output_stream(path, compression="zstd") as file:
        file.write(b"label,id,note\n")
        for label, number in zip(labels, ids, strict=True):
            file.write(f"{label},{number},{note}\n".encode())


def peak_in_mb(folder, *args):
    command = [sys.executable, "-c", MEASURE, BIN / "shoal", *args]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) / 1000


@pytest.mark.parametrize("layout", ["csv", "parquet", "orc"])
def test_init_holds_few_long_cells_at_a_time(tmp_path, layout):
    peaks = []
    for name, note in [("short", "x"), ("long", NOTE)]:
        write_notes(tmp_path / name, layout, note)
        flags = ["--label=label", "--scan-rows=20", f"--out={name}.yaml"]
        peaks.append(peak_in_mb(tmp_path, "init", name, *flags))
    assert peaks[1] < peaks[0] + 100


@pytest.mark.parametrize("layout", TABLE_WRITERS)
def test_an_unused_column_takes_no_memory(tmp_path, layout):
    peaks = []
    for name, note in [("short", "x"), ("long", NOTE)]:
        write_notes(tmp_path / name, layout, note)
        config = write_config(tmp_path, tiny_model({"train": name}, ["id"]))
        peaks.append(peak_in_mb(tmp_path, "train", config))
    assert peaks[1] < peaks[0] + 25

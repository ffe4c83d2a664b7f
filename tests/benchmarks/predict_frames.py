"""Times model.predict on an Arrow table against `shoal predict` on the same rows as Parquet.

The log has Criteo's columns, and the model is the one that `fit` chooses. Both times include
loading the model. Only the program's includes starting a process, with its device, and writing
Parquet; the last column leaves the start out, by subtracting the program's time for 1,000 rows
from its own time and the call's from the call's.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pyarrow.parquet as pq
from criteo_like import draw_part

os.environ.setdefault("SHOAL_LIBRARY", str(harness.BIN.parent / "lib" / "libshoal.so"))
sys.path.insert(0, str(harness.ROOT / "python"))

import shoal  # noqa: E402


def median_seconds(work, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def time_both(model, table, folder, args):
    rows, out = folder / "rows.parquet", folder / "predictions.parquet"
    pq.write_table(table, rows)

    def run_program():
        harness.shoal("predict", model.path, rows, "--out", out, f"--set=device={args.device}")

    run_program()
    expected = pq.read_table(out)["prediction"].to_numpy()
    np.testing.assert_allclose(model.predict(table), expected, rtol=0, atol=1e-6)
    return (
        median_seconds(run_program, args.repeats),
        median_seconds(lambda: model.predict(table), args.repeats),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        overrides = {"device": args.device, "train.batch": 4096, "train.max_steps": 10}
        training = draw_part(0, min(args.rows, 100_000))
        model = shoal.fit(training, "label", overrides=overrides, output=folder / "run")
        table = draw_part(1, args.rows)
        program, call = time_both(model, table, folder, args)
        program_start, call_start = time_both(model, table[:1000], folder, args)
    net = (program - program_start) / (call - call_start)
    harness.print_header(
        "Device", "Rows", "shoal predict, s", "model.predict, s", "Ratio of speeds", "Without start"
    )
    harness.print_row(args.device, args.rows, program, call, program / call, net)


if __name__ == "__main__":
    main()

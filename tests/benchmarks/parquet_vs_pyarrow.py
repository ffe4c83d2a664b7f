"""Times Shoal's Parquet reader against pyarrow's read_table, on the same cores.

Shoal also hashes every id, transforms every number and packs batches. The files have Criteo's
columns, as pyarrow writes them by default, with the ids as hex text or as integers.
"""

import argparse
import os
import statistics
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from harness import BIN, json_lines

TABLE_ROWS = 10_000_019  # As in reader_bench.
# Distinct values in the columns of Criteo's terabyte log, capped at 40M.
DISTINCT = [
    *(40_000_000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40_000_000, 3067956, 405282, 10),
    *(2209, 11938, 155, 4, 976, 14, 40_000_000, 40_000_000, 40_000_000, 590152, 12973, 108, 36),
]


def criteo_like(rows, as_text):
    draw = np.random.default_rng(0)
    columns = {"label": (draw.random(rows) < 0.03).astype(np.int32)}
    for i in range(13):
        counts = (30_000 ** draw.random(rows) ** 2).astype(np.int32) - 1
        columns[f"I{i + 1}"] = pa.array(counts, mask=draw.random(rows) < 1 / 6)
    for i, distinct in enumerate(DISTINCT):
        ids = ((distinct + 1.0) ** draw.random(rows)).astype(np.uint32) * np.uint32(2654435761)
        if as_text:
            ids = np.frombuffer(ids.tobytes().hex().encode(), "S8")
        column = pa.array(ids, mask=draw.random(rows) < 0.04)
        columns[f"C{i + 1}"] = column.cast(pa.string() if as_text else pa.int64())
    return pa.table(columns)


def sum_of_rows(table):
    total = 0
    for i in range(len(DISTINCT)):
        values, counts = pc.value_counts(table[f"C{i + 1}"].drop_null()).flatten()
        for value, count in zip(values.to_pylist(), counts.to_pylist(), strict=True):
            total += xxhash.xxh3_64_intdigest(str(value).encode()) % TABLE_ROWS * count
    return total


def pyarrow_seconds(path, threads):
    pa.set_cpu_count(threads)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        pq.read_table(path, use_threads=threads > 1)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def pin(cores):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    print("| Ids | Threads | pyarrow, M rows/s | Shoal | Ratio | Shoal, shuffled | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in ("Text", "Integers"):
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            table = criteo_like(args.rows, as_text=name == "Text")
            pq.write_table(table, file.name)
            expected = sum_of_rows(table)
            for threads in args.threads:
                pin(cores[:threads])
                [ours] = json_lines(BIN / "reader_bench", file.name, threads)
                assert (ours["samples"], ours["id_sum"]) == (args.rows, expected)
                theirs = pyarrow_seconds(file.name, threads)
                cells = [name, str(threads), f"{args.rows / theirs / 1e6:.2f}"]
                for seconds in (ours["seconds"], ours["shuffled_seconds"]):
                    cells += [f"{args.rows / seconds / 1e6:.2f}", f"{theirs / seconds:.2f}"]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

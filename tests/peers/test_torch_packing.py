"""On either device, packed rows are PyTorch's byte for byte, and its embedding bags read them."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from programs import ROOT, run

BITS = {"int8": 8, "int4": 4, "int2": 2}
DIMS = [4, 8, 12, 16, 20, 36, 64, 100, 128, 256, 516, 2048, 4096]


def torch_op(row_type, name):
    width = "byte" if row_type == "int8" else f"{BITS[row_type]}bit"
    return getattr(torch.ops.quantized, f"embedding_bag_{width}_{name}")


def torch_pack(row_type, values):
    """PyTorch gets more than two dimensions right only at 8 bits."""
    rows = values if row_type == "int8" else values.reshape(-1, values.shape[-1])
    packed = torch_op(row_type, "prepack")(torch.from_numpy(rows))
    return packed.numpy().reshape(*values.shape[:-1], -1)


@pytest.fixture
def shoal(tmp_path, device):
    """Runs jobs, whose arrays travel as files, and returns the array that each gives."""
    paths = (str(tmp_path / f"{number}.bin") for number in itertools.count())

    def save(array):
        array.tofile(path := next(paths))
        return path

    def run_jobs(jobs, dtype):
        jobs = [{**job, "output": next(paths)} for job in jobs]
        (tmp_path / "jobs.json").write_text(json.dumps(jobs, default=save))
        run(device, tmp_path / "jobs.json", program="run_packed")
        return [np.fromfile(job["output"], dtype) for job in jobs]

    return run_jobs


@pytest.fixture
def random():
    return np.random.default_rng(17)


def pack(shoal, typed_tables):
    jobs = [{"op": "pack", "type": t, "dim": x.shape[-1], "input": x} for t, x in typed_tables]
    results = zip(typed_tables, shoal(jobs, np.uint8), strict=True)
    return [packed.reshape(*values.shape[:-1], -1) for (_, values), packed in results]


def assert_like_torch(shoal, row_type, tables):
    tables = [table.astype(np.float32) for table in tables]
    ours = pack(shoal, [(row_type, table) for table in tables])
    jobs = []
    for table, packed in zip(tables, ours, strict=True):
        np.testing.assert_array_equal(packed, torch_pack(row_type, table), str(table.shape))
        jobs.append({"op": "unpack", "type": row_type, "dim": table.shape[-1], "input": packed})
    for packed, values in zip(ours, shoal(jobs, np.float32), strict=True):
        theirs = torch_op(row_type, "unpack")(torch.from_numpy(packed).flatten(0, -2))
        np.testing.assert_array_equal(values, theirs.flatten().numpy(), str(packed.shape))


def draw_rows(random, *shape):
    """Each row has a centre and a spread of its own."""
    centre, spread = 10 ** random.uniform(-9, 3, (2, *shape[:-1], 1))
    return centre * random.normal(size=centre.shape) + spread * random.normal(size=shape)


@pytest.mark.parametrize("row_type", BITS)
def test_random_rows(shoal, random, row_type):
    dims = DIMS + {"int8": [1, 2, 3, 7, 33, 4095], "int4": [2, 6, 34, 4094], "int2": []}[row_type]
    assert_like_torch(shoal, row_type, [draw_rows(random, 200_000 // dim, dim) for dim in dims])


@pytest.mark.parametrize("row_type", BITS)
def test_three_dimensions(shoal, random, row_type):
    assert_like_torch(shoal, row_type, [draw_rows(random, 10, 80, dim) for dim in (128, 256, 512)])


@pytest.mark.parametrize("row_type", BITS)
def test_rows_with_little_or_no_range(shoal, random, row_type):
    def rows(dim):
        constants = np.outer([0, -0.0, 0.3, -0.3, 1e-40, 65504, -65519], np.ones(dim))
        # These straddle the least scale that fp16 holds.
        ranges = np.append([1e-9, 1e-38], 2.0**-25 * np.arange(1, 50))
        return np.vstack([constants, np.outer(ranges, random.permutation(np.linspace(0, 1, dim)))])

    assert_like_torch(shoal, row_type, [rows(dim) for dim in DIMS])


@pytest.mark.parametrize("row_type", BITS)
def test_values_at_and_beside_ties(shoal, random, row_type):
    """A fused multiply-add, or a division in place of the product, would round these otherwise."""
    top = 2 ** BITS[row_type] - 1

    def rows(dim):
        codes = random.integers(0, top, (500, dim)) + 0.5
        codes[:, :2] = 0, top
        steps = np.append(1, random.uniform(0.01, 2, 499)).astype(np.float16)
        values = (codes * steps[:, None]).astype(np.float32)
        nudges = random.integers(-1, 2, values.shape, dtype=np.int32) * (codes % 1 > 0)
        return (values.view(np.int32) + nudges).view(np.float32)

    assert_like_torch(shoal, row_type, [rows(dim) for dim in (4, 44, 128)])


@pytest.mark.parametrize("row_type", BITS)
def test_zeros_of_both_signs(shoal, random, row_type):
    choices = [[0.0, -0.0], [0.0, -0.0, -1], [0.0, -0.0, 1], [0.0, -0.0, *range(1, 30)]]
    tables = [random.choice(values, (100, dim)) for values in choices for dim in DIMS[:9]]
    assert_like_torch(shoal, row_type, tables)


@pytest.mark.parametrize("row_type", ["int4", "int2"])
def test_zero_codes_fill_a_last_byte_that_torch_refuses(shoal, random, row_type):
    per_byte = 8 // BITS[row_type]
    dims = [dim for dim in (1, 2, 3, 5, 34, 127, 4095) if dim % per_byte]
    tables = [draw_rows(random, 50, dim).astype(np.float32) for dim in dims]
    for table, ours in zip(tables, pack(shoal, [(row_type, x) for x in tables]), strict=True):
        used = table.shape[1] % per_byte
        theirs = torch_pack(row_type, np.pad(table, [(0, 0), (0, per_byte - used)], "edge"))
        theirs[:, -5] &= 2 ** (used * BITS[row_type]) - 1
        np.testing.assert_array_equal(ours, theirs)


def torch_pool(row_type, table, ids, offsets, weights):
    table, ids, offsets = map(torch.from_numpy, (table, ids, offsets.astype(np.int64)))
    options = {"per_sample_weights": weights, "include_last_offset": True}
    if row_type in BITS:
        return torch_op(row_type, "rowwise_offsets")(table, ids, offsets, **options)
    values = table.view(torch.float32 if row_type == "fp32" else torch.float16).float()
    return torch.nn.functional.embedding_bag(ids, values, offsets, mode="sum", **options)


@pytest.mark.parametrize("weighted", [False, True])
def test_embedding_bags_read_our_tables(shoal, random, weighted):
    rows, samples = 300, 70
    kinds = list(itertools.product(["fp32", "fp16", *BITS], [4, 36, 128], [False, True]))
    tables = pack(shoal, [(t, random.normal(size=(rows, d)).astype("f4")) for t, d, _ in kinds])
    lengths = random.integers(0, 12, len(kinds) * samples)
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    ids = random.integers(0, rows, offsets[-1])
    weights = random.uniform(-1, 2, len(ids)).astype(np.float32)

    features, theirs = [], []
    for index, ((row_type, dim, mean), table) in enumerate(zip(kinds, tables, strict=True)):
        features.append({"table": table, "type": row_type, "dim": dim, "mean": mean})
        bounds = offsets[index * samples : (index + 1) * samples + 1]
        own = slice(bounds[0], bounds[-1])
        own_weights = torch.from_numpy(weights[own]) if weighted else None
        sums = torch_pool(row_type, table, ids[own], bounds - bounds[0], own_weights).numpy()
        # The quantized bags only sum.
        theirs.append(sums / np.diff(bounds).clip(1)[:, None] if mean else sums)

    job = {"op": "lookup", "features": features, "samples": samples, "offsets": offsets, "ids": ids}
    [ours] = shoal([job | ({"weights": weights} if weighted else {})], np.float32)
    np.testing.assert_allclose(ours.reshape(samples, -1), np.hstack(theirs), rtol=1e-5, atol=1e-5)


def test_the_benchmark_times_both_in_one_run(device):
    script = ROOT / "tests" / "benchmarks" / "packing_vs_torch.py"
    flags = [f"--device={device}", "--shape=2x5x16", "--lookup=2", "--threads=1", "--rounds=1"]
    output = subprocess.check_output([sys.executable, script, *flags, "--json"], timeout=240)
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["op"] for line in lines] == ["pack", "unpack"] * len(BITS) + ["lookup"]
    assert all(line["us"] > 0 and line["torch_us"] > 0 for line in lines)

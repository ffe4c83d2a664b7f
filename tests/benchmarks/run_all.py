#!/usr/bin/env python3
"""Reruns the benchmarks with their peers, and prints the tables of the manual in Markdown.

A section that lacks a GPU, a program, a package or its data is named as skipped. One that fails
does not stop the others, and makes the exit status 1.
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from cache_sweep import traffic_cells
from harness import BIN, ROOT, json_lines, print_header, print_row, shoal

HERE = Path(__file__).resolve().parent
CONFIGS = ROOT / "configs" / "bench"
SECTIONS = {}
TARGETS = []  # The sections that measure what the project has set itself a target for.


def section(*needs, target=False):
    def add(function):
        SECTIONS[function.__name__] = function, needs
        if target:
            TARGETS.append(function.__name__)
        return function

    return add


def script(name, *args):
    subprocess.run([sys.executable, HERE / name, *args], check=True)


def program(name, *args):
    print("```", flush=True)
    subprocess.run([BIN / name, *args], check=True)
    print("```")


def print_lines(lines, **columns):
    print_header(*columns.values())
    for line in lines:
        print_row(*(line[key] for key in columns))


@section("gpu", "torch", target=True)
def step():
    """The whole step"""
    print_header("Model", "Ids", "Shoal, ms", "FP8, ms", "PyTorch, ms", "Ratio", "FP8's ratio")
    for model in ("dcnv2", "dlrm"):
        for peer in json_lines(sys.executable, HERE / "torch_baseline.py", "--model", model)[1:]:
            command = "bench", CONFIGS / f"{model}.yaml", f"--set=data.synthetic.ids={peer['ids']}"
            ours = [
                shoal(*command, f"--set=model.precision={p}")["step_ms"] for p in ("bf16", "fp8")
            ]
            ratios = (peer["step_ms"] / time for time in ours)
            print_row(f"`{model}`", peer["ids"], *ours, peer["step_ms"], *ratios)


@section("gpu", "torch", target=True)
def blocks():
    """Blocks and tasks"""
    print_header("Model", "Shoal, ms", "FP8, ms", "int4, ms", "PyTorch without its tables, ms")
    peers = json_lines(sys.executable, HERE / "torch_blocks.py")
    peer_ms = {peer["model"]: peer["dense_only_ms"] for peer in peers}
    for model in ("mmoe", "din", "hstu"):
        ours = [
            shoal("bench", CONFIGS / f"{model}.yaml", f"--set=model.precision={kind}")["step_ms"]
            for kind in ("bf16", "fp8", "int4")
        ]
        print_row(f"`{model}`", *ours, peer_ms.get(model, ""))


@section("gpu", target=True)
def keyed():
    """Keyed tables"""
    keys = "--set=table_defaults.ids=key"
    cases = {
        "Rows": [],
        "Keys, all known": [keys],
        "Keys, a tenth new": [keys, "--set=data.synthetic.new_ids=0.1"],
    }
    print_header("Model", "Ids", "Step, ms", "Ratio", "Admitted in a step")
    for model in ("dcnv2", "dlrm"):
        results = [shoal("bench", CONFIGS / f"{model}.yaml", *flags) for flags in cases.values()]
        for case, result in zip(cases, results, strict=True):
            admitted = sum(t["admitted_per_step"] for t in result.get("keyed_tables", {}).values())
            ratio = result["step_ms"] / results[0]["step_ms"]
            print_row(f"`{model}`", case, result["step_ms"], ratio, round(admitted))


@section("gpu", "yaml", "pyarrow")
def fp8_quality():
    """What FP8 learns"""
    script("fp8_quality.py")


@section("gpu", "yaml", "pyarrow")
def keyed_quality():
    """What keyed tables learn"""
    script("keyed_quality.py")


@section("gpu")
def profile():
    """Where the step's time goes"""
    script("kernel_groups.py")


@section("gpu", "yaml")
def step_cases():
    """Other sizes, types and inputs"""
    script("step_cases.py")


@section("gpu")
def tables():
    """The tables alone"""
    cases = (
        "--workload dcnv2,dlrm --ids zipf,uniform",
        "--dtype fp16,bf16,int8",
        "--dim 16,64,256",
        "--rule all --max-rows 5000000 --rounds 3",
    )
    print_lines(
        (
            line
            for case in cases
            for line in json_lines(BIN / "tables_bench", *case.split(), "--json")
        ),
        workload="Model",
        ids="Ids",
        rule="Rule",
        dtype="Type",
        dim="Dim",
        prepare_ms="Prepare",
        forward_ms="Forward",
        backward_ms="Backward and update",
        serial_ms="Serial",
        step_ms="Step, ms",
        gb_per_s="GB/s",
    )


@section("gpu")
def jagged():
    """Jagged operations"""
    lines = json_lines(BIN / "jagged_bench", "--json")
    print_lines(lines, op="Operation", shape="Input", us="µs", gb_per_s="GB/s")


@section("gpu")
def packing():
    """Packing"""
    lines = json_lines(BIN / "packing_bench", "--shape=1000000x128", "--lookup=1,8192", "--json")
    print_lines(lines, op="Operation", type="Type", shape="Shape", us="µs", gb_per_s="GB/s")


@section("gpu")
def train_from_files():
    """Training from converted files"""
    script("train_vs_bench.py")


@section("gpu", "yaml", "pyarrow", target=True)
def raw_files():
    """Training from raw files"""
    script("raw_files.py")


@section("mpirun", "yaml", "pyarrow", target=True)
def raw_bytes():
    """What each of four ranks reads of raw files"""
    script("raw_files.py", "--bytes")


@section("gpu", "torch")
def w4a16():
    """4-bit products"""
    script("gemm_vs_torch.py", BIN / "gemm_bench")


@section("data", "lightgbm")
def quality():
    """Unedited init and train, beside LightGBM"""
    script("quality.py")


@section("gpu", "torch", target=True)
def attention():
    """HSTU attention"""
    script("attention_vs_torch.py")


@section("gpu")
def sequences():
    """Target attention, the softmax over candidates, and ranks"""
    lines = json_lines(BIN / "sequence_bench")
    print_lines(lines, op="Operation", shape="Shape", ms="ms", tflops="TFLOP/s")


@section("gpu", target=True)
def as_rank():
    """The slowest of 8 and of 128 ranks, on one GPU"""
    script("as_rank.py")


@section("gpu")
def placements():
    """Tables in host memory"""
    print_header(
        "Model", "Settings", "GPU memory, GB", "Step, ms", "Hits", "Bus, MB", "Waiting, ms"
    )
    for model, *keys in (
        ("dcnv2", "table_defaults.placement=managed"),
        ("dcnv2", "table_defaults.placement=cached", "table_defaults.cache_fraction=0.1"),
        ("dcnv2", "table_defaults.placement=host"),
        ("dcnv2_full", "cluster.device_memory=40GB"),
    ):
        result = shoal("bench", CONFIGS / f"{model}.yaml", *(f"--set={key}" for key in keys))
        figures = result["peak_device_bytes"] / 1e9, result["step_ms"], *traffic_cells(result)
        print_row(f"`{model}`", f"`{' '.join(keys)}`", *figures)


@section("gpu", target=True)
def cache():
    """Cached tables"""
    with tempfile.NamedTemporaryFile() as file:
        script("cache_sweep.py", file.name)


@section("gpu", "yaml", target=True)
def gpu_history():
    """One history with 500 candidates on a GPU"""
    script("prediction_latency.py", BIN, "--gpu", "--history")


@section("gpu", "yaml", target=True)
def gpu_latency():
    """Prediction latency on a GPU"""
    script("prediction_latency.py", BIN, "--gpu")


@section("gpu", "torch", target=True)
def torch_tables():
    """The tables under PyTorch"""
    print_lines(
        json_lines(sys.executable, HERE / "torch_tables.py"),
        vectors="Vectors",
        batch="Batch",
        step_ms="Step, ms",
        device_ms="GPU, ms",
        host_ms="Host, ms",
    )


@section("gpu", "pyarrow", target=True)
def gpu_serving():
    """The server and frames on a GPU"""
    script("server_latency.py", BIN, "--gpu")
    script("predict_frames.py", "--device=cuda")


@section("pyarrow", target=True)
def cpu_serving():
    """The server and frames on a CPU"""
    script("server_latency.py", BIN)
    script("predict_frames.py")


@section("fbgemm_gpu", "data")
def cpu_step():
    """The whole step on a CPU"""
    script("cpu_vs_torch.py")


@section("fbgemm_gpu")
def cpu_tables():
    """The tables on a CPU"""
    print_lines(
        json_lines(sys.executable, HERE / "tables_vs_fbgemm.py", "--rounds=1", "--json"),
        workload="Model",
        ids="Ids",
        step_ms="Shoal, ms",
        forward_ms="of which forward",
        fbgemm_step_ms="FBGEMM, ms",
        fbgemm_forward_ms="of which forward",
        ratio="Ratio",
    )


@section("torch")
def cpu_packing():
    """Packing on a CPU"""
    lines = json_lines(sys.executable, HERE / "packing_vs_torch.py", "--json")
    large = [line for line in lines if line["shape"] == "1000000x128" or line["op"] == "lookup"]
    print_lines(large, op="Operation", type="Type", shape="Shape", us="µs", ratio="Ratio")
    ratios = [line["ratio"] for line in lines]
    print(f"\nOf {len(ratios)} ratios the median is {statistics.median(ratios):.2f},", end=" ")
    print(f"and the lowest {min(ratios):.2f}.")


@section("yaml", target=True)
def cpu_history():
    """One history with 500 candidates on a CPU"""
    script("prediction_latency.py", BIN, "--history")


@section("yaml", target=True)
def cpu_latency():
    """Prediction latency on a CPU"""
    script("prediction_latency.py", BIN)


@section()
def text():
    """Reading text"""
    program("reader_bench")


@section("pyarrow")
def parquet():
    """Reading Parquet"""
    script("parquet_vs_pyarrow.py")


@section()
def store():
    """Saving and loading"""
    with tempfile.TemporaryDirectory() as folder:
        program("store_bench", folder, "2")


@section("gpu", target=True)
def saving():
    """Waiting for checkpoints"""
    script("saving.py")


@section()
def telemetry():
    """The cost of telemetry"""
    with tempfile.TemporaryDirectory() as folder:
        program("telemetry_bench", CONFIGS / "small.yaml", folder)


@section()
def metrics():
    """Metrics of many groups and slices"""
    for shape in ("30000000 0", "30000000 10000000", "30000000 1", "1000000 300000 32 10000"):
        program("metrics_bench", *shape.split())


@section("root")
def hosts():
    """Two hosts on one machine"""
    # The sweep plots its results, and no package index can be reached from those hosts.
    venv = [ROOT / "build/plot-venv", ROOT / "launch/requirements.txt"]
    subprocess.run([ROOT / "launch/make_venv.sh", *venv], check=True, stdout=sys.stderr)
    for rate in ([], ["--rate", "1gbit"], ["--rate", "100mbit"]):
        print(f"\nLink: {rate[1] if rate else 'unlimited'}\n", flush=True)
        sweep = [ROOT / "launch/scaling.py", CONFIGS / "small.yaml", "--ranks=1,2", "--rounds=3"]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([ROOT / "launch/netns_hosts.sh", *rate, *sweep], cwd=folder, check=True)


@section("root")
def long_bags():
    """Long bags on two hosts of two ranks"""
    script("long_bags.py")


def lacking(need):
    if need == "gpu":
        return None if shoal("version")["gpus"] else "a GPU"
    if need == "data":
        return None if "SHOAL_DATA_DIR" in os.environ else "SHOAL_DATA_DIR"
    if need == "mpirun":
        allowed = os.geteuid() != 0 or "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM" in os.environ
        return None if allowed and shutil.which(need) else "mpirun, which refuses root"
    if need == "root":
        return None if os.geteuid() == 0 else "root"
    return None if importlib.util.find_spec(need) else f"the Python package {need}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"all, or some of: {', '.join(SECTIONS)}")
    parser.add_argument("--targets", action="store_true", help=f"adds {', '.join(TARGETS)}")
    args = parser.parse_args()
    names = dict.fromkeys(args.sections + TARGETS * args.targets) or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    skipped, failed = [], []
    for name in names:
        function, needs = SECTIONS[name]
        print(f"\n## {function.__doc__}\n", flush=True)
        if missing := [what for what in map(lacking, needs) if what]:
            print(f"Skipped: needs {' and '.join(missing)}.")
            skipped.append(name)
            continue
        try:
            function()
        except (OSError, KeyError, ValueError, subprocess.CalledProcessError) as error:
            print(f"Failed: {error}")
            failed.append(name)
    if skipped:
        print(f"\nSkipped: {', '.join(skipped)}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

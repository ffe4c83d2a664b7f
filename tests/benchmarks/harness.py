"""What the benchmark scripts share: where the programs are, and how results are printed."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("SHOAL_BIN_DIR", ROOT / "build" / "bin")).resolve()
# Gives PyTorch what Shoal has by itself: huge pages, and buffers that are not mapped anew.
ALLOCATOR = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}


def restart_with_allocator():
    """The allocator reads its settings at start-up."""
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)


def json_lines(*command, cwd=None):
    output = subprocess.check_output([str(word) for word in command], cwd=cwd)
    return [json.loads(line) for line in output.splitlines()]


def shoal(*args, cwd=None):
    command = [str(word) for word in (BIN / "shoal", *args, "--json")]
    return json.loads(subprocess.check_output(command, cwd=cwd))


def print_row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 100 else cell for cell in cells)
    texts = (f"{text:.0f}" if isinstance(text, float) else str(text) for text in texts)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|---" * len(names) + "|")

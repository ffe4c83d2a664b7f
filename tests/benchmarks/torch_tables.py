#!/usr/bin/env python3
"""Times forward and backward of shoal.torch on the tables of configs/bench/dcnv2.yaml.

Prints one JSON line for each case, with medians in milliseconds:
  step_ms    from the end of one step to the end of the next, in a loop that never waits;
  device_ms  the GPU's work in a step that was wholly queued before it began;
  host_ms    the time in Python and in launches, with the GPU idle at the start of both passes.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time

import torch
from harness import BIN, ROOT
from torch_baseline import BAGS, DIM, DISTINCT_BATCHES, EPS, LR, ROWS, draw_ids

os.environ.setdefault("SHOAL_LIBRARY", str(BIN.parent / "lib" / "libshoal.so"))
sys.path.append(str(ROOT / "python"))

from shoal.torch import EmbeddingBagCollection  # noqa: E402

BATCH = 8192
NAMES = [f"C{number}" for number in range(1, len(ROWS) + 1)]


class Jagged:
    """Stands in for a KeyedJaggedTensor, so that TorchRec need not be installed."""

    def __init__(self, bags):
        self._values = torch.cat([ids.view(-1) for ids in bags.values()])
        lengths = torch.tensor([ids.shape[1] for ids in bags.values()], dtype=torch.int32)
        self._lengths = lengths.repeat_interleave(BATCH).to(self._values.device)

    def keys(self):
        return NAMES

    def values(self):
        return self._values

    def lengths(self):
        return self._lengths


def host_times(tables, batches, gradient, wait):
    forward, backward = [], []
    for batch in batches:
        wait()
        start = time.perf_counter()
        vectors = tables(batch).values()
        forward.append(time.perf_counter() - start)
        wait()
        start = time.perf_counter()
        vectors.backward(gradient)
        backward.append(time.perf_counter() - start)
    forward_ms, backward_ms = (1000 * statistics.median(times) for times in (forward, backward))
    return {"host_ms": forward_ms + backward_ms, "host_forward_ms": forward_ms}


def gpu_times(tables, batches, gradient):
    def now():
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def median(spans):
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) for start, end in spans)

    ends, queued = [], []
    for batch in batches:
        tables(batch).values().backward(gradient)
        ends.append(now())
    for batch in batches:
        torch.cuda._sleep(4_000_000)  # The host queues the step meanwhile.
        start = now()
        vectors = tables(batch).values()
        middle = now()
        vectors.backward(gradient)
        queued.append((start, middle, now()))
    return {
        "step_ms": median(itertools.pairwise(ends)),
        "device_ms": median((start, end) for start, _, end in queued),
        "device_forward_ms": median((start, middle) for start, middle, _ in queued),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--ids", choices=["zipf", "uniform"], default="zipf")
    parser.add_argument("--max-rows", type=int, default=max(ROWS))
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    torch.manual_seed(0)
    on_gpu = args.device == "cuda"
    rows = {name: min(count, args.max_rows) for name, count in zip(NAMES, ROWS, strict=True)}
    tables = EmbeddingBagCollection(
        {name: {"rows": count, "dim": DIM, "init_range": 0.01} for name, count in rows.items()},
        {"name": "rowwise_adagrad", "lr": LR, "eps": EPS},
        device=args.device,
    )
    dicts = [
        {
            name: draw_ids(rows[name], BATCH * bag, args.ids, args.device).view(BATCH, bag)
            for name, bag in zip(NAMES, BAGS["dcnv2"], strict=True)
        }
        for _ in range(min(DISTINCT_BATCHES, args.steps))
    ]
    forms = {"jagged": [Jagged(bags) for bags in dicts], "dict": dicts}
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    for dtype, form in itertools.product((torch.float32, torch.bfloat16), forms):
        tables.to(dtype)
        gradient = torch.empty(BATCH, len(rows) * DIM, dtype=dtype, device=args.device)
        gradient.uniform_(-0.01, 0.01)
        batches = list(itertools.islice(itertools.cycle(forms[form]), args.steps))
        host_times(tables, forms[form], gradient, wait)  # The buffers grow.
        times = gpu_times(tables, batches, gradient) if on_gpu else {}
        times |= host_times(tables, batches, gradient, wait)
        device = torch.cuda.get_device_name() if on_gpu else "CPU"
        case = {"device": device, "ids": args.ids, "vectors": str(dtype), "batch": form}
        print(json.dumps(case | {name: round(ms, 3) for name, ms in times.items()}), flush=True)


if __name__ == "__main__":
    main()

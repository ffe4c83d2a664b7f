#!/usr/bin/env python3
"""Times `shoal serve` against the C++ predictor, on visits of 500 candidates.

The model is configs/criteo.yaml in int8. Each candidate has its own value in all 39 columns, sent
as binary tensors over loopback. Each client is a process that sends prepared bytes.
"""

import argparse
import csv
import functools
import itertools
import json
import multiprocessing
import random
import re
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / "configs" / "criteo.yaml"
NUMERIC = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
CANDIDATES, VISITS = 500, 40
REQUESTS: list[bytes] = []  # The clients inherit them.

Row = dict[str, str]


def run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def write_rows(path: Path) -> list[Row]:
    draw = random.Random(0)
    rows = [
        {"label": str(row % 2)}
        | {name: str(draw.getrandbits(10)) for name in NUMERIC}
        | {name: draw.randbytes(4).hex() for name in IDS}
        for row in range(CANDIDATES * VISITS)
    ]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return rows


def encode_request(rows: list[Row]) -> bytes:
    inputs, data = [], b""
    for name in NUMERIC + IDS:
        if name in NUMERIC:
            own = struct.pack(f"<{len(rows)}f", *(float(row[name]) for row in rows))
        else:
            own = b"".join(struct.pack("<I", len(row[name])) + row[name].encode() for row in rows)
        kind, size = "FP32" if name in NUMERIC else "BYTES", {"binary_data_size": len(own)}
        inputs.append({"name": name, "shape": [len(rows)], "datatype": kind, "parameters": size})
        data += own
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    head = (
        "POST /v2/models/model/infer HTTP/1.1\r\nHost: shoal\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\n"
        f"Content-Length: {len(text) + len(data)}\r\n\r\n"
    )
    return (head + text).encode() + data


def ask(client: socket.socket, request: bytes) -> None:
    client.sendall(request)
    head, _, body = client.recv(1 << 16).partition(b"\r\n\r\n")
    length = re.match(rb"HTTP/1.1 200 .*\r\nContent-Length: (\d+)", head, re.DOTALL)
    if length is None:
        raise RuntimeError(head + body)
    if rest := int(length[1]) - len(body):
        client.recv(rest, socket.MSG_WAITALL)


def send(port: int, end: float, due_times: Iterable[float | None]) -> list[float]:
    """Milliseconds from when each request was due, so that a late start counts. None is at once."""
    times = []
    with socket.create_connection(("127.0.0.1", port), timeout=20) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for request, due in zip(itertools.cycle(REQUESTS), due_times):
            if due is None:
                due = time.monotonic()
            elif (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            if time.monotonic() > end:
                break
            ask(client, request)
            times.append(1000 * (time.monotonic() - due))
    return times


def report(title: str, times: list[float]) -> float:
    median, tail = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(
        f"| {title} | {len(times)} | {median:.2f} | {tail:.2f} | {tail / median:.2f} |", flush=True
    )
    return median


def measure(port: int, clients: int, predictor_ms: float) -> None:
    def without_pause(seconds: float) -> tuple[int, float, Iterable[None]]:
        return port, time.monotonic() + seconds, itertools.repeat(None)

    print("| Load | Requests | Median ms | 99th percentile | Ratio |\n|---|--:|--:|--:|--:|")
    with multiprocessing.get_context("fork").Pool(clients) as pool:
        pool.starmap(send, [without_pause(0.5)] * clients, chunksize=1)
        alone = report("One client", send(*without_pause(2)))
        start = time.monotonic()
        full = sum(pool.starmap(send, [without_pause(2)] * clients, chunksize=1), [])
        rate = len(full) / (time.monotonic() - start)
        report(f"{clients} clients without a pause: {rate:.0f} a second", full)

        draw = random.Random(0)
        count = int(4 * rate / 2)
        for title, gaps in [
            ("evenly", [2 / rate] * count),
            ("at random times", [draw.expovariate(rate / 2) for _ in range(count)]),
        ]:
            due = list(itertools.accumulate(gaps, initial=time.monotonic() + 0.3))
            own = functools.partial(send, port, due[-1] + 1)
            times = pool.map(own, [due[i::clients] for i in range(clients)], chunksize=1)
            report(f"Half of that, {title}", sum(times, []))
    print(f"\nPredictor: {predictor_ms:.2f} ms. The server adds {alone - predictor_ms:+.2f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of shoal and predictor_bench")
    parser.add_argument("--gpu", action="store_true", help="instead of the CPU")
    parser.add_argument("--workers", help="by default the server's choice")
    arguments = parser.parse_args()
    shoal = arguments.programs / "shoal"
    with tempfile.TemporaryDirectory() as name:
        data, model, out = (Path(name) / each for each in ("rows.csv", "run", "export"))
        rows = write_rows(data)
        REQUESTS.extend(encode_request(rows[i::VISITS]) for i in range(VISITS))
        keys = {"device": "cpu", "data.format": "csv", "data.train": data, "output": model}
        run(
            shoal,
            "train",
            CONFIG,
            *(f"--set={k}={v}" for k, v in keys.items()),
            "--set=train.max_steps=1",
        )
        run(shoal, "export", model, "--out", out, "--tables", "int8")
        flags = ["--visit", *["--gpu"] * arguments.gpu]
        predictor_us = run(arguments.programs / "predictor_bench", out, data, *flags).split()[-2]

        flags = ["--listen=127.0.0.1:0", f"--set=device={'cuda' if arguments.gpu else 'cpu'}"]
        flags += [f"--workers={arguments.workers}"] if arguments.workers else []
        command = [shoal, "serve", out, *flags]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as server:
            try:
                for line in server.stdout or []:
                    print(line, end="")
                    if found := re.search(r"(\d+) workers? on http://.*:(\d+)", line):
                        clients = int(found[1]) * (4 if arguments.gpu else 2)
                        return measure(int(found[2]), clients, float(predictor_us) / 1000)
                raise SystemExit("the server did not start")
            finally:
                server.terminate()
                server.wait()


if __name__ == "__main__":
    main()

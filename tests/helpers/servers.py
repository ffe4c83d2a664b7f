"""Starts `shoal serve`, and speaks its protocol with the standard library and NumPy alone."""

import contextlib
import csv
import http.client
import json
import re
import socket
import threading
from pathlib import Path

import numpy as np
from jobs import Job, wait_until

INFER = "/v2/models/model/infer"


def read_columns(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def some_rows(columns, rows):
    return {name: cells[rows] for name, cells in columns.items()}


def tensor(name, data, datatype="BYTES", shape=None):
    return {"name": name, "shape": shape or [len(data)], "datatype": datatype, "data": data}


def json_request(columns, *tensors):
    """`tensors` take the place of the columns of their names."""
    given = {each["name"] for each in tensors}
    inputs = [tensor(name, cells) for name, cells in columns.items() if name not in given]
    return json.dumps({"inputs": [*inputs, *tensors]}).encode()


def head_of(length, *headers):
    lines = [f"POST {INFER} HTTP/1.1", "Host: shoal", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_answer(client):
    answer = http.client.HTTPResponse(client)
    answer.begin()
    return answer.status, json.loads(answer.read())


def outputs_of(answer):
    return {output["name"]: np.array(output["data"]) for output in answer["outputs"]}


def assert_same_values(actual, expected, rows=slice(None)):
    """Within 1e-6; for a regression, of its size."""
    assert list(actual) == list(expected)
    for name, values in expected.items():
        bound = 1e-6 * max(1, np.abs(values).max())
        assert np.std(values) > 30 * bound, name
        np.testing.assert_allclose(actual[name], values[rows], rtol=0, atol=bound, err_msg=name)


class Server(Job):
    def __init__(self, folder, *arguments, device="cpu", host="127.0.0.1"):
        self.host, in_url = host, f"[{host}]" if ":" in host else host
        flags = [f"--listen={in_url}:0", f"--set=device={device}", "--json"]
        super().__init__(folder, [["serve", *arguments, *flags]])

        def find_port():
            assert self.process.poll() is None, self.log()
            return re.search(rf" on http://{re.escape(in_url)}:(\d+)\n", self.log())

        self.port = int(wait_until(find_port)[1])

    def log(self):
        return self.err.read_text()

    def connect(self):
        return socket.create_connection((self.host, self.port), timeout=30)

    def client(self):
        return contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=30))

    def ask(self, path, body=None, headers=None):
        with self.client() as client:
            client.request("GET" if body is None else "POST", path, body, headers or {})
            answer = client.getresponse()
            return answer.status, answer.read().decode()

    def infer(self, columns, *tensors):
        status, text = self.ask(INFER, json_request(columns, *tensors))
        assert status == 200, text
        return outputs_of(json.loads(text))

    def refusal(self, body, status=400, headers=None):
        actual, text = self.ask(INFER, body, headers)
        assert actual == status, text
        return json.loads(text)["error"]

    def version(self):
        return json.loads(self.ask("/v2/models/model")[1])["versions"][0]

    def await_version(self, version):
        wait_until(lambda: self.version() == version, seconds=20)

    def metric(self, name):
        page = self.ask("/metrics")[1]
        return float(re.search(rf"^shoal_server_{re.escape(name)} (\S+)$", page, re.MULTILINE)[1])

    def resident_megabytes(self):
        status = Path(f"/proc/{self.pids[0]}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1000

    def stop(self):
        self.process.terminate()
        self.end(0, within=20)
        return json.loads(self.out.read_text())


@contextlib.contextmanager
def load_on(server, bodies, pause=0.0):
    """A client for each body repeats it on one connection. Yields each one's list of answers."""
    answers, failures, done = [[] for _ in bodies], [], threading.Event()

    def repeat(body, own):
        try:
            with server.client() as client:
                while not own or not done.wait(pause):
                    client.request("POST", INFER, body)
                    answer = client.getresponse()
                    own.append((answer.status, json.loads(answer.read())))
        except (OSError, http.client.HTTPException) as failure:
            failures.append(failure)

    threads = [threading.Thread(target=repeat, args=a) for a in zip(bodies, answers, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures

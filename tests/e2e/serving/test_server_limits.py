"""Clients that are slow, cut off, too many or too large get an answer, and harm no other."""

import contextlib
import gzip
import json
import os
import signal
import socket
import struct
from pathlib import Path

import pytest
from jobs import wait_until
from servers import (
    INFER,
    Server,
    assert_same_values,
    head_of,
    json_request,
    outputs_of,
    read_answer,
    read_columns,
    some_rows,
    tensor,
)
from task_models import predict_tasks

SAMPLE = Path(__file__).parents[1] / "tasks_v1"
MODEL = SAMPLE / "export"
COLUMNS = read_columns(SAMPLE / "score.csv")
GOOD = json_request(COLUMNS)
ROW = some_rows(COLUMNS, slice(1))


@pytest.fixture(scope="module")
def expected():
    return predict_tasks(MODEL, SAMPLE / "score.csv")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), MODEL, "--workers=1") as running:
        yield running


def binary_body(shape, datatype, size, data):
    user = {"name": "user", "shape": shape, "datatype": datatype}
    head = json_request(ROW, user | {"parameters": {"binary_data_size": size}})
    return head + data, {"Inference-Header-Content-Length": len(head)}


@pytest.mark.parametrize(
    "body, headers, status, cause",
    [
        (b"", {}, 400, "the JSON ends too early"),
        (b"[]", {}, 400, "a list of `inputs`"),
        (b'{"inputs": [1]}', {}, 400, "input 0 needs a `name`"),
        (b'{"inputs": [], "inputs": []}', {}, 400, "the key 'inputs' twice"),
        (b"[" * 10**6, {}, 400, "nested more than 16 deep"),
        (b'{"inputs": [{"name": "a", "data": ' + b"[" * 10**6, {}, 400, "column 'a': `data` is"),
        (b"[" + b"0," * 10**6, {}, 413, "values outside `data`"),
        (json_request(ROW, tensor("user", ["a"], shape=[2**62])), {}, 413, "the limit is 65536"),
        (json_request(ROW, tensor("user", ["a"], shape=[1, 2**63])), {}, 413, "column 'user'"),
        (GOOD, {"Inference-Header-Content-Length": len(GOOD) + 1}, 400, "but the body has"),
        (GOOD, {"Inference-Header-Content-Length": "-1"}, 400, "but the body has"),
        (GOOD, {"Content-Encoding": "br"}, 415, "use gzip, deflate or none"),
        (gzip.compress(GOOD)[:-9], {"Content-Encoding": "gzip"}, 400, "damaged"),
        (gzip.compress(b" " * 17_000_000), {"Content-Encoding": "gzip"}, 413, "unpacks to more"),
        (GOOD, {"Cookie": "x" * 20_000}, 431, "the headers"),
        (*binary_body([60_000], "INT64", 8, bytes(8)), 400, "column 'user': binary_data_size is 8"),
        (*binary_body([1], "INT64", 2**40, bytes(8)), 400, "the body has only 8 more"),
        (*binary_body([1], "INT64", 8, bytes(9)), 400, "1 byte that no input's"),
        (*binary_body([1], "BYTES", 5, struct.pack("<Ic", 2**32 - 1, b"a")), 400, "a length of"),
        (*binary_body([1], "BYTES", 6, struct.pack("<I2s", 1, b"ab")), 400, "1 byte after"),
        (*binary_body([9, 10**6], "INT8", 9 * 10**6, bytes(9 * 10**6)), 413, "4000000 values"),
        (
            json_request(ROW | {"user": ["a|" * 5000]}, tensor("item", [1] * 60_000, "INT8")),
            {},
            413,
            "column 'user': the candidates have more than",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_or_lying_request_is_refused(server, expected, body, headers, status, cause):
    assert cause in server.refusal(body, status, headers)
    assert_same_values(server.infer(COLUMNS), expected)


def test_the_ways_of_http_to_send_a_body(server, expected):
    with server.client() as client:
        client.request("POST", INFER, iter([GOOD[:100], GOOD[100:]]))  # In chunks.
        assert_same_values(outputs_of(json.load(client.getresponse())), expected)
    with server.connect() as client:
        client.sendall(head_of(len(GOOD), "Expect: 100-continue"))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(GOOD + head_of(len(GOOD), "Connection: close") + GOOD)  # And one behind it.
        assert client.makefile("rb").read().count(b"HTTP/1.1 200 OK") == 2


def test_queued_requests_share_a_batch_in_which_bad_ones_harm_no_other(server, expected):
    overflowing = {"history": ["1|2"], "dwell": ["3e38|3e38"], "price": ["3e38"]}
    bodies = [json_request(some_rows(COLUMNS, slice(i, i + 3))) for i in range(20)]
    bodies[5] = json_request(ROW | {"age": ["old"]})
    bodies[9] = json_request(ROW | overflowing)
    before = server.metric("batches_total")
    with contextlib.ExitStack() as stack:
        long, *clients = (stack.enter_context(server.connect()) for _ in range(len(bodies) + 1))
        # The one worker is busy with this while the others queue.
        filler = json_request(ROW, tensor("unused", [0] * 900_000, "INT8", [1, 900_000]))
        long.sendall(head_of(len(filler)) + filler[:-1])
        wait_until(lambda: server.metric("buffered_bytes") == len(filler) - 1)
        os.kill(server.pids[0], signal.SIGSTOP)  # So that it finds them all at once.
        long.sendall(filler[-1:])
        for client, body in zip(clients, bodies, strict=True):
            client.sendall(head_of(len(body)) + body)
        os.kill(server.pids[0], signal.SIGCONT)
        answers = [read_answer(client) for client in clients]
    assert server.metric("batches_total") - before < 18
    for i, (status, answer) in enumerate(answers):
        if i in (5, 9):
            assert status == 400 and {5: "column 'age'", 9: "not finite"}[i] in answer["error"]
        else:
            assert_same_values(outputs_of(answer), expected, slice(i, i + 3))


def test_slow_cut_off_and_oversized_requests_leave_memory_flat(tmp_path, expected):
    megabyte = b" " * 10**6

    def disturb():
        with contextlib.ExitStack() as stack:
            slow = [stack.enter_context(server.connect()) for _ in range(60)]
            for number, client in enumerate(slow):
                client.sendall([b"", b"POST /v2", head_of(15 * 10**6) + b"{"][number % 3])
            for _ in range(10):
                with server.connect() as client:
                    client.sendall(head_of(15 * 10**6) + megabyte * 3)
                    client.shutdown(socket.SHUT_WR)
                    assert read_answer(client) == (400, {"error": "the request was cut off"})
            # Like most, this client reads only once it has sent everything.
            whole = {"Content-Length": 30 * 10**6}
            assert "limit of 16000000 bytes" in server.refusal(iter([megabyte] * 30), 413, whole)
            assert "limit of 16000000 bytes" in server.refusal(iter([megabyte] * 30), 413)
            assert_same_values(server.infer(COLUMNS), expected)
            assert [read_answer(client)[0] for client in slow] == [408] * 60
        wait_until(lambda: server.metric("buffered_bytes") == 0)

    with Server(tmp_path, MODEL, "--request-timeout=3") as server:
        server.infer(COLUMNS)
        before = server.resident_megabytes()
        for _ in range(3):
            disturb()
        wait_until(lambda: server.resident_megabytes() < before + 3)


def test_a_request_that_trickles_has_one_deadline_and_an_idle_connection_another(tmp_path):
    with Server(tmp_path, MODEL, "--request-timeout=2", "--idle-timeout=0.2") as server:
        with server.connect() as client:
            client.sendall(head_of(10**6))
            client.setblocking(False)

            def is_answered():
                client.send(b" ")
                with contextlib.suppress(BlockingIOError):
                    return client.recv(1, socket.MSG_PEEK)

            wait_until(is_answered, seconds=10)
            client.settimeout(10)
            assert read_answer(client)[0] == 408
        with server.connect() as client:
            client.sendall(head_of(len(GOOD)) + GOOD)
            assert read_answer(client)[0] == 200 and client.recv(1) == b""


def test_stalled_clients_make_room_at_the_limits_on_connections_and_bytes(tmp_path, expected):
    limits = ["--max-connections=8", "--max-body=1MB", "--max-buffered=1MB", "--max-candidates=24"]
    with Server(tmp_path, MODEL, *limits) as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(server.connect()) for _ in range(12)]
        assert_same_values(server.infer(COLUMNS), expected)
        for client in idle[:5]:
            assert read_answer(client) == (
                503,
                {"error": "the server is at its limit of 8 connections"},
            )
        idle[-1].sendall(head_of(10**6) + b" " * (10**6 - 1))
        wait_until(lambda: server.metric("buffered_bytes") == 10**6 - 1)
        assert_same_values(server.infer(COLUMNS), expected)
        assert read_answer(idle[-1])[0] == 503
        too_many = json_request(ROW | {"user": ["a"] * 25})
        assert "column 'user': the shape has 25 candidates" in server.refusal(too_many, 413)


def test_a_request_that_takes_too_long_to_score_is_given_up(tmp_path):
    with Server(tmp_path, MODEL, "--score-timeout=0.001") as server:
        error = server.refusal(json_request(ROW | {"user": ["a"] * 60_000}), 503)
        assert "the time ran out" in error or "overloaded" in error


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_once_it_has_answered(tmp_path, expected, number):
    def refuses_connections():
        with contextlib.suppress(ConnectionError), server.connect():
            return False
        return True

    with Server(tmp_path, MODEL, "--workers=1") as server, contextlib.ExitStack() as stack:
        idle, begun, *whole = (stack.enter_context(server.connect()) for _ in range(30))
        begun.sendall(head_of(len(GOOD)) + GOOD[:50])
        for client in whole:
            client.sendall(head_of(len(GOOD)) + GOOD)
        server.process.send_signal(number)
        wait_until(refuses_connections)
        begun.sendall(GOOD[50:])
        for client in [begun, *whole]:
            assert_same_values(outputs_of(read_answer(client)[1]), expected)
        assert read_answer(idle) == (503, {"error": "the server is stopping"})
        stack.close()
        server.end(0, within=20)
        assert json.loads(server.out.read_text())["requests"] == 29

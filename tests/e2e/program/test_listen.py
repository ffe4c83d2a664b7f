"""The addresses that `shoal serve --listen` takes. Every server here is on loopback."""

import socket

import pytest
from jobs import Job, wait_until
from programs import ROOT, run
from servers import Server, assert_same_values, read_columns
from task_models import predict_tasks

SAMPLE = ROOT / "tests" / "e2e" / "tasks_v1"
MODEL = SAMPLE / "export"


def test_the_server_answers_on_the_loopback_of_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with Server(tmp_path, MODEL, "--workers=1", host="::1") as server:
        scores = server.infer(read_columns(SAMPLE / "score.csv"))
        assert_same_values(scores, predict_tasks(MODEL, SAMPLE / "score.csv"))
        address = f"[::1]:{server.port}"
        second = run("serve", MODEL, f"--listen={address}", status=2)
        assert f"cannot listen on {address}: the port is already in use" in second.stderr
        assert server.stop()["url"] == f"http://{address}"
        assert "other hosts can connect" not in server.log()


def test_localhost_stands_for_its_ipv4_address(tmp_path):
    with Job(tmp_path, [["serve", MODEL, "--listen=localhost:0", "--set=device=cpu"]]) as job:
        wait_until(lambda: " on http://" in job.err.read_text() or job.process.poll() is not None)
        assert " on http://127.0.0.1:" in job.err.read_text()


@pytest.mark.parametrize("address", ["::1:8000", "::1", "[::1]", "[::1]:", "[localhost]:0", "[]:0"])
def test_a_misspelt_ipv6_address_is_refused(address):
    refusal = run("serve", MODEL, f"--listen={address}", status=2).stderr
    assert (
        f"--listen: expected [ADDRESS]:PORT for IPv6, such as [::1]:9464, not {address}" in refusal
    )

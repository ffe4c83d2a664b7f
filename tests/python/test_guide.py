"""Runs the code of docs/guide/6-notebook.md in a notebook's kernel, and its server beside it."""

import re
import shlex
import socket
import subprocess
import time
from urllib.request import urlopen

import pytest
from programs import BIN, ROOT


@pytest.fixture
def run_cell(monkeypatch):
    """Gives a cell's streams, and the HTML of its value."""
    from jupyter_client.manager import start_new_kernel

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    manager, client = start_new_kernel()

    def run(code):
        shown = {"stdout": "", "stderr": "", "html": ""}

        def keep(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]
            if message["msg_type"] == "execute_result":
                shown["html"] = content["data"].get("text/html", "")

        reply = client.execute_interactive(code, output_hook=keep, timeout=240)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return shown

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def wait_until_ready(server, address):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return urlopen(f"http://{address}/v2/health/ready").close()
        except OSError:
            time.sleep(0.05)
    pytest.fail("the server did not start")


def test_the_guide_leads_from_a_log_to_a_served_answer(run_cell):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    guide = (ROOT / "docs/guide/6-notebook.md").read_text().replace("127.0.0.1:8000", address)
    *cells, command, question = re.findall(r"```\w+\n(.*?)```", guide, re.DOTALL)

    trained = run_cell("\n".join(cells))
    assert float(re.search(r"test AUC (\S+)", trained["stdout"])[1]) > 0.7
    assert "training: 100%" in trained["stderr"] and "Warning" not in trained["stderr"]
    assert "<svg" in run_cell("model")["html"]

    program, *arguments = shlex.split(command)
    with subprocess.Popen([BIN / program, *arguments]) as server:
        try:
            wait_until_ready(server, address)
            assert run_cell(question)["stdout"] == "best item i2\n"
        finally:
            server.terminate()
    assert server.returncode == 0

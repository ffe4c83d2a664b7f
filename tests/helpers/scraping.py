"""Reads /metrics, and finds the programs of Prometheus."""

import contextlib
import http.client
import os
import random
import re
import shutil
import socket

import pytest
from jobs import wait_until
from programs import BIN


def prometheus_program(name):
    path = os.pathsep.join([str(BIN.parent / "prometheus" / "usr" / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip("needs tests/unpack_prometheus.sh")


def free_ports(count=1):
    """The first of some in a row, below those that the kernel hands out."""

    def try_some():
        first = random.SystemRandom().randrange(20000, 30000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first

    return wait_until(try_some)


def get(port, path="/metrics", seconds=30):
    """Empty while the server is not ready."""
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)
    ) as client:
        try:
            client.request("GET", path)
        except ConnectionRefusedError:
            return ""
        response = client.getresponse()
        return response.read().decode() if response.status == 200 else ""


def scrape(port):
    """Values by name, or by (name, value of its own label) where there is one."""
    series = {}
    for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", get(port), re.MULTILINE):
        own = re.search(r'(?:le|phase|optimizer)="([^"]*)"\}', labels)
        series[(name, own[1]) if own else name] = float(value)
    return series


def scrape_when(port, name, above=0):
    return wait_until(lambda: (series := scrape(port)).get(name, above) > above and series)

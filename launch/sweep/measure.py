"""Runs one point of a sweep."""

import json
import subprocess
from pathlib import Path

from launcher.processes import dies_with_this_process

from sweep.results import Bench


class PointError(Exception):
    """Why a point has no result."""


def measure(command: list[str], log: Path, timeout: float) -> Bench:
    """`command` is a launcher's. Its standard error goes to `log`."""
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            preexec_fn=dies_with_this_process(),
        ) as launcher,
    ):
        try:
            output, _ = launcher.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise PointError(f"no result in {timeout:g} s; raise --timeout") from None
        finally:
            launcher.terminate()
            launcher.wait()
    try:
        # Several ranks may each have printed an error.
        result, _ = json.JSONDecoder().raw_decode(output.decode(errors="replace"))
    except ValueError:
        result = None
    if not isinstance(result, dict):
        raise PointError(f"status {launcher.returncode}: {cause_in(log)}")
    if launcher.returncode != 0:
        raise PointError(f"status {launcher.returncode}: {result.get('error') or cause_in(log)}")
    try:
        return Bench.from_json(result)
    except KeyError as key:
        raise PointError(f"this shoal does not report {key}; build it again") from None


def cause_in(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    causes = (line for line in lines if "error" in line.lower() or line.startswith("launcher:"))
    return f"{next(causes, 'no result')} (see {log.name})"

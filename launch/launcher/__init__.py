"""What run_node.py, run_hosts.py and run_slurm.py share. It needs only Python's own library."""

import contextlib
import sys
from pathlib import Path

LAUNCH_FOLDER = Path(__file__).resolve().parent.parent


class UsageError(Exception):
    """Something that the user can put right. The message gives cause and remedy."""


def note(text: str) -> None:
    # A job must still be ended in order after its terminal has gone.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"launcher: {text}\n")
        sys.stderr.flush()

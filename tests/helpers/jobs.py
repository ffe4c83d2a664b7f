"""Runs that a test watches and disturbs while they last."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from programs import BIN, MPI_ENV, mpirun, on_nodes


def wait_until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return result


def is_alive(pid):
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
    # A process keeps its files and locks until its last thread has ended.
    return "\nState:\tZ" not in status or "\nThreads:\t1\n" not in status


class Job:
    """`shoal` in the background, with one list of arguments for each rank."""

    def __init__(
        self, folder, arguments, mpirun_flags=("--oversubscribe", "--bind-to", "none"), nodes=None
    ):
        # Each rank is a shell that leaves its process id behind, and then becomes the program.
        self.pid_files = [folder / f"rank{rank}.pid" for rank in range(len(arguments))]
        for path in self.pid_files:
            path.unlink(missing_ok=True)
        note_pid = ["sh", "-c", 'echo $$ > "$0" && exec "$@"']
        command = mpirun(*mpirun_flags) if len(arguments) > 1 else []
        for rank, (pid_file, own) in enumerate(zip(self.pid_files, arguments, strict=True)):
            if len(arguments) > 1:
                command += [":"] * (rank > 0) + ["-n", "1"]
            command += [
                *note_pid,
                pid_file,
                *(on_nodes(nodes) if nodes else []),
                BIN / "shoal",
                *own,
            ]
        # As by default, the ranks get a second between SIGTERM and SIGKILL.
        env = {**os.environ, **MPI_ENV, "OMPI_MCA_odls_base_sigkill_timeout": "1"}
        env.pop("OMP_NUM_THREADS", None)
        self.out, self.err = folder / "stdout", folder / "stderr"
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
        wait_until(lambda: all(path.exists() and path.read_text() for path in self.pid_files))
        self.pids = [int(path.read_text()) for path in self.pid_files]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in filter(is_alive, self.pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, self.pids)))

    def wait_for_training(self):
        wait_until(lambda: "model: " in self.err.read_text() or self.process.poll() is not None)
        time.sleep(1)
        assert self.process.poll() is None, self.err.read_text()

    def end(self, status, within):
        """Waits for the job, and checks that it leaves no process."""
        assert self.process.wait(within) == status, self.err.read_text()
        wait_until(lambda: not any(map(is_alive, self.pids)), seconds=5)

    def error(self, status=1, within=20):
        """The one message with which the job ends, on standard error and in the JSON alike."""
        self.end(status, within)
        message = json.loads(self.out.read_text())["error"]
        said = [line for line in self.err.read_text().splitlines() if "shoal: error" in line]
        assert said == [f"shoal: error: {message}"]
        return message

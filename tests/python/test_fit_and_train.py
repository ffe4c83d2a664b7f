"""shoal.fit and shoal.train: their arguments, threads, progress bar and Ctrl-C."""

import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shoal
from logs import clicks, command_line, config
from programs import ROOT, write_config

SCRIPT_ENV = {**os.environ, "PYTHONPATH": f"{ROOT}/python:{ROOT}/tests/helpers:{ROOT}/tests/python"}
IMPORTS = "import shoal; from logs import clicks, config\n"


def digest(model):
    return model.result["state_digest"]


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ({"label": "clicked", "drop": "seconds"}, ["--label=clicked", "--drop=seconds"]),
        (
            {"label": ["clicked", "seconds"], "group": "user", "drop": ("noise",), "time": "none"},
            ["--label=clicked,seconds", "--group=user", "--drop=noise", "--time=none"],
        ),
        (
            {"label": "seconds", "at_least": np.int64(20), "eval": "eval.csv", "ids": ["clicked"]},
            ["--label=seconds", "--at-least=20", "--eval=eval.csv", "--ids=clicked"],
        ),
        ({"label": "noise", "positive": ["n0", "n1"]}, ["--label=noise", "--positive=n0,n1"]),
    ],
)
@pytest.mark.filterwarnings("ignore::shoal.ShoalWarning")
def test_fit_is_init_and_train(arguments, flags):
    clicks(1500).to_csv("train.csv", index=False)
    clicks(500, seed=1).to_csv("eval.csv", index=False)
    drafted = command_line("init", "train.csv", *flags)
    expected = command_line("train", "--set=train.epochs=1")["state_digest"]
    for data in (clicks(1500), Path("train.csv")):
        model = shoal.fit(data, **arguments, overrides={"train.epochs": 1})
        assert digest(model) == expected
        assert model.init["left_out"] == drafted["left_out"]


def test_a_config_is_a_file_or_a_dict_and_its_data_a_file_or_a_frame(tmp_path):
    rows = clicks(600)
    rows.to_parquet("clicks é 😀.parquet")
    with_path, with_frame = config(seed=np.int32(0)), config()
    with_path["data"]["train"] = Path("clicks é 😀.parquet")
    with_frame["data"]["train"] = rows
    (tmp_path / "configs").mkdir()
    stored = config()
    stored["data"] |= {"train": "absent.csv", "holdout": 0.5}
    stored = write_config(tmp_path / "configs", stored)
    models = [
        shoal.train(with_path),
        shoal.train(with_frame),
        shoal.train(stored, train=rows, eval=clicks(300, seed=1)),
    ]
    assert len({digest(model) for model in models}) == 1
    assert with_frame["data"]["train"] is rows
    warm = shoal.train(config(checkpoint={"init_from": models[0]}), rows)
    assert warm.result["train_loss"] < models[0].result["train_loss"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shoal.fit(clicks(), "clickde"), "clicked"),
        (lambda: shoal.fit(clicks(), []), "label is missing"),
        (lambda: shoal.fit(clicks(), "clicked", scan_rows=1.5), "scan_rows must be an integer"),
        (lambda: shoal.fit(clicks(), "clicked", overrides={"train.epoch": 1}), "epochs"),
        (lambda: shoal.train(config(tables={"user": {"dim": -1}}), clicks()), "tables.user.dim"),
        (lambda: shoal.fit(clicks(), clicks()["clicked"]), "not their values"),
        (lambda: shoal.fit(clicks(), "clicked", time=["price"]), "name of one column"),
        (lambda: shoal.fit(clicks(), "clicked", overrides=["seed=1"]), "overrides must be a dict"),
        (lambda: shoal.train(config(seed=object()), clicks()), "not object"),
        (lambda: shoal.train(clicks(), config()), "config must be a path or a dict"),
        (lambda: shoal.train(config()), "train"),
        (lambda: shoal.train("absent.yaml"), "absent.yaml: cannot open"),
    ],
)
def test_bad_input_raises_value_error_and_leaves_no_folder(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not os.listdir()


def test_threads_train_and_score_side_by_side():
    def work(seed):
        model = shoal.train(config(seed=seed % 2), clicks(1000))
        return digest(model), model.predict(clicks(100)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(4)))
    assert together == [work(0), work(1)] * 2 and together[0] != together[1]


def interrupt_when(is_time):
    """Python code must run beside the call for this to work, so the GIL is free."""

    def wait_and_interrupt():
        deadline = time.monotonic() + 60
        while not is_time() and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=wait_and_interrupt).start()


@pytest.fixture
def ctrl_c_raises():
    """A test runner in the background may have inherited an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def has_steps():
    return any(b'"steps"' in log.read_bytes() for log in Path().glob("runs/*/metrics.jsonl"))


def test_ctrl_c_saves_and_the_run_resumes_bit_for_bit(device, ctrl_c_raises):
    endless = config(device, train={"batch": 128, "epochs": 10**6})
    interrupt_when(has_steps)
    with pytest.raises(KeyboardInterrupt, match="saved step .*resume=True") as stop:
        shoal.train(endless, clicks())
    (run,) = Path("runs").iterdir()
    assert str(run) in str(stop.value)
    steps = shoal.load(run).inspect(verify=True)["steps"]
    assert f"saved step {steps};" in str(stop.value)

    ending = {"train.max_steps": steps + 5}
    resumed = shoal.train(endless, clicks(), output=run, resume=True, overrides=ending)
    assert resumed.result["load"] is not None
    assert digest(resumed) == digest(shoal.train(endless, clicks(), overrides=ending))


def test_ctrl_c_says_if_nothing_was_saved(ctrl_c_raises):
    endless = config(train={"batch": 128, "epochs": 10**6}, checkpoint={"enabled": False})
    interrupt_when(has_steps)
    with pytest.raises(KeyboardInterrupt, match="nothing was saved"):
        shoal.train(endless, clicks())


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_ctrl_c_ends_scoring_before_the_end_of_the_data(method, ctrl_c_raises, caplog):
    wide = config(model={"interaction": "concat", "top": [2048, 2048]})
    model = shoal.train(wide, clicks(128), overrides={"train.epochs": 1})
    model.overrides["train.batch"] = 16
    caplog.set_level("INFO", logger="shoal")
    interrupt_when(lambda: "checkpoint: " in caplog.text)
    with pytest.raises(KeyboardInterrupt, match="before the end of the data"):
        getattr(model, method)(clicks(300_000))


def test_exit_saves_the_run_of_a_daemon_thread():
    script = """
import os, threading
def work():
    shoal.train(config(), clicks(), overrides={"train.epochs": 100_000}, output="run")
    os.mkdir("taken for finished")
threading.Thread(target=work, daemon=True).start()
log = "run/metrics.jsonl"
while not (os.path.exists(log) and '"steps"' in open(log).read()):
    threading.Event().wait(0.01)
"""
    command = [sys.executable, "-c", IMPORTS + script]
    done = subprocess.run(command, env=SCRIPT_ENV, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, os.listdir()) == (0, "", ["run"])
    assert shoal.load("run/last").inspect(verify=True)["steps"] > 0


def test_nothing_is_printed_and_no_signal_is_taken():
    script = """
def handled():
    return [line for line in open("/proc/self/status") if line[:4] in ("SigB", "SigI", "SigC")]
import threading
threading.Thread().start()  # The C library takes a signal of its own with the first thread.
rows = clicks()
rows.to_parquet("rows.parquet")
before = handled()
model = shoal.fit("rows.parquet", "clicked", drop="seconds", overrides={"train.epochs": 1})
model.predict(rows), model.export("served")
assert handled() == before, (handled(), before)
"""
    command = [sys.executable, "-c", IMPORTS + script]
    done = subprocess.run(command, env=SCRIPT_ENV, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_terminal_shows_a_bar():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [sys.executable, "-c", IMPORTS + "shoal.train(config(), clicks())"]
    subprocess.run(command, env=SCRIPT_ENV, stderr=terminal, check=True, timeout=120)
    os.write(terminal, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    last = shown.decode().split("training:")[-1]
    assert "100%" in last and "epoch 2, step 48, loss 0." in last

"""libshoal as a C program sees it."""

import json
import os
import sys

import pytest
from logs import clicks, command_line, config
from outside import call
from programs import preload_mpi, run, write_config


def example(*requests, status=0):
    texts = [text if isinstance(text, str) else json.dumps(text) for text in requests]
    return run(*texts, program="train_and_evaluate", status=status)


def test_the_example_trains_and_evaluates_as_the_commands_do(tmp_path):
    clicks().to_csv("train.csv", index=False)
    path = write_config(tmp_path, config())
    done = example(
        {"config": str(path), "set": ["data.train=train.csv", "output=run"]},
        {"model": "run", "data": ["train.csv"]},
    )
    trained, evaluated = map(json.loads, done.stdout.splitlines())
    expected = command_line("train", path, "--set=data.train=train.csv")
    assert trained["state_digest"] == expected["state_digest"]
    assert evaluated == command_line("eval", "run", "train.csv")
    news = [json.loads(line) for line in done.stderr.splitlines()]
    assert max(item["progress"]["steps"] for item in news if item["progress"]) == trained["steps"]
    assert [text for item in news for text in item["warnings"]] == evaluated["warnings"] != []


@pytest.mark.parametrize(
    ("request_text", "message"),
    [
        ("", "cannot read the request"),
        ("[]", "not a JSON object"),
        ('{"config": ' + "[" * 50_000 + "]" * 50_000 + "}", "nested too deeply"),
        ("{}", "train: config is missing"),
        ('{"config": 3}', "train: config must be text"),
        ('{"config": "a", "set": "seed=1"}', "train: set must be a list of texts"),
        ('{"config": "a", "resumed": true}', "no argument 'resumed'; there are config, text"),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused(request_text, message):
    assert message in example(request_text, "{}", status=2).stderr


# With this library, rank 1 starts MPI and then never asks which ranks share its host.
STALLS_AFTER_JOINING = """
#include <unistd.h>
int MPI_Comm_split_type(MPI_Comm all, int type, int rank, MPI_Info info, MPI_Comm* host) {
  while (rank == 1) pause();
  return PMPI_Comm_split_type(all, type, rank, info, host);
}
"""
# This is the call that shoal.torch makes, without the seconds that importing PyTorch takes.
MAKES_TABLES = """
import ctypes, os, sys
library = ctypes.CDLL(os.environ["SHOAL_LIBRARY"])
library.shoal_last_error.restype = ctypes.c_char_p
cpu, sharded, tables = ctypes.c_int64(1), 1, ctypes.c_void_p()
status = library.shoal_tables_create(sys.argv[1].encode(), cpu, sharded, ctypes.byref(tables))
print(library.shoal_last_error().decode(), flush=True)
sys.exit(status)
"""


def test_a_rank_that_stalls_while_the_ranks_meet_is_an_error_at_the_deadline(tmp_path):
    tables = {
        "tables": {"a": {"rows": 9, "dim": 4}},
        "optimizer": {"sparse": {"name": "sgd", "lr": 1}},
        "cluster": {"timeout_s": 3},
    }
    options = {"program": sys.executable, "env": preload_mpi(tmp_path, STALLS_AFTER_JOINING)}
    done = run("-c", MAKES_TABLES, json.dumps(tables), ranks=2, status=1, **options)
    assert "waited 3 s for all ranks to start" in done.stdout


def test_only_the_interface_is_exported():
    listed = call("nm", "--dynamic", "--defined-only", os.environ["SHOAL_LIBRARY"]).splitlines()
    names = [line.split()[-1] for line in listed]
    assert "shoal_call_start" in names
    assert [name for name in names if not name.startswith("shoal_")] == []

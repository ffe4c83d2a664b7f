"""What the ranks say to each other from host memory: off the step's path, and not all to all."""

import json

import pytest
from clicks import click_config, write_clicks
from programs import preload_mpi, run, train

# Each rank leaves a file with its blocking collectives on the main thread, those on other threads,
# and the bytes that it has received from single ranks or in broadcasts.
COUNTER = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <atomic>

static std::atomic<long> on_main, on_others, received;
static int Count(int result) { return ++(gettid() == getpid() ? on_main : on_others), result; }
using Type = MPI_Datatype;

int MPI_Allgather(const void* a, int b, Type c, void* d, int e, Type f, MPI_Comm g) {
  if (gettid() != getpid()) usleep(DELAY_US);
  return Count(PMPI_Allgather(a, b, c, d, e, f, g));
}
int MPI_Allreduce(const void* a, void* b, int c, Type d, MPI_Op e, MPI_Comm f) {
  return Count(PMPI_Allreduce(a, b, c, d, e, f));
}
int MPI_Barrier(MPI_Comm a) { return Count(PMPI_Barrier(a)); }
int MPI_Bcast(void* a, int bytes, Type c, int d, MPI_Comm e) {
  received += bytes;
  return Count(PMPI_Bcast(a, bytes, c, d, e));
}
int MPI_Irecv(void* a, int bytes, Type c, int d, int e, MPI_Comm f, MPI_Request* g) {
  received += bytes;
  return PMPI_Irecv(a, bytes, c, d, e, f, g);
}
int MPI_Query_thread(int* level) { return *level = THREADING, MPI_SUCCESS; }
int MPI_Finalize() {
  char name[99];
  snprintf(name, sizeof(name), "calls-%s.json", getenv("OMPI_COMM_WORLD_RANK"));
  const int result = PMPI_Finalize();
  FILE* file = fopen(name, "w");
  fprintf(file, "[%ld, %ld, %ld]", +on_main, +on_others, +received);
  fclose(file);
  return result;
}
"""


def counting(folder, threading="MPI_THREAD_MULTIPLE", delay_us=0):
    return preload_mpi(folder, COUNTER, f"-DTHREADING={threading}", f"-DDELAY_US={delay_us}")


def counts(folder, ranks):
    """On the main thread, on other threads and bytes received, each as a list by rank."""
    by_rank = [json.loads((folder / f"calls-{rank}.json").read_text()) for rank in range(ranks)]
    return [list(column) for column in zip(*by_rank, strict=True)]


def synthetic(device, sharding):
    return {
        "device": device,
        "data": {"format": "synthetic", "numeric": ["x"], "synthetic": {"bags": {"a": 3}}},
        "table_defaults": {"rows": 100, "dim": 4, "sharding": sharding},
        "tables": {"a": {}, "b": {}, "c": {}},
        "model": {"interaction": "concat", "top": [8]},
        "optimizer": {"sparse": {"name": "sgd", "lr": 0.1}, "dense": {"name": "sgd", "lr": 0.1}},
        "train": {"batch": 30},
        "checkpoint": {"enabled": False},
    }


@pytest.mark.parametrize("sharding", ["table", "row", "column", "replicated", "node_row"])
def test_more_steps_make_no_more_blocking_calls(tmp_path, device, sharding):
    env = counting(tmp_path)
    seen = []
    for steps in (20, 60):
        train(tmp_path, synthetic(device, sharding), {"train.max_steps": steps}, ranks=3, env=env)
        seen.append(counts(tmp_path, 3))
    (main_20, others_20, _), (main_60, others_60, _) = seen
    assert main_60 == main_20 and min(main_20) > 0
    assert others_60 == [calls + 40 for calls in others_20]


def test_rounds_in_the_caller_and_slow_rounds_train_the_same_model(tmp_path):
    write_clicks(tmp_path / "train.csv", 950)
    write_clicks(tmp_path / "test.csv", 250, seed=1)
    # The second pass is dropped while its round is under way, which a slow one still is at the end.
    keys = {"train.epochs": 2, "train.max_steps": 13, "train.eval_every_steps": 4}

    def outcome(env):
        result = train(tmp_path, click_config("cpu"), keys, ranks=2, env=env)
        return result["state_digest"], result["eval"]

    usual = outcome({})
    assert outcome(counting(tmp_path, threading="MPI_THREAD_FUNNELED")) == usual
    assert counts(tmp_path, 2)[1] == [0, 0]
    assert outcome(counting(tmp_path, delay_us=50_000)) == usual


def test_a_round_that_outlasts_its_pass_ends_before_mpi(tmp_path, each_mpi):
    env = counting(tmp_path, delay_us=1_000_000)
    train(tmp_path, synthetic("cpu", "table"), {"train.max_steps": 1}, ranks=2, env=env)
    # The rounds of the step, of the batch that shows that the epoch goes on, and of the one ahead.
    assert counts(tmp_path, 2)[1] == [3, 3]


@pytest.mark.parametrize("max_bins", [1 << 20, 500], ids=["exact", "coarse"])
def test_the_auc_has_the_same_bits_on_any_ranks(max_bins):
    said = [run(5000, max_bins, program="run_auc", ranks=n).stdout.split() for n in range(1, 6)]
    assert said == [said[0] * n for n in range(1, 6)]
    auc = float.fromhex(said[0][0].split(",")[0])
    assert auc == pytest.approx(0.76, abs=0.02)  # The means are one deviation apart.


def test_a_rank_sends_its_bins_to_one_other(tmp_path):
    ranks, max_bins, bin_bytes = 8, 1000, 45  # The highest scores add an eighth to 40.
    run(100_000, max_bins, program="run_auc", ranks=ranks, cwd=tmp_path, env=counting(tmp_path))
    received = counts(tmp_path, ranks)[2]
    assert ranks * max_bins * bin_bytes / 4 < sum(received) < ranks * max_bins * bin_bytes


def test_a_saved_model_has_the_same_metrics_on_1_to_4_ranks(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 500)
    write_clicks(tmp_path / "test.csv", 333, seed=1)
    expected = train(tmp_path, click_config(device), {"output": "run", "data.group": "user"})[
        "eval"
    ]
    for ranks in range(1, 5):
        done = run("eval", "run", "test.csv", "--json", ranks=ranks, cwd=tmp_path)
        metrics = {name: json.loads(done.stdout)[name] for name in expected}
        assert metrics == pytest.approx(expected, rel=1e-6)

"""`shoal check` passes a sound cluster, and names what is wrong with a faulty one."""

import json
import os
import socket

import pytest
from launchers import NETNS, RUN_HOSTS, SHOAL, launch, need_namespaces, with_mock
from programs import MPI_ENV, mpirun, preload_mpi, run

HOST = socket.gethostname()
CHECK = ["check", "--json", "--set=device=cpu"]
SHARDINGS = ["table", "row", "column", "replicated", "node_row", "row_with_node_sums"]


@pytest.fixture
def shared(tmp_path):
    """A folder that the check must leave as it was."""
    folder = tmp_path / "shared"
    folder.mkdir()
    (folder / "draft").write_text("the user's")
    yield folder
    assert os.listdir(folder) == ["draft"] and (folder / "draft").read_text() == "the user's"


def failed(result):
    return {name for name, passed in result["tests"].items() if not passed}


def faults(result):
    """A busy machine may well be slow."""
    return [text for text in result["problems"] if "is slow" not in text]


def assert_sound(result, ranks, hosts):
    assert (result["passed"], result["ranks"], result["hosts"]) == (True, ranks, hosts)
    assert failed(result) == set() and faults(result) == []
    assert list(result["training"]) == SHARDINGS and result["folder"]["write_gb_s"] > 0
    assert sum(len(host["ranks"]) for host in result["host_list"]) == ranks
    links = {"inside_node": ranks > hosts, "between_nodes": hosts > 1, "all_reduce": ranks > 1}
    assert {name: rate is not None and rate > 0 for name, rate in result["links"].items()} == links
    keys = {"inside_node": "cluster.link_inside", "between_nodes": "cluster.link_between"}
    assert result["suggested"] == {
        keys[name]: result["links"][name] for name in keys if links[name]
    }


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_a_sound_host_passes(shared, device, ranks):
    flags = ["--json", "--folder", shared, f"--set=device={device}"]
    done = run("check", *flags, ranks=ranks, env={"SHOAL_TOKEN": "hunter2", "NCCL_X": "hunter2"})
    result = json.loads(done.stdout)
    assert_sound(result, ranks, hosts=1)
    assert result["device"] == device and "hunter2" not in done.stdout


@pytest.mark.parametrize("slots", [1, 2])
def test_sound_hosts_pass(tmp_path, shared, device, slots):
    need_namespaces()
    check = [SHOAL, "check", "--json", "--folder", shared, f"--set=device={device}"]
    result = json.loads(launch(tmp_path, NETNS, "--slots", slots, *RUN_HOSTS, *check).stdout)
    assert_sound(result, 2 * slots, hosts=2)
    assert [host["name"] for host in result["host_list"]] == ["host1", "host2"]


def test_uneven_nodes_pass_and_the_text_suggests_their_keys(shared, device):
    check = ["check", f"--set=device={device}"]
    apart = [":", "-n", 1, "env", "SHOAL_NODE=apart", SHOAL, *check]
    text = run(*check, *apart, ranks=2, cwd=shared).stdout
    assert "3 on 1 host, in 2 nodes" in text and "tests passed" in text
    assert "--set cluster.link_inside=" in text and "--set cluster.link_between=" in text


def test_a_slow_host_is_named_and_fails_nothing(tmp_path):
    need_namespaces()
    limit = "tc -n host2 qdisc add dev eth0 root tbf rate 16mbit burst 16kb latency 200ms"
    hosts = [NETNS, "--hosts", 3, "sh", "-c", f'{limit} && exec "$@"', "sh"]
    result = json.loads(launch(tmp_path, *hosts, *RUN_HOSTS, SHOAL, *CHECK).stdout)
    named = "rank 1 on host2: every link to another node is slow: 0.00"
    assert result["passed"] and any(text.startswith(named) for text in result["problems"])
    assert result["links"]["between_nodes"] < 1.5 * 16e6 / 8 / 1e9  # Two pairs of three have it.


def run_with_second_rank(folder, before_it, *flags, status):
    """Two ranks, of which the second is started by the command `before_it`."""
    check = [SHOAL, *CHECK, *flags]
    ranks = ["-n", 1, *check, ":", "-n", 1, *before_it, *check]
    command = [*mpirun("--oversubscribe", "--bind-to", "none"), *ranks]
    return json.loads(launch(folder, *command, env=MPI_ENV, status=status).stdout)


def test_a_folder_that_one_rank_does_not_share_fails(tmp_path, shared):
    (tmp_path / "local").mkdir()
    other_disk = with_mock(tmp_path / "local", shared)
    result = run_with_second_rank(tmp_path, other_disk, "--folder", shared, status=1)
    assert failed(result) == {"folder"} and os.listdir(tmp_path / "local") == []
    assert faults(result)[0].startswith(f"rank 1 on {HOST}: {shared} is not shared")


def test_a_folder_that_cannot_be_written_fails_only_if_it_was_named(tmp_path, shared):
    need_namespaces()
    script = 'mount --bind -o ro "$0" "$0" && cd "$0" && exec "$@"'
    read_only = ["unshare", "--mount", "sh", "-c", script, shared]
    result = run_with_second_rank(tmp_path, read_only, "--folder", shared, status=1)
    assert failed(result) == {"folder"}
    assert faults(result)[0].startswith(f"rank 1 on {HOST}: ") and "Read-only" in faults(result)[0]

    result = json.loads(launch(tmp_path, *read_only, SHOAL, *CHECK).stdout)
    assert result["passed"] and f"cannot write in {shared}: Read-only" in faults(result)[0]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_rank_on_one_core_is_named(tmp_path):
    result = run_with_second_rank(
        tmp_path, ["taskset", "-c", min(os.sched_getaffinity(0))], status=0
    )
    assert faults(result)[-1].startswith(f"rank 1 on {HOST}: bound to one core")


# On rank 1, each of these spoils what it passes on.
IS_VICTIM = """
static bool IsVictim() { int rank; return PMPI_Comm_rank(MPI_COMM_WORLD, &rank), rank == 1; }
"""
WRONG_SUM = """
int MPI_Iallreduce(const void* in, void* data, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm all, MPI_Request* request) {
  static int calls = 0;
  float& last = ((float*)data)[count - 1];
  if (IsVictim()) SPOIL;
  return PMPI_Iallreduce(in, data, count, type, op, all, request);
}
"""
WRONG_MESSAGE = """
int MPI_Isend(const void* data, int bytes, MPI_Datatype type, int to, int tag, MPI_Comm all,
              MPI_Request* request) {
  if (IsVictim() && to == 2 && bytes > 1000) ((char*)data)[bytes - 1] ^= 1;
  return PMPI_Isend(data, bytes, type, to, tag, all, request);
}
"""
WRONG_GATHER = """
#include <unistd.h>
int MPI_Allgather(const void* a, int b, MPI_Datatype c, void* all, int e, MPI_Datatype f,
                  MPI_Comm g) {
  const int result = PMPI_Allgather(a, b, c, all, e, f, g);
  if (IsVictim() && (gettid() != getpid() || b == 4000)) *(char*)all ^= 1;
  return result;
}
"""


def check_with(folder, source, *flags):
    env = preload_mpi(folder, IS_VICTIM + source, *flags)
    result = json.loads(run(*CHECK, ranks=3, cwd=folder, env=env, status=1).stdout)
    assert result["passed"] is False
    return result


def test_a_wrong_sum_fails_and_so_does_the_training_on_it(tmp_path):
    spoil = "for (int i = 0; i < count; ++i) if (op == MPI_SUM) ((float*)data)[i] *= 1.05f"
    result = check_with(tmp_path, WRONG_SUM, f"-DSPOIL={spoil}")
    assert failed(result) == {"all_reduce_sum", *(f"training_{name}" for name in SHARDINGS)}
    assert faults(result)[0] == f"ranks 0-2 on {HOST}: the all-reduce gave a wrong sum"


def test_a_wrong_maximum_and_a_sum_that_does_not_repeat_fail(tmp_path):
    spoil = "last += op == MPI_MAX ? 2000 : last == (int)last ? 0 : 1e-6f * (++calls % 2) * last"
    result = check_with(tmp_path, WRONG_SUM, f"-DSPOIL={spoil}")
    assert failed(result) == {"all_reduce_maximum", "all_reduce_repeats"}


def test_a_flipped_bit_in_a_message_names_both_ranks(tmp_path):
    result = check_with(tmp_path, WRONG_MESSAGE)
    assert failed(result) == {"host_all_to_all", "all_to_all", "all_to_all_inside_node"}
    fault = f"rank 2 on {HOST}: the all-to-all gave wrong bytes in the message from rank 1"
    assert fault in result["problems"] and result["training"] == {}


def test_a_wrong_all_gather_fails_on_either_thread(tmp_path):
    assert failed(check_with(tmp_path, WRONG_GATHER)) == {"host_all_gather", "host_round"}


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--folder=missing", "--folder missing: No such file"),
        ("--folder=shared/draft", "--folder shared/draft: not a folder"),
        ("--set=train.batch=5", "check takes only device and cluster.timeout_s"),
        ("--set=device=tpu", "tpu"),
    ],
)
def test_bad_arguments(tmp_path, shared, flag, words):
    assert words in json.loads(run("check", "--json", flag, cwd=tmp_path, status=2).stdout)["error"]

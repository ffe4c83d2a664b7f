"""The collectives by themselves: run_transfers checks every byte and sum that arrives."""

import os

import pytest
from programs import run

MPI_CHUNK = 1 << 26


def checked(device, scenario, count, ranks):
    """For each rank, the bytes and the sums that it found right."""
    lines = run(device, scenario, count, program="run_transfers", ranks=ranks).stdout.splitlines()
    rows = sorted(tuple(map(int, line.split())) for line in lines if line[:1].isdigit())
    assert [row[0] for row in rows] == list(range(len(ranks) if isinstance(ranks, str) else ranks))
    return [row[1:] for row in rows]


@pytest.mark.parametrize("ranks", [2, 3, 4, "abab", "aab"])
def test_random_counts_with_zeros_arrive_intact(device, ranks):
    assert all(size > 0 and sums > 0 for size, sums in checked(device, "random", 25, ranks))


def test_a_message_past_the_chunk_limit_arrives_intact(device):
    size = 2 * MPI_CHUNK + 3
    assert checked(device, "long", size, 3) == [(15, 0), (size + 10, 0), (15, 0)]


@pytest.mark.skipif("SHOAL_LARGE_TESTS" not in os.environ, reason="needs SHOAL_LARGE_TESTS (7 GB)")
def test_a_message_past_2_gib_and_a_sum_past_the_chunk_limit(device):
    size = (1 << 31) + 12345
    assert checked(device, "long", size, 2) == [(10, 0), (size + 5, 0)]
    assert checked(device, "sum", MPI_CHUNK + 3, 2) == [(0, MPI_CHUNK + 3)] * 2


def test_a_sum_on_one_rank_changes_nothing(device):
    assert checked(device, "sum", 100, 1) == [(0, 100)]


def only_error(done):
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("shoal: error"))
    return line


def test_a_failed_call_ends_the_others_long_before_the_deadline(device):
    error = only_error(run(device, "misaddress", program="run_transfers", ranks=3, status=1))
    assert "rank 1 on " in error
    assert ("step 7: NCCL: invalid argument" if device == "cuda" else "step 7: MPI: ") in error


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("ranks", [2, "aab"])
def test_an_error_that_nccl_meets_later_ends_the_job(device, ranks):
    # NCCL notices a dead peer only on the network, and must do so before mpirun steps in.
    env = {
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
        "OMPI_MCA_odls_base_sigkill_timeout": "15",
    }
    error = only_error(
        run(device, "die", program="run_transfers", ranks=ranks, env=env, status=137)
    )
    assert "step 7: NCCL: " in error and "rank 1 on " in error and "does not answer" in error

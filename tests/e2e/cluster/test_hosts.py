"""Jobs across two hosts, which network namespaces stand in for."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import (
    AWKWARD_WORDS,
    FAKE_RANK,
    LAUNCH,
    NETNS,
    RUN_HOSTS,
    SCALING,
    SHOAL,
    add_program,
    finish,
    launch,
    need_namespaces,
    seen_by,
    started,
    wait_until,
)
from programs import ROOT, run, write_config

SMALL = [ROOT / "configs" / "bench" / "small.yaml", "--set=device=cpu"]
SMALL += ["--set=table_defaults.rows=1000", "--set=table_defaults.sharding=table"]


@pytest.fixture(autouse=True)
def namespaces():
    need_namespaces()


def test_a_remote_rank_gets_arguments_and_settings_through_a_bare_login(tmp_path, each_mpi):
    bare = 'env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TEST_FOLDER="$TEST_FOLDER"'
    login = add_program(tmp_path, "log in", f'echo Welcome; exec {bare} "{NETNS}" --rsh "$@"')
    settings = {"NCCL_DEBUG": "a b;'$c'", "SHOAL_X": ":", "OMP_NUM_THREADS": "3"}
    command = [NETNS, *RUN_HOSTS, f"--rsh='{login}'", *FAKE_RANK, "record", *AWKWARD_WORDS]
    done = launch(tmp_path, *command, env=settings | {"PRIVATE": "1"})
    near, far = seen_by(tmp_path, 2)
    assert (near["host"], far["host"], far["arguments"]) == ("host1", "host2", AWKWARD_WORDS)
    assert settings.items() <= far["environment"].items() and "PRIVATE" not in far["environment"]
    assert done.stdout == '{"from": "rank 0"}\n'


def test_the_hosts_show_nowhere_outside_and_go_with_the_script(tmp_path):
    def outside():
        links = os.listdir("/sys/class/net")
        return links, Path("/etc/hosts").read_text(), Path("/run/netns/host1").exists()

    before = outside()
    with started(tmp_path, NETNS, *RUN_HOSTS, *FAKE_RANK, "ignore") as script:
        seen_by(tmp_path, 2)
        assert outside() == before
        script.kill()
        finish(tmp_path, script, status=-signal.SIGKILL)


def test_a_signal_reaches_a_remote_rank(tmp_path, each_mpi):
    with started(tmp_path, NETNS, *RUN_HOSTS, *FAKE_RANK, "save") as script:
        seen_by(tmp_path, 2)
        script.terminate()
        finish(tmp_path, script, status=75)
    assert seen_by(tmp_path, 2)[1]["signals"] == [signal.SIGUSR1]


def check_hosts_against_one_rank(folder, config, *flags, least_auc, slots=1):
    command = ["train", config, "--json", *flags]
    alone = json.loads(run(*command, cwd=folder).stdout)
    spread = json.loads(launch(folder, NETNS, "--slots", slots, *RUN_HOSTS, SHOAL, *command).stdout)
    assert (spread["ranks"], spread["samples"]) == (2 * slots, alone["samples"])
    assert alone["eval"]["auc"] >= least_auc
    assert spread["eval"]["auc"] == pytest.approx(alone["eval"]["auc"], abs=0.002)


@pytest.mark.parametrize("slots, sharding", [(1, "row"), (2, "node_row")])
def test_clicks_train_across_hosts_as_on_one_rank(tmp_path, each_mpi, slots, sharding):
    sizes = ["--train-rows=20000", "--test-rows=5000"]
    launch(tmp_path, sys.executable, LAUNCH / "make_click_log.py", ".", *sizes)
    settings = ["data.train=train.csv", "data.eval=test.csv", "train.epochs=1", "device=cpu"]
    # A tiny eps would magnify rounding, in so short a run.
    settings += ["optimizer.sparse.eps=1e-4", "optimizer.dense.eps=1e-4"]
    flags = [f"--set={setting}" for setting in [*settings, f"table_defaults.sharding={sharding}"]]
    config = ROOT / "configs" / "quickstart.yaml"
    check_hosts_against_one_rank(tmp_path, config, *flags, least_auc=0.65, slots=slots)


@pytest.mark.parametrize("device", ["cpu"])
def test_movietweetings_trains_across_hosts_as_on_one_rank(tmp_path, movies):
    check_hosts_against_one_rank(tmp_path, write_config(tmp_path, movies), least_auc=0.765)


# Gives both hosts an interface with one address, as Docker does, and then runs a command.
ADD_BRIDGES = """
for host in host1 host2; do
  for bridge in docker0:172.17.0.1 virbr0:192.168.122.1 $MORE_BRIDGES; do
    ip -n $host link add ${bridge%:*} up type bridge &&
      ip -n $host address add ${bridge#*:}/24 dev ${bridge%:*} || exit
  done
done
exec "$@"
"""
PLAIN_MPIRUN = ["mpirun", "--host", "host1,host2", "--bind-to", "none"]
PLAIN_MPIRUN += ["-x", "LD_LIBRARY_PATH", "--mca", "plm_rsh_agent", f"{NETNS} --rsh"]
PLAIN_MPIRUN += ["--mca", "plm_rsh_no_tree_spawn", "1"]


def bench_beside_bridges(folder, *starter, env=None):
    bench = [SHOAL, "bench", *SMALL, "--rounds=1", "--set=cluster.timeout_s=20", "--json"]
    env = {"OMPI_MCA_pml": "ob1", **(env or {})}
    env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    done = launch(folder, NETNS, "sh", "-c", ADD_BRIDGES, "sh", *starter, *bench, env=env)
    assert json.loads(done.stdout)["ranks"] == 2


@pytest.mark.parametrize("starter", [RUN_HOSTS, PLAIN_MPIRUN], ids=["launcher", "mpirun"])
def test_the_bridges_of_containers_do_not_hang_a_job(tmp_path, each_mpi, starter):
    bench_beside_bridges(tmp_path, *starter, env={"MORE_BRIDGES": "br-0123456789ab:172.18.0.1"})


@pytest.mark.parametrize("starter", [RUN_HOSTS, PLAIN_MPIRUN], ids=["launcher", "mpirun"])
def test_a_list_of_interfaces_in_a_file_is_left_alone(tmp_path, starter):
    # Open MPI refuses to start with a list to exclude beside this one.
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi" / "mca-params.conf").write_text(
        "btl_tcp_if_include = eth0\noob_tcp_if_include = eth0\n"
    )
    bench_beside_bridges(tmp_path, *starter, env={"HOME": str(tmp_path)})


def test_a_sweep_over_a_slow_link_is_bound_by_it(tmp_path):
    bytes_per_ms, bucket = 100e6 / 8 / 1000, 64 * 1024
    options = ["--ranks=1,2", "--rounds=1", "--strong-batch=512", "--weak-batch=256"]
    sweep = [*SCALING, *SMALL, *options, "--shoal", SHOAL, "--out=out"]
    then_count = '"$@" && cat /sys/class/net/eth0/statistics/[rt]x_bytes >counted'
    done = launch(tmp_path, NETNS, "--rate", "100mbit", "sh", "-c", then_count, "sh", *sweep)

    assert "host1, host2 with links of 100mbit/s" in done.stdout
    assert (tmp_path / "out" / "scaling.md").read_text() == done.stdout
    assert (tmp_path / "out" / "scaling.png").read_bytes().startswith(b"\x89PNG")
    points = json.loads((tmp_path / "out" / "scaling.json").read_text())["points"]
    alone, both, weak_alone, weak_both = (point["bench"] for point in points)
    assert [bench["batch"] for bench in (alone, both, weak_alone)] == [512, 512, 256]
    assert weak_both == both  # One run serves both.
    assert alone["exchanged_bytes"] == alone["exchange_ms"] == alone["waiting_ms"] == 0
    parts = both["compute_ms"] + both["exchange_ms"] + both["waiting_ms"]
    assert both["serial_step_ms"] == pytest.approx(parts)

    # Each rank sends four tables' vectors of 256 samples forth, and as many gradients back.
    sent = both["exchanged_bytes"]
    assert sent >= 2 * 4 * 256 * 32 * 4
    # At least a warm-up and a timed round, of 16 steps from 2 ranks.
    assert sum(map(int, (tmp_path / "counted").read_text().split())) >= 2 * 16 * 2 * sent
    # The limiter lets a bucket through at once, and a round's first step may have begun early.
    assert both["step_ms"] >= (15 * sent - bucket) / 16 / bytes_per_ms


def test_a_cut_link_ends_the_job_on_both_hosts(tmp_path, each_mpi):
    endless = ["--set=train.epochs=1000", "--set=cluster.timeout_s=3"]
    # The hosts outlast the launcher, so that it is not their removal that ends the far processes.
    then_stay = '"$@"; echo $? >draft; mv draft status; while [ ! -e seen ]; do sleep 0.1; done'
    command = [NETNS, "sh", "-c", then_stay, "sh", *RUN_HOSTS, SHOAL, "train", *SMALL, *endless]
    with started(tmp_path, *command) as script:
        assert wait_until(lambda: "model:" in (tmp_path / "stderr").read_text())

        def on_far_host():
            inside = ["nsenter", "--target", str(script.pid), "--mount"]
            return subprocess.check_output([*inside, "ip", "netns", "pids", "host2"]).split()

        assert on_far_host()
        subprocess.run([NETNS, "--cut", "host2", str(script.pid)], check=True)
        assert wait_until((tmp_path / "status").exists)
        assert wait_until(lambda: not on_far_host())
        (tmp_path / "seen").touch()
        done = finish(tmp_path, script)
    assert (tmp_path / "status").read_text() == "1\n"
    assert "cluster.timeout_s" in done.stderr


def test_an_abort_that_no_rank_reports_does_not_wait_for_a_lost_host(tmp_path):
    with started(tmp_path, NETNS, "--slots", 2, *RUN_HOSTS, *FAKE_RANK, "ignore") as script:
        wrapper = seen_by(tmp_path, 4)[1]["parent"]
        subprocess.run([NETNS, "--cut", "host2", str(script.pid)], check=True)
        os.kill(wrapper, signal.SIGKILL)
        assert "4 s after it aborted the job" in finish(tmp_path, script, status=1).stderr

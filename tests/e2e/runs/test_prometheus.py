"""/metrics, as Prometheus itself sees it, and the files in configs/ that are made for it."""

import contextlib
import gzip
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest
from clicks import click_config, write_clicks
from jobs import Job, wait_until
from programs import ROOT, run, set_flags, train, write_config
from scraping import free_ports, get, prometheus_program, scrape_when

SCRAPE_CONFIG = ROOT / "configs" / "prometheus" / "prometheus.yml"
ALERTS = SCRAPE_CONFIG.with_name("alerts.yml")
DASHBOARD = ROOT / "configs" / "grafana" / "shoal.json"
METRIC_NAME = r"\b(?:shoal|process)_\w+"
# So that a run has every metric.
CACHED = {"table_defaults.placement": "cached", "table_defaults.cache_fraction": 0.3}

on_cpu = pytest.mark.parametrize("device", ["cpu"])


@pytest.fixture
def config(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 2000)
    write_clicks(tmp_path / "test.csv", 100, seed=1)
    return {**click_config(device), "output": "run"}


def listening(port):
    return {"metrics.listen": f"127.0.0.1:{port}"}


def endless(folder, config, port, overrides=None, ranks=1):
    flags = set_flags({"train.epochs": 1e6, **listening(port), **(overrides or {})})
    command = ["train", write_config(folder, config), "--json", "--resume", *flags]
    return Job(folder, [command] * ranks)


def stop(job):
    os.kill(job.pids[0], signal.SIGUSR1)
    job.end(75, within=60)
    return json.loads(job.out.read_text())


def promtool(*args, text=None):
    done = subprocess.run(
        [prometheus_program("promtool"), *args], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def prometheus(folder, targets):
    """A server with the shipped config, but these targets. Yields a function that queries it."""
    text = SCRAPE_CONFIG.read_text().replace("scrape_interval: 5s", "scrape_interval: 250ms")
    listed = json.dumps([f"127.0.0.1:{port}" for port in targets])
    text, replaced = re.subn(r"targets:\n(?: +- .*\n)+", f"targets: {listed}\n", text)
    assert replaced == 1
    (folder / SCRAPE_CONFIG.name).write_text(text)
    (folder / ALERTS.name).write_text(ALERTS.read_text())
    port = free_ports()
    command = [
        prometheus_program("prometheus"),
        f"--config.file={folder / SCRAPE_CONFIG.name}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def query(expression):
        answer = get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert answer, expression
        return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]

    with subprocess.Popen(command, cwd=folder) as server:
        try:
            wait_until(lambda: get(port, "/-/ready"))
            yield query
        finally:
            server.kill()


def test_promtool_accepts_the_config_and_each_alert_fires_when_it_should():
    promtool("check", "config", SCRAPE_CONFIG)
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("test", "rules", cases)
    tested = re.findall(r"alertname: (\w+)", cases.read_text())
    assert set(re.findall(r"- alert: (\w+)", ALERTS.read_text())) == set(tested)


@on_cpu
def test_a_server_scrapes_two_ranks_and_answers_every_query_of_the_dashboard(tmp_path, config):
    del config["data"]["label"]
    config["data"].update(group="user", numeric=["price"])
    config["tables"]["user"]["ids"] = "key"
    odd_name = 'the "âge"\\'
    config["tasks"] = {"click": {"label": "clicked"}, odd_name: {"label": "age", "loss": "huber"}}
    config["tasks"]["pair"] = {"loss": "retrieval", "query": "user", "candidate": "item"}
    port = free_ports(2)
    with (
        endless(tmp_path, config, port, CACHED, ranks=2) as job,
        prometheus(tmp_path, [port, port + 1]) as query,
    ):
        wait_until(lambda: query("shoal_checkpoint_bytes") and query("sum(up)") == [2])
        (before,) = query("sum(shoal_samples_total)")
        wait_until(lambda: query("sum(shoal_samples_total)")[0] > before)
        wait_until(lambda: query("count(rate(shoal_samples_total[1m]) > 0)") == [2])
        assert query("sum(shoal_ranks)") == [2] and len(query("shoal_train_loss")) == 1
        assert query(f"shoal_eval_rmse{{task={json.dumps(odd_name)}}}") and query(
            "shoal_eval_best_auc - shoal_eval_auc"
        )

        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            for target in panel["targets"]:
                expression = target["expr"].replace("$__rate_interval", "1m")
                assert query(expression.replace("$run", "run")), expression
        for name in set(re.findall(METRIC_NAME, DASHBOARD.read_text() + ALERTS.read_text())):
            assert query(name), name

        pages = [get(port), get(port + 1)]
        stop(job)
    for page in pages:
        promtool("check", "metrics", text=page)
    served = set(re.findall(f"^# TYPE ({METRIC_NAME})", "".join(pages), re.MULTILINE))
    documented = re.findall(METRIC_NAME, (ROOT / "docs/reference/monitoring.md").read_text())
    assert served == set(documented)


def test_four_ranks_take_four_ports_and_count_nothing_twice(tmp_path, config):
    config["train"]["batch"] = 10
    config["table_defaults"]["sharding"] = "table"
    port = free_ports(4)
    with endless(tmp_path, config, port, ranks=4) as job:
        ranks = [scrape_when(port + rank, "shoal_exchange_wait_seconds_total") for rank in range(4)]
        pages = [get(port + rank) for rank in range(4)]
        stop(job)
    for rank, (series, page, share) in enumerate(zip(ranks, pages, [2, 3, 2, 3], strict=True)):
        assert set(re.findall(r'rank="(\d+)"', page)) == {str(rank)}
        assert bool(re.search(r'^shoal_\w+\{run="run"\}', page, re.MULTILINE)) == (rank == 0)
        steps = series["shoal_step_duration_seconds_count"]
        assert steps == series["shoal_step_duration_seconds_bucket", "+Inf"]
        assert steps - series["shoal_samples_total"] / share in (0, 1, 2)  # Those in flight.
        assert series["shoal_exchange_sent_bytes_total"] > 0


def test_the_bytes_of_a_step_are_those_that_bench_counts(tmp_path, device):
    config = {
        **click_config(device),
        "data": {"format": "synthetic", "numeric": ["price"], "synthetic": {"records": 10**9}},
        "tables": {"a": {"rows": 50, "sharding": "table"}, "b": {"rows": 50, "sharding": "table"}},
        "output": "run",
    }
    path = write_config(tmp_path, config)
    bench = json.loads(run("bench", path, "--rounds=1", "--json", ranks=2).stdout)
    port = free_ports(2)
    with endless(tmp_path, config, port, ranks=2) as job:
        ranks = [scrape_when(port + r, "shoal_step_duration_seconds_count", 40) for r in (0, 1)]
        stop(job)
    sent = [
        series["shoal_exchange_sent_bytes_total"] / series["shoal_step_duration_seconds_count"]
        for series in ranks
    ]
    assert sum(sent) / 2 == pytest.approx(bench["exchanged_bytes"], rel=0.02)


def test_the_rank_without_the_table_is_the_one_that_waits(tmp_path):
    config = {
        **click_config("cpu"),
        "data": {"format": "synthetic", "synthetic": {"records": 10**9, "bags": {"a": 2000}}},
        "tables": {"a": {"rows": 1000, "dim": 2048, "sharding": "table", "trainable": False}},
        "model": {"interaction": "concat", "top": [1]},
        "output": "run",
    }
    port = free_ports(2)
    with endless(tmp_path, config, port, ranks=2) as job:
        ranks = [scrape_when(port + r, "shoal_step_duration_seconds_count", 20) for r in (0, 1)]
        seconds = stop(job)["seconds"]
    idle, owner = sorted(ranks, key=lambda series: series["shoal_device_memory_peak_bytes"])
    waited = "shoal_exchange_wait_seconds_total"
    assert owner[waited] < idle[waited] < idle["shoal_phase_seconds_total", "training"]
    assert seconds["exchanges"] >= idle[waited] / 2


def test_cache_counts_grow_between_pauses_and_agree_with_the_result(tmp_path, config):
    config["data"] = {"format": "synthetic", "numeric": ["price"], "synthetic": {"records": 10**12}}
    config["tables"] = {"a": {"rows": 1000}, "b": {"rows": 1000}}
    port = free_ports()
    with endless(tmp_path, config, port, {**CACHED, "train.epochs": 1}) as job:
        series = scrape_when(port, "shoal_cache_lookups_total", above=200 * 500)
        result = stop(job)
    assert series["shoal_phase_seconds_total", "checkpoint"] == 0
    assert series["shoal_cache_lookups_total"] <= 200 * (series["shoal_step"] + 3)
    hit_rate = series["shoal_cache_hits_total"] / series["shoal_cache_lookups_total"]
    assert hit_rate == pytest.approx(result["host_tables"]["hit_rate"], abs=0.03)
    assert series["shoal_host_table_bytes"] >= 2 * 1000 * 8 * 4


def test_scrapes_and_silent_clients_change_no_bit_and_hold_nothing_up(tmp_path, config):
    port = free_ports()
    with endless(tmp_path, config, port, CACHED) as job, contextlib.ExitStack() as clients:

        def connect(request):
            clients.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(request)

        before = scrape_when(port, "shoal_step")["shoal_step"]
        connect(b"GET /metrics HTTP/1.1\r\nHost: never reads\r\n\r\n")
        connect(b"GET /met")
        scrape_when(port, "shoal_step", above=before + 100)
        watched = stop(job)
    plain = {**CACHED, "output": "plain", "train.epochs": 1e6, "train.max_steps": watched["steps"]}
    assert train(tmp_path, config, plain)["state_digest"] == watched["state_digest"]


@on_cpu
@pytest.mark.parametrize("clients", [20, 200, 600])
def test_idle_and_slow_clients_delay_no_scrape_and_leave_files_to_save_with(
    tmp_path, config, clients
):
    port = free_ports()
    beginnings = [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\nHost: a\r\n"]
    with endless(tmp_path, config, port) as job, contextlib.ExitStack() as stack:
        scrape_when(port, "shoal_step")
        resource.prlimit(job.pids[0], resource.RLIMIT_NOFILE, (400, 400))
        for number in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=5))
            client.sendall(beginnings[number % 3])
        assert "shoal_step" in get(port, seconds=1)
        assert os.path.isdir(stop(job)["checkpoint"])


@on_cpu
def test_odd_requests_and_clients_that_leave_end_nothing(tmp_path, config):
    def answer_to(request):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
            client.sendall(request)
            return client.makefile("rb").read()

    port = free_ports()
    with endless(tmp_path, config, port) as job:
        scrape_when(port, "shoal_step")
        for _ in range(50):
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert b"\nshoal_step{" in answer_to(b"GET /metrics?a=b HTTP/1.0\r\n\r\n")
        head = answer_to(b"HEAD /metrics HTTP/1.1\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n")
        assert answer_to(b"GET /other HTTP/1.0\r\n\r\n").split()[1] == b"404"
        assert answer_to(b"hello\r\n\r\n").split()[1] == b"400"
        stop(job)


@on_cpu
def test_after_a_resume_counters_start_again_and_the_position_goes_on(tmp_path, config):
    config["optimizer"]["schedule"] = {"decay_steps": 10, "end_factor": 0.5}
    began = time.time()
    port = free_ports(2)
    first = train(tmp_path, config, listening(port))
    stored = json.loads((Path(first["checkpoint"]) / "manifest.json").read_text())
    assert "listen" not in json.dumps(stored)
    assert f"127.0.0.1:{port}" in (tmp_path / "run" / "config.yaml").read_text()

    with endless(tmp_path, config, port + 1) as job:
        series = scrape_when(port + 1, "shoal_train_loss")
        stop(job)
    assert "warning" not in job.err.read_text()
    assert series["shoal_step"] == first["steps"] + series["shoal_steps_total"]
    assert series["shoal_samples_total"] == 100 * series["shoal_steps_total"]
    assert began - 2 < series["shoal_checkpoint_timestamp_seconds"] <= time.time()
    assert series["shoal_eval_best_auc"] >= first["eval"]["auc"] - 1e-6
    rates = [series["shoal_learning_rate", name] for name in ("sparse", "dense")]
    assert rates == pytest.approx([0.025, 0.01])


@on_cpu
@pytest.mark.parametrize("ranks", [1, 4])
def test_a_port_that_is_taken_is_named_and_leaves_the_folder_free(tmp_path, config, ranks):
    port = free_ports(ranks)
    taken = port + ranks - 1
    with socket.create_server(("127.0.0.1", taken)):
        refused = train(tmp_path, config, listening(port), ranks=ranks, status=2)
    assert f"cannot listen on 127.0.0.1:{taken}: the port is already in use" in refused["error"]
    assert refused["stderr"].count("error") == 1 and not (tmp_path / "run").exists()


@on_cpu
def test_only_train_listens_and_each_rank_may_have_its_own_address(tmp_path, config):
    port = free_ports(3)
    config["metrics"] = {"listen": f"localhost:{port}"}
    command = ["train", write_config(tmp_path, config), "--set=train.epochs=1e6", "--json"]
    with Job(tmp_path, [command, [*command, *set_flags(listening(port + 1))]]) as job:
        scrape_when(port, "shoal_samples_total")
        scrape_when(port + 2, "shoal_samples_total")
        stop(job)
    with socket.create_server(("127.0.0.1", port)):
        for name in ("eval", "predict"):
            assert "metrics" not in run(name, tmp_path / "run", tmp_path / "test.csv").stderr


@on_cpu
@pytest.mark.parametrize(
    "address, cause",
    [
        (9464, "expected HOST:PORT"),
        (":9464", "expected HOST:PORT"),
        ("http://127.0.0.1:9464", "expected HOST:PORT"),
        ("127.0.0.1:9464,9465", "expected HOST:PORT"),
        ("127.0.0.1:0", "from 1 to 65535"),
        ("127.0.0.1:99999999999", "from 1 to 65535"),
        ("[::1]:9464", "only on IPv4"),
    ],
)
def test_a_bad_address_is_refused_with_its_line(tmp_path, config, address, cause):
    error = train(tmp_path, {**config, "metrics": {"listen": address}}, status=2)["error"]
    assert re.search(r"model.yaml:\d+: metrics.listen: ", error) and cause in error


@on_cpu
def test_any_name_of_a_folder_stays_one_label(tmp_path, config):
    port = free_ports()
    del config["output"]
    path = write_config(tmp_path, config)
    path = path.rename(tmp_path / os.fsdecode(b'a "b" \\ \n\xff.yaml'))  # It names the folder.
    with Job(tmp_path, [["train", path, "--set=train.epochs=1e6", *set_flags(listening(port))]]):
        scrape_when(port, "shoal_step")
        page = get(port)
    assert 'shoal_step{run="a \\"b\\" \\\\ \\n\ufffd-' in page
    promtool("check", "metrics", text=page)


@on_cpu
def test_a_run_that_waits_for_its_input_says_what_to_do(tmp_path, config):
    header, *rows = (tmp_path / "train.csv").read_text().splitlines()
    with gzip.open(tmp_path / "wide.csv.gz", "wt", compresslevel=1) as file:
        file.write(f"{header},unused\n")
        file.writelines(f"{row},{'x' * 100_000}\n" for row in rows[:200])
    port = free_ports()
    with endless(tmp_path, config, port, {"data.train": "wide.csv.gz", "data.eval": None}) as job:
        series = scrape_when(port, "shoal_input_wait_seconds_total", above=1)
        result = stop(job)
    assert result["seconds"]["input"] >= series["shoal_input_wait_seconds_total"]
    for part in ("input was the limit", "shoal convert CONFIG --out DIR", "gzip", "more cores"):
        assert part in result["advice"]

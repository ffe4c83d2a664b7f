"""Data in S3 and GCS gives what the same files give on a disk."""

import gzip
import itertools
import json
import re
import shutil
import socket
import ssl
import subprocess

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from clicks import write_clicks
from object_stores import S3, SECRETS, gcs_store, s3_store, serving
from programs import BIN, MPI_ENV, run, set_flags, train, write_config
from typed_files import (
    criteo_arrays,
    criteo_model,
    digest,
    refusal,
    tiny_model,
    write_day,
    write_raw,
)

CONFIG = tiny_model({"label": "clicked", "numeric": ["age"]}, ["user", "item"])


@pytest.fixture
def s3(monkeypatch):
    with s3_store(monkeypatch) as store:
        yield store


@pytest.fixture(params=[s3_store, gcs_store], ids=["s3", "gs"])
def store(request, monkeypatch):
    with request.param(monkeypatch) as store:
        yield store


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    write_clicks(folder / "a.csv", 900)
    pd.read_csv(folder / "a.csv").to_parquet(folder / "b.parquet", row_group_size=400)
    return folder


def result(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


def test_each_format_trains_as_from_a_disk(tmp_path, data, store):
    (data / "c +%20é.csv.gz").write_bytes(gzip.compress((data / "a.csv").read_bytes()))
    config = write_config(tmp_path, CONFIG)
    run("convert", config, "--set=data.train=data/a.csv", "--out=data/fast", cwd=tmp_path)
    remote = store.upload(data)
    expected = digest(tmp_path, CONFIG, "data/a.csv")
    for name in ["a.csv", "b.parquet", "c +%20é.csv.gz", "fast/train.shoal"]:
        assert digest(tmp_path, CONFIG, f"{remote}/{name}") == expected, name


def test_movietweetings_trains_from_s3_as_from_a_disk(tmp_path, data, s3, real_data):
    source = real_data / "movietweetings"
    text = gzip.decompress((source / "train.csv.gz").read_bytes())
    (data / "movies.csv").write_bytes(text)
    for name in ["train.csv.gz", "train.parquet"]:
        shutil.copyfile(source / name, data / name)
    header, *lines = text.splitlines(keepends=True)
    table, step = pq.read_table(source / "train.parquet"), len(lines) // 11 + 1
    for i in range(11):
        for folder in [data / "parts", data / "days" / f"day={i}"]:
            folder.mkdir(parents=True, exist_ok=True)
        (data / "parts" / f"{i}.csv").write_bytes(header + b"".join(lines[i * step :][:step]))
        pq.write_table(table.slice(i * step, step), folder / "part-0.parquet")
    config = tiny_model({"numeric": ["age", "seen"]}, ["user", "movie", "genres", "history"])
    config["train"]["batch"] = 4096
    expected = digest(tmp_path, config, "data/movies.csv")
    run(
        "convert", "model.yaml", "--set=data.train=data/movies.csv", "--out=data/fast", cwd=tmp_path
    )
    remote = s3.upload(data)
    names = ["movies.csv", "train.csv.gz", "train.parquet", "parts", "parts/*.csv", "days"]
    for name in [*names, "fast/train.shoal"]:
        assert digest(tmp_path, config, f"{remote}/{name}") == expected, name
    lanes = {"data.lanes": 4}
    for name in ["movies.csv", "fast/train.shoal"]:
        there, here = (
            digest(tmp_path, config, f"{root}/{name}", lanes, ranks=2) for root in (remote, data)
        )
        assert there == here, name


def test_arrays_train_as_from_a_disk(tmp_path, data, s3):
    arrays = criteo_arrays(300, [2, 1], numerics=2)
    write_day(data / "day_0", *arrays, multi_hot=True)
    write_raw(data / "raw.bin", *arrays)
    remote = s3.upload(data)
    raw = {"format": "hugectr_raw", "raw": {"numeric_columns": 2, "id_columns": 2, "bags": [2, 1]}}
    for name, keys in [("day_0_labels.npy", {}), ("raw.bin", raw)]:
        config = criteo_model(keys, 2, 2)
        assert digest(tmp_path, config, f"{remote}/{name}") == digest(
            tmp_path, config, f"data/{name}"
        )


@pytest.mark.parametrize("pattern", ["", "/", "/day=?/*", "/**/part*.parquet", "/day=1*/"])
def test_folders_and_globs_list_as_on_a_disk(tmp_path, store, pattern):
    folder = tmp_path / "logs [old]"
    names = [
        "day=2/part10",
        "day=2/part9",
        "day=10/part0",
        "day=10/_temporary/part1",
        "_SUCCESS",
        "day=2/.part9",
    ]
    for seed, name in enumerate(names):
        path = folder / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(write_clicks(tmp_path / "any", 100, seed)).astype(str).to_parquet(path)
    (folder / "day=2" / "README.md").write_text("The second day")
    remote = store.upload(folder)

    def outcome(root):
        done = train(tmp_path, CONFIG, {"data.train": f"{root}{pattern}"})
        notes = [line for line in done["stderr"].splitlines() if "passed over" in line]
        return done["state_digest"], [line.replace(str(root), "") for line in notes]

    assert outcome(remote) == outcome(folder)


def test_a_listing_goes_past_its_first_page(tmp_path, data, s3):
    for i in range(1001):
        s3.put(f"many/_{i}", b"")
    s3.put("many/rows.parquet", (data / "b.parquet").read_bytes())
    expected = digest(tmp_path, CONFIG, "data/b.parquet")
    for pattern in ["s3://clicks/many", "s3://clicks/many/r*"]:
        s3.requests.clear()
        assert digest(tmp_path, CONFIG, pattern) == expected
        assert any("continuation-token" in path for _, path, _ in s3.requests)


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_command_takes_an_address_and_no_secret_is_kept(tmp_path, data, s3, ranks):
    remote = s3.upload(data)
    said = []

    def work(name, root):
        folder = tmp_path / name
        folder.mkdir()

        def shoal(*args, ranks=ranks):
            done = run(
                *args, "--json", cwd=folder, ranks=ranks, env={"ARROW_S3_LOG_LEVEL": "trace"}
            )
            said.append(done.stdout + done.stderr)
            return json.loads(done.stdout)

        draft = shoal("init", f"{root}/a.*", "--label=clicked", "--out=shoal.yaml", ranks=1)
        keys = set_flags({"device": "cpu", "output": "run", "train.batch": 100})
        shoal("plan", *keys)
        shoal("train", *keys, "--set=train.max_steps=3")
        trained = shoal("train", *keys, "--set=train.max_steps=12", "--resume")
        judged = shoal("eval", "run/last", f"{root}/b.parquet")
        shoal("predict", "run/last", f"{root}/a.csv", "--out=scores.csv")
        shoal("convert", *keys, "--out=fast")
        written = [(folder / name).read_bytes() for name in ["scores.csv", "fast/train.shoal"]]
        return draft["tables"], trained["state_digest"], judged["auc"], written

    assert work("remote", remote) == work("local", data)
    for config in ["shoal.yaml", "run/config.yaml"]:
        stored = yaml.safe_load((tmp_path / "remote" / config).read_text())["data"]["train"]
        assert "".join(stored) in (f"{remote}/a.*", f"{remote}/a.csv")
    assert s3.requests[0][2]["X-Amz-Security-Token"] == SECRETS["AWS_SESSION_TOKEN"]
    files = [path for path in (tmp_path / "remote").rglob("*") if path.is_file()]
    assert not any(b"hush" in path.read_bytes() for path in files) and "hush" not in "".join(said)


def test_dropped_connections_are_retried(tmp_path, data, store):
    remote = store.upload(data)
    # Google's client pauses for about a second, so it gets few.
    faults = [None, "drop", None, "cut", None, 503, None]
    faults = itertools.cycle(faults) if isinstance(store, S3) else iter(faults[:2])
    store.fault = lambda request: next(faults, None)
    expected = digest(tmp_path, CONFIG, "data/a.csv")
    for name in ["a.csv", "b.parquet"]:
        assert digest(tmp_path, CONFIG, f"{remote}/{name}") == expected


@pytest.mark.parametrize("fault", ["drop", "cut", 503])
def test_retries_end(tmp_path, data, s3, fault):
    address = f"{s3.upload(data)}/b.parquet"
    s3.fault = lambda request: fault if "Range" in request.headers else None
    config = write_config(tmp_path, CONFIG)
    done = run(
        "train", config, f"--set=data.train={address}", env={"AWS_MAX_ATTEMPTS": "2"}, status=1
    )
    assert address in done.stderr


def test_an_object_that_is_replaced_while_it_is_read(tmp_path, data, store):
    address = f"{store.upload(data)}/a.csv"
    lines = (data / "a.csv").read_bytes().splitlines(keepends=True)

    def replace(request):
        if "Range" in request.headers:
            lines.append(lines.pop(1))
            store.put("data/a.csv", b"".join(lines))

    store.fault = replace
    assert f"{address}: it was replaced" in refusal(tmp_path, CONFIG, {"data.train": address})


def test_errors_name_the_address_and_the_cause(tmp_path, data, store):
    remote = store.upload(data)
    store.put("delta/_delta_log/0.json", b"{}")
    store.put("delta/day=1/a.parquet", (data / "b.parquet").read_bytes())
    for address, cause in [
        (f"{store.bucket}x/a.csv", "no such bucket"),
        (f"{store.bucket}x", "no such bucket"),
        (f"{store.bucket}x/*.csv", "no such bucket"),
        (f"{remote}/z.csv", "no such file or folder"),
        (f"{remote}/*.tsv", "no file matches"),
        (f"{store.bucket}/delta/*/*.parquet", "Delta Lake"),
    ]:
        error = refusal(tmp_path, CONFIG, {"data.train": address})
        assert address.split("/*")[0] in error and cause in error
    twice = {"data.train": [f"{remote}/a.csv", f"{remote}/a.*"]}
    assert "named or matched twice" in refusal(tmp_path, CONFIG, twice)
    store.fault = lambda request: 403
    for address in [remote, f"{remote}/*.csv"]:
        assert f"{remote}: access is denied" in refusal(tmp_path, CONFIG, {"data.train": address})


def test_credentials_and_endpoints(tmp_path, data, s3, monkeypatch):
    address = f"{s3.upload(data)}/b.parquet"
    expected = digest(tmp_path, CONFIG, "data/b.parquet")
    for name in SECRETS:
        monkeypatch.delenv(name)
    assert "no credentials were found" in refusal(tmp_path, CONFIG, {"data.train": address})
    s3.put("public.parquet", (data / "b.parquet").read_bytes(), public=True)
    assert digest(tmp_path, CONFIG, "s3://clicks/public.parquet") == expected

    (tmp_path / "keys").write_text("[team]\naws_access_key_id = TEAM\naws_secret_access_key = x\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = {
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
            "AWS_PROFILE": "team",
            "AWS_REGION": "eu-west-3",
            "AWS_MAX_ATTEMPTS": "2",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        }
        error = run("init", address, "--label=clicked", cwd=tmp_path, env=env, status=1).stderr
        assert f"{address}: the store's endpoint cannot be reached" in error
        env["AWS_ENDPOINT_URL_S3"] = s3.url
        assert digest(tmp_path, CONFIG, address, env=env) == expected
    assert re.search("Credential=TEAM/[0-9]+/eu-west-3/", s3.requests[-1][2]["Authorization"])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_certificates_are_checked(tmp_path, data, s3):
    address = f"{s3.upload(data)}/b.parquet"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out ca -subj /CN=test -addext"
    subprocess.run(
        [*make.split(), "subjectAltName=IP:127.0.0.1"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    secure = S3(s3.moto)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    env = {"AWS_ENDPOINT_URL": secure.url.replace("http", "https"), "AWS_MAX_ATTEMPTS": "1"}
    command = ["init", address, "--label=clicked", "--out=-"]
    with serving(secure):
        assert "certificate" in run(*command, env=env, status=1).stderr
        for name in ["AWS_CA_BUNDLE", "SSL_CERT_FILE"]:
            run(*command, env={**env, name: str(tmp_path / "ca")})


@pytest.mark.parametrize(
    "address",
    [
        "s3://id:hush/hush@clicks/a.csv",
        "s3://hush@clicks/a.csv",
        "s3://clicks/a.csv?X-Amz-Signature=hush&a=hush",
    ],
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(tmp_path, s3, address):
    config = write_config(tmp_path, {**CONFIG, "data": {**CONFIG["data"], "train": address}})
    for args in [
        ["train", config],
        ["train", config, f"--set=data.train={address}"],
        ["train", config, f"--set=data.trian={address}"],
        ["train", config, address],
        ["train", address],
        ["init", address, "--label=clicked"],
    ]:
        done = run(*args, "--json", cwd=tmp_path, status=2)
        assert "hush" not in done.stdout + done.stderr
    assert "credentials and endpoint in the environment" in done.stderr
    assert not s3.requests


def test_nothing_is_written_to_an_address(tmp_path, data, s3):
    keys = {"data.train": "data/a.csv", "output": "run", "checkpoint.enabled": True}
    train(tmp_path, CONFIG, keys)
    before = sorted(tmp_path.rglob("*"))
    config, out = ["model.yaml", "--set=data.train=data/a.csv"], "s3://clicks/out"
    for args in [
        ["train", *config, f"--set=output={out}"],
        ["train", *config, f"--set=checkpoint.init_from={out}"],
        ["train", *config, f"--set=tuning.file={out}"],
        ["convert", *config, "--out", out],
        ["init", "data/a.csv", "--label=clicked", "--out", f"{out}/shoal.yaml"],
        ["export", "run", "--out", "s3:/clicks/out"],
        ["predict", "run", "data/a.csv", "--out", out],
        ["eval", out, "data/a.csv"],
    ]:
        assert "only data is read from an object store" in run(*args, cwd=tmp_path, status=2).stderr
    assert sorted(tmp_path.rglob("*")) == before and not s3.requests


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_path_starts_no_client(tmp_path, data, s3, monkeypatch):
    (data / "a.csv").rename(data / "T10:00.csv")
    remote = s3.upload(data)
    for name, value in MPI_ENV.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws_config"))

    def calls(path):
        trace = ["strace", "-f", "-e", "trace=connect,openat", "-o", tmp_path / "trace"]
        command = [
            BIN / "shoal",
            "train",
            write_config(tmp_path, CONFIG),
            f"--set=data.train={path}",
        ]
        subprocess.run([*trace, *command], cwd=data, check=True, capture_output=True)
        return (tmp_path / "trace").read_text()

    local = calls("T10:00.csv")
    assert "AF_INET" not in local and "aws_config" not in local and not s3.requests
    control = calls(f"{remote}/T10:00.csv")
    assert "AF_INET" in control and "aws_config" in control

"""A base and its deltas are the same model as each day's full export.

delta_v1/ holds a chain of version 1, with the predictions of the release that wrote it.
"""

import csv
import gzip
import json
import resource
import shutil
import subprocess
from pathlib import Path

import days
import numpy as np
import pytest
from days import arrays_of, export_days, export_to, manifest_of, train_days, write_rows
from programs import BIN, run, train
from scoring import evaluate, flip_table_byte, predict

SAMPLE = Path(__file__).parents[1] / "delta_v1"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Five days' runs, beside score.csv, which has ids of all days and of none."""
    folder = tmp_path_factory.mktemp("days")
    files = [write_rows(folder / f"{day}.csv", days.day_rows(day, 1500)) for day in range(5)]
    write_rows(folder / "score.csv", [r for day in range(7) for r in days.day_rows(day, 30, 1)])

    def sizes(day):
        return {"tables.shop.rows": days.SHOP_ROWS[day], "tables.user.rows": days.USER_ROWS[day]}

    return train_days(folder, days.day_config(), files, sizes)[0]


@pytest.fixture(scope="module")
def exported(runs):
    folder = runs[0].parent / "exports"
    export_days(runs, folder, "--tables", "int8")
    return folder


@pytest.fixture
def chain(exported, tmp_path):
    """A copy to damage, which also shows that the folders can be moved together."""
    return shutil.copytree(exported, tmp_path / "moved")


def printed(model, data, device="cpu", **options):
    return run("predict", model, data, f"--set=device={device}", **options).stdout


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_delta(folder, day, result):
    """Compares a delta with the difference of two full exports. Returns the tables' counts."""
    before, after = (arrays_of(folder / f"full{d}") for d in (day - 1, day))
    delta = folder / f"day{day}"
    stored = arrays_of(delta)
    needed = 0
    for table, counts in result["tables"].items():
        old, new = days.rows_of(before, table), days.rows_of(after, table)
        differing = {key: row for key, row in new.items() if old.get(key) != row}
        added, removed = new.keys() - old.keys(), old.keys() - new.keys()
        keyed = f"tables.{table}.keys" in after
        assert days.changes_of(stored, table) == (differing, removed if keyed else set())
        expected = (len(differing) - len(added), len(added), len(removed))
        assert (counts["changed"], counts["added"], counts["removed"]) == expected
        needed += sum(map(len, differing.values())) + keyed * 8 * (len(differing) + len(removed))
    header, data = np.split(np.fromfile(folder / f"full{day}/model.safetensors", np.uint8), [8])
    dense = len(data) - int(header.view("<u8")[0]) - sum(array.nbytes for array in after.values())
    assert sorted(files_of(delta)) == ["manifest.json", "model.safetensors"]
    assert (delta / "model.safetensors").stat().st_size <= 1.2 * needed + dense
    return result["tables"]


def check_days(runs, folder, data, device, flags):
    results = export_days(runs, folder, *flags)
    predictions = [printed(folder / f"full{day}", data, device) for day in range(5)]
    assert len(set(predictions)) == 5
    for day in range(1, 5):
        assert printed(folder / f"day{day}", data, device) == predictions[day]
    export_to(folder / "day4", folder / "folded")
    assert files_of(folder / "folded") == files_of(folder / "full4")
    return [check_delta(folder, day + 1, result) for day, result in enumerate(results)]


@pytest.mark.parametrize(
    "tables, dense", [("fp32", "fp32"), ("fp16", "bf16"), ("int4", "int4"), ("int2", "fp32")]
)
def test_generated_days(tmp_path, runs, device, tables, dense):
    flags = ["--tables", tables, "--dense", dense, *["--int4-group", 32] * (dense == "int4")]
    counts = check_days(runs, tmp_path, runs[0].parent / "score.csv", device, flags)
    for table in ("user", "tags"):  # One evicts, and the other's keys expire.
        assert all(counts[1][table][kind] > 0 for kind in ("changed", "added", "removed"))
    assert [(day["shop"]["added"], day["shop"]["removed"]) for day in counts] == [
        (30, 0),
        (0, 40),
        (30, 0),
        (0, 0),
    ]


@pytest.mark.parametrize("ids", ["key", "hash"])
def test_five_days_of_movies(tmp_path, movies, device, ids):
    with gzip.open(movies["data"]["train"], "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    size = len(rows) // 5
    files = [write_rows(tmp_path / f"{d}.csv", rows[d * size : (d + 1) * size]) for d in range(5)]
    data = movies["data"].pop("eval")
    movies["table_defaults"].update(ids=ids, rows=50000)
    if ids == "key":
        movies["tables"].update(user={"rows": 5000}, movie={"ttl_steps": 100})
    runs, _ = train_days(tmp_path, movies, files)
    for tables in ("fp32", "int4"):
        counts = check_days(runs, tmp_path / tables, data, device, ["--tables", tables])
        for table in ("user", "movie"):
            assert (counts[-1][table]["removed"] > 0) == (ids == "key")


def test_every_command_takes_a_delta(tmp_path, runs, chain):
    data = runs[0].parent / "score.csv"
    (tmp_path / "current").symlink_to(chain / "day4")
    delta, full = tmp_path / "current", chain / "full4"
    assert evaluate(delta, data)["tasks"] == evaluate(full, data)["tasks"]
    assert printed(delta, data, ranks=2) == printed(full, data, ranks=2)

    shown = json.loads(run("inspect", delta, "--verify", "--json").stdout)
    assert shown["bases"] == ["day3", "day2", "day1", "day0"]
    assert "day3, day2, day1, day0" in run("inspect", delta).stdout
    manifest = manifest_of(delta)
    assert manifest["requires"] == ["base"]
    assert manifest["base"]["folder"] == "day3"
    assert manifest["base"]["checksum"] == manifest_of(chain / "day3")["checksum"]

    new = write_rows(tmp_path / "new.csv", days.day_rows(5, 200))

    def digest_after(start):
        overrides = {"data.train": str(new), "checkpoint.init_from": str(start)}
        overrides.update({"output": f"after_{start.name}", "tables.user.rows": 20000})
        overrides["tables.user.sharding"] = "row"  # Each rank then searches for its keys.
        return train(tmp_path, days.day_config(), overrides, ranks=2)["state_digest"]

    assert digest_after(delta) == digest_after(full)

    text = run("export", delta, "--out", chain / "week", "--since", chain / "day0").stdout
    assert "rows since day0" in text
    assert printed(chain / "week", data) == printed(full, data)
    same = export_to(runs[4], chain / "same é", "--since", delta)
    assert same["base"] == "day4" and not any(table["bytes"] for table in same["tables"].values())
    export_to(runs[0], chain / "back", "--since", chain / "same é")
    assert printed(chain / "back", data) == printed(chain / "full0", data)


def test_a_long_chain_keeps_few_files_open(tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))

    folder = shutil.copytree(SAMPLE, tmp_path / "chain")
    base = folder / "day2"
    for day in range(3, 33):
        export_to(folder / f"day{day % 3}", folder / f"day{day}", "--since", base)
        base = folder / f"day{day}"
    data = folder / "score.csv"
    for command in (["export", base, "--out", tmp_path / "folded"], ["predict", base, data]):
        done = subprocess.run(
            [BIN / "shoal", *command, *["--set=device=cpu"] * (command[0] == "predict")],
            preexec_fn=few_files,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
    assert done.stdout == printed(folder / "day2", data) == printed(tmp_path / "folded", data)


@pytest.mark.parametrize("day", ["day0", "day1", "day2"])
def test_version_1_deltas_predict_as_they_did(day):
    with (SAMPLE / "predictions.csv").open() as file:
        expected = [float(row[day]) for row in csv.DictReader(file)]
    assert predict(SAMPLE / day, SAMPLE / "score.csv") == pytest.approx(expected, abs=1e-6)


def swap_base(chain):
    shutil.rmtree(chain / "day1")
    (chain / "full1").rename(chain / "day1")


def make_cycle(chain):
    shutil.rmtree(chain / "day1")
    shutil.copytree(chain / "day2", chain / "day1")
    return "day1"


@pytest.mark.parametrize(
    "harm, message",
    [
        (lambda chain: shutil.rmtree(chain / "day0"), "a delta on 'day0', which is missing"),
        (swap_base, "day1 is not the export that it was made from"),
        (make_cycle, "makes a cycle"),
        (lambda chain: flip_table_byte(chain / "day0"), "day0/model.safetensors: it is damaged"),
        (
            lambda chain: flip_table_byte(chain / "day1", "tables.item.changed_gaps"),
            "day1/model.safetensors: it is damaged",
        ),
    ],
)
def test_a_broken_chain_is_refused(runs, chain, harm, message):
    named = harm(chain)
    delta = chain / (named if isinstance(named, str) else "day2")
    for command in (
        ["predict", delta, runs[0].parent / "score.csv"],
        ["inspect", delta, "--verify"],
        ["export", delta, "--out", chain / "new"],
        ["export", runs[3], "--out", chain / "new", "--since", delta],
    ):
        assert message in run(*command, status=2).stderr
    assert not list(chain.glob("*new*"))


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--out new --since day9", "no such folder"),
        ("--out new --since RUN", "a delta needs an export as its base"),
        ("--out day0 --since day0", "is the base itself"),
        ("--out day0/new --since day0", "inside the checkpoint or export"),
        ("--out other/new --since day0", "must lie beside its base"),
        ("--out new --since day0 --format onnx", "--since cannot go with --format onnx"),
        ("--out new --since day0 --tables int4", "--tables is int4 here but int8 in the base"),
        ("--out new --since day0 --dense bf16", "--dense is bf16 here but fp32 in the base"),
    ],
)
def test_wrong_flags_are_refused(runs, chain, flags, message):
    before = sorted(chain.rglob("*"))
    words = [runs[0] if word == "RUN" else word for word in flags.split()]
    assert message in run("export", runs[1], *words, cwd=chain, status=2).stderr
    assert sorted(chain.rglob("*")) == before


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda tables: tables["user"].update(dim=8), "tables.user.dim is 8 here but 16"),
        (lambda tables: tables["item"].update(rows=7), "tables.item.rows is 7 here but 30000"),
        (lambda tables: tables["item"].update(ids="key"), "tables.item.ids is key here but hash"),
        (lambda tables: tables.pop("shop"), "a table 'shop', which the model lacks"),
        (lambda tables: tables.update(x={"rows": 9, "features": ["item"]}), "has no table 'x'"),
    ],
)
def test_a_base_with_other_tables_is_refused(tmp_path, chain, change, message):
    config = days.day_config()
    change(config["tables"])
    (model,), _ = train_days(
        tmp_path, config, [write_rows(tmp_path / "a.csv", days.day_rows(0, 9))]
    )
    done = run("export", model, "--out", chain / "new", "--since", chain / "day0", status=2)
    assert message in done.stderr


@pytest.mark.parametrize("first", [0, 2])
def test_threads_see_only_whole_models_while_deltas_are_applied(
    tmp_path, runs, chain, device, first
):
    with (runs[0].parent / "score.csv").open() as file:
        candidates = [list(row.items()) for row in csv.DictReader(file)][::3]

    def ask(model, **job):
        job.update(
            calls=[[[], candidates]], max_batch=16, **({"gpu": 0} if device == "cuda" else {})
        )
        (tmp_path / "job.json").write_text(json.dumps(job))
        return json.loads(run(chain / model, tmp_path / "job.json", program="run_predictor").stdout)

    expected = [ask(f"full{day}")[0][0] for day in range(first, 5)]
    flip_table_byte(shutil.copytree(chain / "day3", chain / "bad"), "tables.user.changed_weight")
    (chain / "day4").rename(tmp_path / "alone")  # Applying a delta needs none of its bases.
    steps = [
        *((f"day{day}", "OK") for day in range(first + 1, 3)),
        ("../alone", "apply deltas in their order"),
        ("day2", "is being served already"),
        ("full3", "is a full export"),
        ("bad", "it is damaged"),
        ("nowhere", "no such folder"),
        ("day3", "OK"),
        ("../alone", "OK"),
    ]
    deltas = [str(chain / folder) for folder, _ in steps]
    served = ask(f"day{first}", clones=3, cuda_graphs=first > 0, deltas=deltas)
    for status, (_, message) in zip(served["statuses"], steps, strict=True):
        assert message in status
    assert served["answers"] == [expected] * 3
    assert served["late_clone"] == expected[-1]
    assert served["mapped"] == [str(chain / "day0" / "model.safetensors")]


def test_a_delta_with_other_columns_opens_but_is_not_applied(tmp_path, chain):
    config = days.day_config()
    config["data"]["numeric"] = [{"column": "cost"}]
    rows = [{**row, "cost": 1} for row in days.day_rows(0, 9)]
    (model,), _ = train_days(tmp_path, config, [write_rows(tmp_path / "a.csv", rows)])
    export_to(model, chain / "new", "--since", chain / "day0")
    assert len(predict(chain / "new", tmp_path / "a.csv")) == 9
    fields = [[column, str(cell)] for column, cell in rows[0].items()]
    (tmp_path / "job.json").write_text(
        json.dumps({"calls": [[fields]], "deltas": [str(chain / "new")]})
    )
    served = json.loads(run(chain / "day0", tmp_path / "job.json", program="run_predictor").stdout)
    assert "other columns or tasks" in served["statuses"][0] and len(served["answers"][0]) == 1

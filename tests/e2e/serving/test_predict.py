"""What `shoal predict` and `shoal eval` read and write, and what they refuse."""

import csv
import json
import os
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clicks import click_config, write_clicks, write_records
from programs import BIN, run, set_flags, train
from scoring import evaluate, export, flip_table_byte, predict, read_rows, train_clicks

CPU = "--set=device=cpu"
INPUTS = ["price", "age", "user", "item", "history", "dwell", "tags"]


class Trained:
    def __init__(self, folder):
        self.result, self.records = train_clicks(folder)
        self.run, self.data = folder / "run", folder / "test.csv"
        self.export = export(self.run, folder / "export")
        self.text = run("predict", self.run, self.data, CPU).stdout
        self.predictions = predict(self.run, self.data)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("trained"))


def error_of(*args, status=2, **options):
    done = run(*args, CPU, status=status, **options)
    assert done.stderr.count("shoal: error") == 1, done.stderr
    return done.stderr


def start(*args, **options):
    command = [BIN / "shoal", "predict", *args, CPU]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kind", ["run", "export"])
def test_1001_numbered_rows_with_4_threads_on_3_ranks(tmp_path, trained, device, kind):
    records = [{"n": i, **r} for i, r in enumerate(write_clicks(tmp_path / "all.csv", 1001, 2))]
    parts = tmp_path / "parts"
    parts.mkdir()
    write_records(parts / "day_2.csv", records[:944])
    write_records(parts / "day_10.csv", records[944:])
    (parts / "day_5.csv").write_text(",".join(records[0]) + "\n")
    out = tmp_path / "out.csv"
    flags = ["--keep=n", "--out", out, "--json", f"--set=device={device}", "--set=train.batch=96"]
    model = getattr(trained, kind)
    done = run("predict", model, parts, *flags, ranks=3, env={"OMP_NUM_THREADS": "4"})

    result = json.loads(done.stdout)
    assert (result["samples"], result["ranks"], result["device"]) == (1001, 3, device)
    rows = read_rows(out.read_text())
    assert [int(row["n"]) for row in rows] == list(range(1001))
    expected = predict(trained.run, tmp_path / "all.csv")
    assert_close([float(row["prediction"]) for row in rows], expected)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_name_that_ends_in_parquet_gives_parquet(tmp_path, trained, ranks):
    notes = ["=1+1", "", 'Zürich, "old"\ntown']
    records = [{**record, "note": notes[i % 3]} for i, record in enumerate(trained.records)]
    records[7]["age"] = "old"
    write_records(data := tmp_path / "new.csv", records)
    out = tmp_path / "out.parquet"
    flags = ["--keep=note,user", "--out", out, "--set=train.batch=50"]
    assert "line" in error_of("predict", trained.run, data, *flags)
    assert list(tmp_path.iterdir()) == [data]

    run("predict", trained.run, data, *flags, CPU, "--set=data.bad_rows=skip", ranks=ranks)
    table = pq.read_table(out, page_checksum_verification=True)
    assert table.schema.types == [pa.string(), pa.string(), pa.float32()]
    for name in ("note", "user"):
        assert table[name].to_pylist() == [record[name] for record in records]
    predictions = table["prediction"].to_pylist()
    assert predictions.pop(7) is None
    assert_close(predictions, np.delete(trained.predictions, 7))


@pytest.mark.parametrize("kind", ["run", "export"])
def test_more_ranks_than_samples(tmp_path, trained, kind):
    write_records(tmp_path / "few.csv", trained.records[:3])
    got = predict(
        getattr(trained, kind), tmp_path / "few.csv", overrides={"train.batch": 2}, ranks=4
    )
    assert_close(got, trained.predictions[:3])


def test_every_way_to_name_a_model_and_data(trained):
    for model in trained.run / "best", trained.result["checkpoint"]:
        assert run("predict", model, trained.data, CPU).stdout == trained.text
    got = predict(trained.export, trained.data, trained.data.parent / "te*.csv")
    assert_close(got, np.tile(trained.predictions, 2))
    text = run("eval", trained.run, trained.data, CPU).stdout
    assert f"{trained.result['eval']['auc']:.4f}" in text


def test_label_and_weight_are_neither_needed_nor_judged(tmp_path, trained):
    bare, odd = tmp_path / "bare.csv", tmp_path / "odd.csv"
    write_records(bare, [{key: r[key] for key in reversed(INPUTS)} for r in trained.records])
    write_records(odd, [{**r, "clicked": "?", "importance": -1} for r in trained.records])
    for path in bare, odd:
        assert run("predict", trained.run, path, CPU).stdout == trained.text
    assert "there is no column 'clicked'" in error_of("eval", trained.run, bare)
    assert "odd.csv, line 2, column 'clicked'" in error_of("eval", trained.run, odd)


@pytest.mark.parametrize("labelled", [True, False])
def test_set_describes_a_file_without_a_header(tmp_path, trained, labelled):
    columns = ["clicked", *INPUTS, "importance"]
    with open(tmp_path / "bare.txt", "w", newline="") as file:
        for record in trained.records:
            cells = [str(record[key]) for key in (columns if labelled else INPUTS)]
            file.write(":".join(cells).replace("|", "/") + "\n")
    overrides = {"data.columns": columns, "data.delimiter": ":", "data.list_separator": "/"}
    got = predict(trained.export, tmp_path / "bare.txt", overrides=overrides)
    assert_close(got, trained.predictions)


def test_eval_takes_another_label_and_no_weight(tmp_path, trained):
    path = tmp_path / "other.csv"
    flipped = [{**{k: r[k] for k in INPUTS}, "left": 1 - r["clicked"]} for r in trained.records]
    write_records(path, flipped)
    got = evaluate(trained.export, path, overrides={"data.label": "left", "data.weight": None})
    unweighted = evaluate(trained.export, trained.data, overrides={"data.weight": None})
    assert got["auc"] == pytest.approx(1 - unweighted["auc"])
    assert unweighted["auc"] != pytest.approx(trained.result["eval"]["auc"])


def test_criteo_test_file_without_a_label(tmp_path):
    rows = [[i % 2, *range(i, i + 13), *(f"{i * k:08x}" for k in range(26))] for i in range(50)]
    for name, first in ("train.txt", 0), ("test.txt", 1):
        (tmp_path / name).write_text("".join("\t".join(map(str, r[first:])) + "\n" for r in rows))
    config = click_config("cpu")
    config["data"] = {"train": "train.txt", "label": "label", "numeric": ["I1", "I13"]}
    config["tables"] = {"C2": {"rows": 99}, "C26": {"rows": 99}}
    train(tmp_path, config, {"output": "run"})
    done = [
        run("predict", tmp_path / "run", tmp_path / name, "--keep=I1", CPU).stdout
        for name in ("train.txt", "test.txt")
    ]
    assert done[0] == done[1]
    assert [int(row["I1"]) for row in read_rows(done[1])] == list(range(50))


def test_kept_cells_keep_their_text(tmp_path, trained):
    notes = ["a,b", 'say "hi"', "two\r\nlines\rmore\n", " 007.0 ", "", "Z\xfcrich\x81", "x;y", '"']
    records = [{"a, note": n, **r} for n, r in zip(notes, trained.records, strict=False)]
    with open(tmp_path / "in.csv", "w", newline="", encoding="latin-1") as file:
        writer = csv.DictWriter(file, list(records[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(records)
    out = tmp_path / "out.csv"
    keep = ["--keep", 'USER,"a, note"', "--keep", "clicked"]
    encoding = "--set=data.encoding=latin1"
    run("predict", trained.run, *keep, tmp_path / "in.csv", "--out", out, encoding, CPU)
    rows = read_rows(out.read_bytes().decode())
    assert list(rows[0]) == ["USER", "a, note", "clicked", "prediction"]
    assert [list(row.values())[:3] for row in rows] == [
        [r["user"], r["a, note"], str(r["clicked"])] for r in records
    ]
    assert_close([float(row["prediction"]) for row in rows], trained.predictions[: len(notes)])


@pytest.mark.parametrize("ranks", [1, 3])
def test_kept_cells_do_not_become_formulas(tmp_path, trained, ranks):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =1", "\t=1", "\r\n@x", "\tx", '=T("a,b")']
    harmless = ["-5", "+3.2", " -1e-3", "-1,5", "a=b", "'=1", "", " ", "x@y.z"]
    notes = (formulas + harmless) * 10
    records = [{"=note": n, **r} for n, r in zip(notes, trained.records, strict=False)]
    write_records(tmp_path / "in.csv", records)
    out = tmp_path / "out.csv"

    def kept(*flags):
        flags = ["--keep", "=note", "--out", out, "--json", CPU, *flags]
        done = run("predict", trained.run, tmp_path / "in.csv", *flags, ranks=ranks)
        with open(out, newline="") as file:
            return [row[0] for row in csv.reader(file)], json.loads(done.stdout), done.stderr

    cells, result, errors = kept()
    assert cells == ["'=note", *("'" + note if note in formulas else note for note in notes)]
    assert result["escaped_cells"] == 91 and errors.count("91 kept cells") == 1
    cells, result, errors = kept("--verbatim")
    assert cells == ["=note", *notes]
    assert result["escaped_cells"] == 0 and "kept cell" not in errors


def test_rows_above_the_header_are_not_dropped_as_a_title(tmp_path, trained):
    header, *rows = trained.data.read_text().splitlines()
    path = tmp_path / "sorted.csv"
    path.write_text("\n".join([rows[0], header, *rows[1:]]))
    assert "line 1, which looks like data" in error_of("predict", trained.run, path)
    path.write_text("\n".join(["Clicks in May,,,,,,,,", header, *rows]))
    assert run("predict", trained.run, path, CPU).stdout == trained.text


def test_a_budget_holds_only_if_it_is_set_again_and_counts_no_optimizer_state(tmp_path):
    # 32 MB of weights, and as much of state.
    train_clicks(tmp_path, {"tables.user.rows": 10**6, "cluster.device_memory": "28MB"}, ranks=3)
    model, data = tmp_path / "run", tmp_path / "test.csv"
    resident = {"table_defaults.placement": "device"}
    small, large = ({"cluster.device_memory": size} for size in ("28MB", "40MB"))
    assert "cluster.device_memory" in error_of("eval", model, data, *set_flags(small | resident))
    expected = evaluate(model, data, overrides=resident)
    assert evaluate(model, data, overrides=large | resident) == expected
    assert evaluate(model, data, overrides=small) == expected  # Through a cache.


def test_the_device_and_batch_of_training_are_forgotten(tmp_path, device):
    result, _ = train_clicks(tmp_path, {"train.batch": 50_000}, device)
    (tmp_path / "train.csv").unlink()
    done = run(
        "eval", tmp_path / "run", tmp_path / "test.csv", "--json", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    got = json.loads(done.stdout)
    assert "(auto: " in done.stderr
    assert (got["device"], got["batch"]) == ("cpu", 4096)
    assert got["log_loss"] == pytest.approx(result["eval"]["log_loss"], abs=1e-6)


@pytest.mark.parametrize(
    "argument, words",
    [
        ("--keep=usr", "there is no column 'usr'; did you mean 'user'?"),
        ("--keep=user,,item", "an item is empty"),
        ("--keep=prediction", "of its own"),
        ("--set=tables.user.rows=98", "cannot change"),
        ("--set=tables.item.ids=hash", "cannot change"),
        ("--set=table_defaults.pooling=mean", "cannot change"),
        ("--set=data.numeric=[age, price]", "cannot change"),
        ("--set=data.numeric_transform=none", "cannot change"),
        ("--set=data.delimeter=;", "did you mean data.delimiter?"),
        ("--set=data.format=synthetic", "synthetic"),
        ("--set=train.batch=0", "train.batch"),
        ("--out=missing/out.csv", "cannot write missing/out.csv: No such file"),
        ("--out=.", "Is a directory"),
        ("--json", "need --out FILE"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_arguments(tmp_path, trained, argument, words):
    done = run("predict", trained.run, trained.data, argument, CPU, cwd=tmp_path, status=2)
    assert words in done.stderr
    assert words in json.loads(done.stdout)["error"] if argument == "--json" else not done.stdout


def test_a_model_of_synthetic_data_is_refused(tmp_path, trained):
    config = click_config("cpu")
    config["data"] = {"format": "synthetic", "numeric": ["age"], "synthetic": {"records": 100}}
    config["tables"] = {"user": {"rows": 9}}
    train(tmp_path, config, {"output": "run"})
    for command in "predict", "eval":
        assert "trained on synthetic data" in error_of(command, tmp_path / "run", trained.data)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "change, words",
    [
        ({"item": 200}, "bad.csv, line 292, column 'item'"),
        ({"history": "1|2", "dwell": "3e38|3e38"}, "row 291 of the data: the prediction is not"),
    ],
    ids=["bad-row", "not-finite"],
)
def test_a_failure_leaves_the_old_output(tmp_path, trained, ranks, change, words):
    records = list(trained.records)
    records[290] = {**records[290], "tags": "|".join("a" * 1000), **change}
    write_records(tmp_path / "bad.csv", records)
    out = tmp_path / "out.csv"
    out.write_text("old")
    data = tmp_path / "bad.csv"
    assert words in error_of("predict", trained.run, data, "--out", out, ranks=ranks)
    assert out.read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["bad.csv", "out.csv"]
    if "dwell" in change:
        assert "1 of 333 predictions are not" in error_of("eval", trained.export, data, ranks=ranks)


@pytest.mark.parametrize("kind", ["run", "export"])
def test_a_flipped_byte_in_a_table_is_noticed(tmp_path, trained, device, kind):
    source = trained.export if kind == "export" else trained.result["checkpoint"]
    model = shutil.copytree(source, tmp_path / "model")
    file = flip_table_byte(model)
    done = run("predict", model, trained.data, f"--set=device={device}", status=2)
    assert file.name in done.stderr and not done.stdout


def test_out_follows_a_link_and_keeps_the_mode(tmp_path, trained):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    done = run("predict", trained.run, trained.data, "--out=link.csv", CPU, cwd=tmp_path)
    assert done.stdout == "wrote 333 predictions to link.csv\n"
    assert (tmp_path / "real.csv").read_text() == trained.text
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


def test_an_input_is_never_overwritten(tmp_path, trained):
    data = shutil.copy(trained.data, tmp_path / "data.csv")
    (tmp_path / "link.csv").symlink_to(data)
    for out in data, tmp_path / "link.csv", trained.export / "manifest.json":
        assert "would destroy the input" in error_of("predict", trained.export, data, "--out", out)
    with open(data, "a") as file, start(trained.export, data, stdout=file) as process:
        assert "would destroy the input" in process.stderr.read()
    assert data.read_bytes() == trained.data.read_bytes()


def test_out_may_be_standard_output_or_a_fifo(tmp_path, trained):
    log = tmp_path / "log"
    log.write_text("before\n")
    with open(log, "a") as file:
        start(trained.run, trained.data, "--out=/dev/stdout", stdout=file).communicate()
    assert log.read_text() == "before\n" + trained.text

    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with ThreadPoolExecutor() as pool, open(fifo, "r+b", buffering=0) as held:
        text = pool.submit(fifo.read_text)
        run("predict", trained.run, trained.data, "--out", fifo, CPU)
        held.close()
        assert text.result() == trained.text
    assert fifo.is_fifo()


def test_a_closed_pipe_and_a_full_disk(tmp_path, trained):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(trained.run, trained.data, stdout=writer)
    os.close(writer)
    assert "standard output: its reader has closed the pipe" in process.communicate()[1]
    assert process.returncode == 1

    full = error_of("predict", trained.run, trained.data, "--out=/dev/full", status=1, ranks=2)
    assert "/dev/full: No space left" in full

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    process = start(trained.run, trained.data, "--out", tmp_path / "out.csv", preexec_fn=limit)
    assert "out.csv: File too large" in process.communicate()[1]
    assert process.returncode == 1 and not os.listdir(tmp_path)


def test_a_row_of_missing_values_is_scored_unless_it_lacks_its_label(tmp_path, trained):
    empty = dict.fromkeys(INPUTS, "")
    inputs = [{key: record[key] for key in INPUTS} for record in trained.records[:2]]
    write_records(tmp_path / "new.csv", [inputs[0], empty, inputs[1]])
    write_records(tmp_path / "numbered.csv", [{"number": 1, **empty}])
    (missing,) = predict(trained.export, tmp_path / "numbered.csv")
    first, second = trained.predictions[:2]
    assert_close(predict(trained.export, tmp_path / "new.csv"), [first, missing, second])

    junk = dict.fromkeys(trained.records[0], "")
    write_records(tmp_path / "sheet.csv", [trained.records[0], junk, trained.records[1]])
    assert_close(predict(trained.export, tmp_path / "sheet.csv"), [first, second])


def test_a_file_without_a_header_may_lack_the_label_alone(tmp_path, trained):
    columns = list(trained.records[0])
    rows = [{**record, "tags": ""} for record in trained.records[:9]]  # The last cell.
    write_records(tmp_path / "whole.csv", rows)
    with open(tmp_path / "bare.csv", "w", newline="") as file:
        csv.writer(file).writerows([row[key] for key in columns[1:]] for row in rows)
    names = f"--set=data.columns={json.dumps(columns)}"
    bare, whole = (
        run("predict", trained.export, tmp_path / name, names, CPU).stdout
        for name in ("bare.csv", "whole.csv")
    )
    assert bare == whole

    text = (tmp_path / "whole.csv").read_text()
    (tmp_path / "typo.csv").write_text(text.replace("user", "usr", 1))
    assert "'user'" in error_of("predict", trained.export, tmp_path / "typo.csv", names)

"""The C++ predictor answers requests as `shoal predict` answers rows."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from clicks import write_records
from programs import ROOT, run
from scoring import export, flip_table_byte, predict, train_clicks

GOOD = {
    "price": 3.5,
    "age": 40,
    "user": "u",
    "item": 7,
    "history": "1|2",
    "dwell": "1|2",
    "tags": "",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    _, records = train_clicks(folder)
    return export(folder / "run", folder / "export", "int4", "bf16"), records


def fields(record):
    return list(record.items())


def ask(folder, model, calls, device="cpu", **options):
    job = {"calls": calls, **options, **({"gpu": 0} if device == "cuda" else {})}
    (folder / "job.json").write_text(json.dumps(job))
    return json.loads(run(model, folder / "job.json", program="run_predictor").stdout)


def test_requests_and_candidates_on_several_threads(tmp_path, trained, device):
    model, records = trained
    spellings = [
        {"user": " 42.0 ", "item": "007", "price": "NA", "age": "1e30"},
        {"user": 42, "tags": "['a', 'b|c']", "price": -1e-7, "age": -3},
        {"user": "Zürich\r\n1", "tags": "|".join(map(str, range(3000))), "price": "1,5"},
    ]
    singles = records[:60] + [{**records[0], **change} for change in spellings]
    shared = {key: records[1][key] for key in ("user", "age", "history", "dwell")}
    candidates = [{key: r[key] for key in ("item", "price", "tags")} for r in records[:37]]
    write_records(tmp_path / "rows.csv", singles + [{**shared, **c} for c in candidates])
    expected = predict(model, tmp_path / "rows.csv", device=device)

    calls = [[fields(record)] for record in singles]
    calls += [[fields(shared), list(map(fields, candidates))], [fields(shared), []]]
    answers = ask(tmp_path, model, calls, device, clones=4, max_batch=16)
    assert len(answers) == 4 and all(answer == answers[0] for answer in answers)
    *alone, together, none = answers[0]
    assert none == []
    # A GPU computes this export in bf16, where the order of a sum shows.
    tolerance = 1e-6 if device == "cpu" else 5e-3
    np.testing.assert_allclose(alone + together, expected, rtol=0, atol=tolerance)


def test_clones_of_an_int4_export_run_on_its_codes(tmp_path, trained, device):
    model, records = trained
    int4 = export(model, tmp_path / "int4", "int4", "int4")
    write_records(tmp_path / "rows.csv", records[:20])
    expected = predict(int4, tmp_path / "rows.csv", device=device)
    # The second call replays the first one's graph, on other requests.
    calls = [[[], list(map(fields, half))] for half in (records[:10], records[10:20])]
    for first, second in ask(tmp_path, int4, calls, device, clones=2, cuda_graphs=True):
        tolerance = 1e-6 if device == "cpu" else 1e-3  # A GPU's kernel depends on the batch.
        np.testing.assert_allclose(first + second, expected, rtol=0, atol=tolerance)


def test_a_bad_request_gets_a_status_and_leaves_no_trace(tmp_path, trained):
    def without(column):
        return [field for field in fields(GOOD) if field[0] != column]

    overflow = {"history": "1|2", "dwell": "3e38|3e38", "tags": "|".join("a" * 1000)}
    cases = [
        ([without("age")], "no column 'age'; give empty text"),
        ([[*without("user"), ("usr", "u")]], "no column 'user'; is 'usr' meant"),
        ([[*fields(GOOD), ("age", 1)]], "column 'age' is given twice"),
        ([fields({**GOOD, "user": 42.0})], "column 'user' holds ids"),
        ([fields({**GOOD, "item": 200})], "column 'item': id '200' is outside table 'item'"),
        ([fields({**GOOD, "price": "cheap"})], "column 'price': 'cheap' is not a number"),
        ([fields({**GOOD, "dwell": 1})], "column 'dwell': the number of weights"),
        ([fields({**GOOD, **overflow})], "the prediction is not finite"),
        ([without("item"), [[("item", 1)], []]], "candidate 1: the request has no column 'item'"),
        ([fields(GOOD), [[("item", 1)]]], "candidate 0: column 'item' is given twice"),
    ]
    calls = [[fields(GOOD)]]
    for call, _ in cases:
        calls += [call, [fields(GOOD)]]
    (answers,) = ask(tmp_path, trained[0], calls)
    assert 0 < answers[0] < 1 and set(answers[::2]) == {answers[0]}
    for answer, (_, words) in zip(answers[1::2], cases, strict=True):
        assert answer.startswith("INVALID_ARGUMENT") and words in answer


def test_what_does_not_open(tmp_path, trained):
    model = shutil.copytree(trained[0], tmp_path / "export")
    assert "is not an export" in ask(tmp_path, trained[0].parent / "run", [])
    assert "max_batch must be" in ask(tmp_path, model, [], max_batch=0)
    file = flip_table_byte(model)
    assert file.name in ask(tmp_path, model, [])


def test_the_example_ranks_items(tmp_path):
    script = ROOT / "launch" / "make_click_log.py"
    subprocess.run(
        [sys.executable, script, tmp_path, "--train-rows=2000", "--test-rows=100"], check=True
    )
    data = ["--set=data.train=train.csv", "--set=data.eval=null", "--set=output=run"]
    run("train", ROOT / "configs" / "quickstart.yaml", *data, "--set=device=cpu", cwd=tmp_path)
    model = export(tmp_path / "run", tmp_path / "export", "int8")
    (tmp_path / "items.csv").write_text(
        "user,site,position,item,tags,price\n"
        "user7,site2,1,item3,tag1|tag17,19.99\n"
        "user7,site2,1,item8,tag4,120\n"
        "user7,site2,1,item21,,\n"
    )
    expected = dict(
        zip(["item3", "item8", "item21"], predict(model, tmp_path / "items.csv"), strict=True)
    )
    got = dict(line.split() for line in run(model, program="rank_items").stdout.splitlines())
    assert list(got) == sorted(expected, key=expected.get, reverse=True)
    assert {item: float(p) for item, p in got.items()} == pytest.approx(expected, abs=1e-6)


def test_a_tuning_file_is_read(tmp_path, trained):
    model, _ = trained
    path = tmp_path / "tuning.csv"
    calls = [[fields(GOOD)]]
    assert "does not exist" in ask(tmp_path, model, calls, tuning_file=str(path))
    flags = ["--set=device=cpu", "--set=train.batch=1", "--set=tuning.max_ms=0.1"]
    env = {"SHOAL_TUNING_MODE": "tune", "SHOAL_TUNING_FILE": str(path)}
    run("eval", model, model.parent / "test.csv", *flags, env=env)
    path.write_text(path.read_text().replace(",default,", ",gone,", 1))
    answers = ask(tmp_path, model, calls, tuning_file=str(path), clones=2)
    warnings = run(model, tmp_path / "job.json", program="run_predictor").stderr
    assert warnings.count("'gone' is no known kernel") == 1
    assert answers == ask(tmp_path, model, calls, clones=2)

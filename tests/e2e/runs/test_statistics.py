"""Where the statistics of numeric inputs come from, and how they follow a model.

scaled_v1/ holds an export with scaling and bins, and data that was converted for it, with the
predictions of the release that wrote them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clicks import write_records
from numeric_columns import (
    NUMERIC,
    model_inputs_of,
    numbers_config,
    stored_inputs,
    write_numbers,
)
from programs import run, set_flags, train, write_config
from scoring import predict

SAMPLES = Path(__file__).parents[1]
CHANGED = "trained on other inputs"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A folder with train.csv and its `run`, the records, and the result."""
    folder = tmp_path_factory.mktemp("first")
    records = write_numbers(folder / "train.csv", 600)
    return folder, records, train(folder, numbers_config(), {"output": "run"})


def encodings(folder, result):
    return {i["column"]: i.get("encoding") for i in stored_inputs(folder / result["output"])[::-1]}


def test_ranks_seed_and_format_change_nothing(tmp_path, first):
    folder, records, result = first
    config = numbers_config(train=str(folder / "train.csv"))
    other = train(tmp_path, config, {"seed": 9}, ranks=3)
    assert encodings(tmp_path, other) == encodings(folder, result)

    pd.DataFrame(records).replace("", None).to_parquet(tmp_path / "a.parquet")
    typed = train(tmp_path, config, {"data.train": "a.parquet"})
    run("convert", write_config(tmp_path, config), "--out", tmp_path / "fast")
    assert "mean" not in (tmp_path / "fast/config.yaml").read_text()

    def converted(*flags):
        done = run("train", tmp_path / "fast/config.yaml", "--json", *flags, cwd=tmp_path)
        return json.loads(done.stdout)["state_digest"]

    assert typed["state_digest"] == converted() == result["state_digest"]
    plain = {"data.numeric_scaling": "none"}
    plain["data.numeric"] = [{"column": "price", "transform": "log_plus_3"}]
    assert converted(*set_flags(plain)) == train(tmp_path, config, plain)["state_digest"]


def test_only_good_training_rows_count(tmp_path):
    records = write_numbers(tmp_path / "train.csv", 400)
    for i, record in enumerate(records):
        record |= {"row": i, "importance": int(i % 5 > 0)}
    records[1]["clicked"] = "maybe"
    write_records(tmp_path / "train.csv", records)
    numeric = [{"column": "row", "transform": "none"}]
    config = numbers_config(numeric=numeric, holdout=0.5, weight="importance", bad_rows="skip")
    run(write_config(tmp_path, config), tmp_path, program="dump_batches")
    held_out = {i for s in json.loads((tmp_path / "0.json").read_text())[-1] for i in s["values"]}
    rows = [i for i in range(2, 400) if i % 5 > 0 and i not in held_out]
    found = encodings(tmp_path, train(tmp_path, config))["row"]
    assert (found["mean"], found["deviation"]) == pytest.approx((np.mean(rows), np.std(rows)))
    by_time = train(tmp_path, config, {"data.holdout": {"column": "row", "from": 300}})
    rows = [i for i in range(2, 300) if i % 5 > 0]
    assert encodings(tmp_path, by_time)["row"]["mean"] == pytest.approx(np.mean(rows))


def test_a_resume_keeps_them_although_the_data_has_changed(tmp_path, first):
    folder, _, whole = first
    shutil.copy(folder / "train.csv", tmp_path)
    train(tmp_path, numbers_config() | {"output": "run"}, {"train.max_steps": 2})

    def resume(*flags, **options):
        return json.loads(
            run("train", "model.yaml", "--resume", "--json", *flags, cwd=tmp_path, **options).stdout
        )

    refused = resume("--set=data.numeric_scaling=none", status=2)
    assert "data.numeric_scaling is none here but standard" in refused["error"]
    assert resume()["state_digest"] == whole["state_digest"]
    write_numbers(tmp_path / "train.csv", 600, shift=50)
    later = resume("--set=train.epochs=2", "--accept-changed-data", ranks=2)
    assert encodings(tmp_path, later) == encodings(folder, whole)


def test_a_warm_start_takes_its_sources_by_column(tmp_path, first):
    folder, _, result = first
    write_numbers(tmp_path / "train.csv", 300, seed=2, shift=50)
    run("export", folder / "run", "--out", tmp_path / "base")
    former = encodings(folder, result)

    def warm(overrides=None, **options):
        overrides = {"checkpoint.init_from": "base", **(overrides or {})}
        return train(tmp_path, numbers_config(), overrides, **options)

    same = warm(ranks=2)
    assert encodings(tmp_path, same) == former and CHANGED not in same["stderr"]
    fewer = encodings(tmp_path, warm({"data.numeric": ["rate", {"column": "year", "bins": 2}]}))
    assert fewer["year"]["mean"] == former["year"]["mean"]
    assert np.expm1(fewer["year"]["edges"][1]) == pytest.approx(2050, abs=3)
    assert fewer["rate"]["mean"] != former["rate"]["mean"]  # Its transform is another.

    moved = warm({"data.numeric": [NUMERIC[0] | {"mean": 7.62}, *NUMERIC[1:]]})
    assert CHANGED in moved["stderr"]
    # A delta brings its own statistics.
    run(
        "export",
        tmp_path / moved["output"],
        "--out",
        tmp_path / "next",
        "--since",
        tmp_path / "base",
    )
    by_delta, by_run = (
        predict(tmp_path / model, tmp_path / "train.csv") for model in ("next", moved["output"])
    )
    assert by_delta == pytest.approx(by_run, abs=1e-6)


def test_a_model_from_before_scaling_stays_unscaled(tmp_path):
    sample = shutil.copytree(SAMPLES / "trained_v1", tmp_path / "sample")

    def warm(*flags):
        flags = [f"--set=checkpoint.init_from={sample}/dot_export", "--set=output=null", *flags]
        done = run("train", sample / "dot.yaml", "--json", *flags, cwd=tmp_path)
        return set(map(bool, encodings(tmp_path, json.loads(done.stdout)).values())), done.stderr

    scaled, told = warm()
    assert scaled == {False} and CHANGED not in told
    scaled, told = warm("--set=data.numeric_scaling=standard")
    assert scaled == {True} and CHANGED in told


def test_rows_are_known_again_under_another_scaling(tmp_path, first):
    folder, records, _ = first
    write_numbers(tmp_path / "train.csv", 100, seed=3)
    write_records(tmp_path / "seen.csv", records[:500])
    config = numbers_config(eval="seen.csv")
    run("export", folder / "run", "--out", tmp_path / "base")
    plain = [
        {k: v for k, v in e.items() if k != "bins"} if isinstance(e, dict) else e for e in NUMERIC
    ]
    changes = {"data.numeric": plain, "data.numeric_scaling": "none"}
    between = train(tmp_path, config, changes | {"data.eval": None, "checkpoint.init_from": "base"})
    # Now neither the config nor its source marks missing values, as the first run did.
    changes["checkpoint.init_from"] = between["output"]
    assert "trained on rows of" in train(tmp_path, config, changes, status=2)["error"]


def test_awkward_columns_neither_overflow_nor_go_unused(tmp_path, device):
    draw, rows = np.random.default_rng(0), 4000
    signal = draw.normal(size=rows)
    columns = {
        "signal": np.where(np.arange(rows) == 17, 1e30, signal),
        "gains": np.where(draw.random(rows) < 0.95, 0, draw.uniform(1, 100, rows)),
        "extreme": draw.choice([-3.4e38, 3.4e38, 3.3e38], rows),
        "tiny": draw.choice([0, 1e-44, 3e-44], rows),
        "rare": (np.arange(rows) == 5) * 1.0,
        "few": draw.choice([1, 2, 2, 2, 2, 2, 2, 5], rows),
    }
    table = pd.DataFrame({"clicked": (signal > 0) * 1, "user": "a", **columns})
    table.to_csv(tmp_path / "train.csv", index=False)
    numeric = [{"column": name, "transform": "none", "bins": 4} for name in columns]
    result = train(tmp_path, numbers_config(device, numeric, eval="train.csv"))
    assert result["eval"]["auc"] > 0.99 and result["skipped_steps"] == 0
    assert "a few values of 'signal' lie far" in str(result["warnings"])

    found = encodings(tmp_path, result)
    assert found["signal"]["deviation"] == pytest.approx(np.delete(signal, 17).std())
    tail = columns["gains"][columns["gains"] > 0]
    assert found["gains"]["edges"] == pytest.approx(
        [0, *np.quantile(tail, [0.25, 0.5, 0.75, 1])], rel=0.05
    )
    assert found["few"]["edges"] == [1, 2, 5]
    inputs = model_inputs_of(tmp_path / result["output"], tmp_path / "train.csv")
    assert inputs[17, 0] == inputs[5, 20] == np.abs(inputs).max() == 50
    assert not inputs[:, -2:].any()


def test_given_statistics_are_used_and_checked(tmp_path, first):
    folder, records, result = first
    again = run("train", folder / "run/config.yaml", "--json", "--set=output=null", cwd=tmp_path)
    assert json.loads(again.stdout)["state_digest"] == result["state_digest"]

    data = Path(shutil.copy(folder / "train.csv", tmp_path))
    year = {"column": "year", "transform": "none", "bins": 2}
    given = year | {"mean": 1990, "deviation": 4, "edges": [1995, 2005]}
    model = tmp_path / train(tmp_path, numbers_config(numeric=[given]))["output"]
    x = np.array([record["year"] for record in records], np.float32).astype(float)
    filled = np.clip((x - 1995) / 10, 0, 1)
    expected = np.stack([(x - 1990) / 4, filled - filled.mean(), 0 * x], 1)
    np.testing.assert_allclose(model_inputs_of(model, data), expected, atol=1e-6)

    for entry, cause in [
        (year | {"edges": [2, 1]}, "expected 1 to 3 rising numbers"),
        (year | {"edges": [1, 2, 3, 4]}, "expected 1 to 3 rising numbers"),
        (year | {"edges": [1, 2], "bin_means": []}, "one fewer than `edges`"),
        (year | {"deviation": 0}, "deviation: expected"),
        ({"column": "year", "edges": [1]}, "without bins"),
        ({"column": "vector", "width": 2, "mean": [1]}, "one for each of the 2 elements"),
        ({"column": "vector", "width": 4096, "bins": 30}, "more than 100000 numeric inputs"),
    ]:
        assert cause in train(tmp_path, numbers_config(numeric=[entry]), status=2)["error"]


def test_converted_data_that_cannot_tell_missing_values_from_zeros_says_so(tmp_path):
    sample = shutil.copytree(SAMPLES / "converted_keys_v1", tmp_path / "sample")
    flags = set_flags({"data.eval": None, "data.numeric": ["price"]})
    assert "without scaling" not in run("train", "config.yaml", *flags, cwd=sample).stderr

    # Synthetic data is converted without marks, as all data once was, and here without a flag.
    config = numbers_config() | {"data": {"format": "synthetic", "numeric": ["x"]}}
    config["data"]["synthetic"] = {"records": 50}
    run("convert", write_config(tmp_path, config), "--out", tmp_path / "fast")
    done = run("train", "config.yaml", "--set=data.numeric_scaling=standard", cwd=tmp_path / "fast")
    assert "converted without scaling, so a missing value of 'x'" in done.stderr


def test_stored_statistics_and_marks_predict_as_they_did():
    sample = SAMPLES / "scaled_v1"
    expected = pd.read_csv(sample / "predictions.csv")["prediction"].to_numpy()
    for data in ("train.csv", "train.shoal"):
        assert predict(sample / "export", sample / data) == pytest.approx(expected, abs=1e-6)

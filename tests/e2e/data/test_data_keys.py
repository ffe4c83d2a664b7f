"""Label rules, missing values, holdouts and skipped rows, each against a file that needs none."""

import json

import numpy as np
import pyarrow as pa
import pytest
from clicks import click_config, write_clicks, write_records
from programs import run, train, write_config
from scoring import evaluate, predict, read_rows
from typed_files import digest, refusal


@pytest.fixture
def records(tmp_path):
    write_clicks(tmp_path / "test.csv", 200, seed=1)
    return write_clicks(tmp_path / "train.csv", 600)


def digest_of(folder, records, overrides=None):
    write_records(folder / "edited.csv", records)
    return digest(
        folder, click_config("cpu"), "edited.csv", {"data.eval": None, **(overrides or {})}
    )


@pytest.mark.parametrize(
    "rule, no, yes",
    [
        ({"at_least": 3.5}, ["1", "-7", "3.49"], ["3.5", "10", "4e0"]),
        ({"positive": ["click", "Buy", 7]}, ["view", "", "1"], ["CLICK", " buy ", "7.0"]),
        ({"positive": 0}, ["1"] * 3, ["0"] * 3),
    ],
)
def test_label_rules(tmp_path, records, rule, no, yes):
    edited = [{**r, "clicked": (no, yes)[r["clicked"]][i % 3]} for i, r in enumerate(records)]
    label = {"data.label": {"column": "clicked", **rule}}
    assert digest_of(tmp_path, edited, label) == digest_of(tmp_path, records)


def test_missing_tokens_and_flags(tmp_path, records):
    spelt = [
        {
            **r,
            "price": ["?", "-999.00", "NA"][i % 3] if r["price"] == "" else r["price"],
            "tags": r["tags"] + "|?" if r["tags"] else "-999",
            "history": "?|" + r["history"],
            "dwell": "7|" + r["dwell"],
        }
        for i, r in enumerate(records)
    ]
    flagged = [{**r, "gap": int(r["price"] == "")} for r in records]
    keys = {
        "data.missing": ["?", -999, ""],
        "data.numeric": [{"column": "price", "missing_flag": True}, "age"],
    }
    spelt_out = {"data.numeric": ["price", {"column": "gap", "transform": "none"}, "age"]}
    assert digest_of(tmp_path, spelt, keys) == digest_of(tmp_path, flagged, spelt_out)


def test_zstd_text_is_read_and_its_end_is_checked(tmp_path, records):
    text = (tmp_path / "train.csv").read_bytes()
    frames = b"".join(pa.compress(part, "zstd", asbytes=True) for part in (text[:99], text[99:]))
    (tmp_path / "packed").write_bytes(frames)
    config = click_config("cpu")
    assert digest(tmp_path, config, "packed") == digest(tmp_path, config, "train.csv")
    (tmp_path / "packed").write_bytes(frames[:-3])
    message = refusal(tmp_path, config, {"data.train": "packed"})
    assert "packed, line 2: the zstd data is cut off" in message


def is_held_out(position, share):
    """The random holdout's rule, which stored runs rely on. `mix` is one step of SplitMix64."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    return mix(mix(0x686F6C646F7574) ^ position) / 2**64 < share


def test_a_holdout_parts_the_records_whatever_the_seed_and_the_ranks(tmp_path, records):
    config = click_config("cpu")
    keys = {"data.eval": None, "data.holdout": 0.25}
    alone = train(tmp_path, config, {**keys, "train.patience": 5})
    assert alone["samples"] + alone["eval"]["samples"] == 600
    assert 110 < alone["eval"]["samples"] < 190

    held = [r for i, r in enumerate(records) if is_held_out(i, 0.25)]
    write_records(tmp_path / "held.csv", held)
    write_records(tmp_path / "rest.csv", [r for r in records if not any(r is h for h in held)])
    for seed, ranks in [(3, 1), (4, 3)]:
        parted = {"data.train": "rest.csv", "data.eval": "held.csv", "seed": seed}
        spelt_out = train(tmp_path, config, parted, ranks=ranks)
        result = train(tmp_path, config, {**keys, "seed": seed}, ranks=ranks)
        assert (result["state_digest"], result["eval"]) == (
            spelt_out["state_digest"],
            spelt_out["eval"],
        )

    assert "only one can be" in refusal(tmp_path, config, {"data.holdout": 0.25})
    tiny = {**keys, "data.holdout": 1e-9}
    assert "none of the 600 records for evaluation" in refusal(tmp_path, config, tiny)


def test_a_holdout_of_changed_data_starts_the_search_for_the_best_anew(tmp_path, records):
    config = click_config("cpu") | {"output": "run"}
    del config["data"]["eval"]
    config["data"]["holdout"] = 0.25
    train(tmp_path, config)
    write_records(tmp_path / "train.csv", [{**r, "clicked": 1 - r["clicked"]} for r in records])
    flags = ["--resume", "--accept-changed-data", "--set=train.epochs=2"]
    assert "evaluation data has changed" in run("train", tmp_path / "model.yaml", *flags).stderr


def spoil(records, path):
    """Writes them with four bad rows, and returns what stands in for those."""
    blank = {name: "" for name in records[0]} | {"clicked": 0, "importance": 0, "age": 0}
    spoilt = {
        5: {"clicked": 2},
        6: {"history": "1|2", "dwell": "1|x"},
        150: {"history": "3|200"},
        199: {"age": "inf"},
    }
    write_records(path, [{**r, **spoilt.get(i, {})} for i, r in enumerate(records)])
    return [blank if i in spoilt else r for i, r in enumerate(records)]


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_skipped_row_keeps_its_place_with_weight_0(tmp_path, records, device, ranks):
    write_records(tmp_path / "blank.csv", spoil(records, tmp_path / "bad.csv"))
    config = click_config(device)
    skip = {"data.train": "bad.csv", "data.eval": "bad.csv", "data.bad_rows": "skip"}
    result = train(tmp_path, config, skip, ranks=ranks)
    blank = train(
        tmp_path, config, {"data.train": "blank.csv", "data.eval": "blank.csv"}, ranks=ranks
    )
    assert result["state_digest"] == blank["state_digest"]
    assert (result["samples"], result["skipped_rows"]) == (596, 4)
    assert result["eval"] == {**blank["eval"], "samples": 596, "skipped_rows": 4}
    log = map(json.loads, (tmp_path / result["output"] / "metrics.jsonl").read_text().splitlines())
    steps = [line for line in log if line["event"] == "steps"]
    samples = np.diff([0] + [line["samples"] for line in steps])
    loss = np.average([line["loss"] for line in steps], weights=samples)
    assert loss == pytest.approx(result["train_loss"], rel=1e-4)
    assert "bad.csv, line 152, column 'history': id '200' is outside" in result["stderr"]


def test_a_skipped_row_has_an_empty_prediction(tmp_path, records):
    model = train(tmp_path, click_config("cpu"))["output"]
    expected = predict(model, tmp_path / "train.csv")
    spoil(records, tmp_path / "bad.csv")
    with open(tmp_path / "bad.csv", "a") as file:
        file.write("1,2,3,4,short\n")
    flags = ["--set=data.bad_rows=skip", "--set=device=cpu", "--keep=user"]
    rows = read_rows(run("predict", model, tmp_path / "bad.csv", *flags, ranks=2).stdout)
    assert [row["user"] for row in rows] == [r["user"] for r in records] + ["short"]
    assert [i for i, row in enumerate(rows) if not row["prediction"]] == [6, 150, 199, 600]
    assert float(rows[200]["prediction"]) == pytest.approx(expected[200], abs=1e-6)
    skipping = {"data.bad_rows": "skip"}
    assert evaluate(model, tmp_path / "bad.csv", overrides=skipping)["skipped_rows"] == 5


def test_a_run_can_go_on_past_a_bad_row_and_keeps_its_count(tmp_path, records):
    spoil(records, tmp_path / "train.csv")
    config = click_config("cpu")
    config["data"].update({"shuffle": 0, "bad_rows": "skip"})
    whole = train(tmp_path, config)
    path = write_config(tmp_path, {**config, "output": "run"})
    run("train", path, "--set=train.max_steps=1")
    stopped = run("train", path, "--resume", "--set=data.bad_rows=error", status=2)
    assert "line 152" in stopped.stderr
    resumed = json.loads(run("train", path, "--resume", "--json").stdout)
    assert (resumed["state_digest"], resumed["skipped_rows"]) == (whole["state_digest"], 4)


def test_skipping_every_row_is_an_error(tmp_path, records):
    wrong = {"data.label": "user", "tables.user": None, "data.bad_rows": "skip"}
    assert "every row is bad" in refusal(tmp_path, click_config("cpu"), wrong)


def test_an_optional_column_that_no_file_has_is_warned_of(tmp_path):
    write_clicks(tmp_path / "train.csv", 200)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    numeric = [{"column": name, "optional": True} for name in ("price", "aeg")]
    result = train(tmp_path, click_config("cpu"), {"data.numeric": numeric})
    assert [text.split()[3] for text in result["warnings"] if "optional" in text] == ["'aeg'"]

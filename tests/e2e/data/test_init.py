"""`shoal init`: what it makes of a label, what it reads, where it writes, and that it trains."""

import json
import math
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drafts import draft, init, numeric_entries, small_log, train, uses, write_columns
from programs import BIN, ROOT, run


@pytest.fixture
def log(tmp_path):
    write_columns(tmp_path / "log.csv", small_log())
    return tmp_path / "log.csv"


def test_distinct_counts_match_a_real_count(tmp_path):
    ids = np.random.default_rng(0).integers(0, 60000, 150000)
    write_columns(
        tmp_path / "log.csv",
        {"y": ids % 7 % 2 ^ (np.arange(ids.size) % 2), "who": [f"u{i}" for i in ids]},
    )
    table = init(tmp_path)["tables"]["who"]
    distinct = len(set(ids))
    assert table["ids"] == pytest.approx(distinct, rel=0.03)
    assert table["rows"] > distinct and table["colliding_share"] == 0


def test_ids_that_keep_coming_are_foreseen_from_a_sample(tmp_path):
    rng, n = np.random.default_rng(0), 200000
    columns = {
        "y": rng.integers(0, 2, n),
        "stock": rng.integers(0, 300, n),
        "churn": np.where(np.arange(n) % 200 == 0, 300 + np.arange(n), rng.integers(0, 300, n)),
        "zipf": (1e6 ** rng.random(n)).astype(int),
    }
    columns |= {name: [f"k{i:06}" for i in columns[name]] for name in list(columns)[1:]}
    result = draft(tmp_path, columns, "--scan-rows=10000")
    assert result["scanned_rows"] < 12000
    for name in ("stock", "churn", "zipf"):
        assert 0.9 < result["tables"][name]["ids"] / len(set(columns[name])) < 1.5, name


@pytest.mark.parametrize("name", ["log.csv.gz", "log.parquet"])
def test_the_number_of_threads_changes_nothing(tmp_path, name):
    """The sample is read in several rounds."""
    rng, n = np.random.default_rng(0), 2200
    frame = pd.DataFrame(rng.zipf(1.2, (n, 300)) % 10**6).add_prefix("x")
    frame["y"] = rng.integers(0, 2, n)
    frame.to_parquet(tmp_path / name) if "parquet" in name else frame.to_csv(tmp_path / name)
    one, five = (
        init(tmp_path, "--scan-rows=2000", data=name, env={"OMP_NUM_THREADS": threads})
        for threads in "15"
    )
    assert one == five and one["sampled"]


def test_a_sample_says_so_and_looks_at_all_parts(tmp_path):
    for part in range(4):
        columns = small_log(20000, seed=part) | {"day": [f"d{part}"] * 20000}
        columns["visitor"] = [f"v{part}-{i // 4:04}" for i in range(20000)]
        write_columns(tmp_path / f"part{part}.csv", columns)
    result = init(tmp_path, "--scan-rows=16000", data="part*.csv")
    assert result["sampled"] and "sample of" in result["stderr"]
    assert 16000 <= result["scanned_rows"] < 21000
    assert result["rows"] == pytest.approx(80000, rel=0.05)
    assert result["tables"]["day"]["ids"] >= 4  # In one part it would be constant, and left out.
    assert result["tables"]["visitor"]["ids"] == pytest.approx(20000, rel=0.1)
    assert result["parsed"]["data"]["train"] == "part*.csv"
    assert init(tmp_path, data="part*.csv")["rows"] == 80000


@pytest.mark.parametrize(
    "no, yes, flags",
    [
        ("no", "Yes", []),
        (-1, 1, []),
        ("FALSE", "TRUE", []),
        (2.5, 4, ["--at-least=3"]),
        ("view", "buy, now", ['--positive="Buy, now"']),
    ],
)
def test_labels_in_other_spellings_train_the_same_model(tmp_path, log, no, yes, flags):
    share = init(tmp_path)["positive_share"]
    expected = train(tmp_path)["state_digest"]
    write_columns(log, small_log(label=lambda clicked: yes if clicked else no))
    assert init(tmp_path, *flags)["positive_share"] == share
    assert train(tmp_path)["state_digest"] == expected


@pytest.mark.parametrize(
    "values, flags, message",
    [
        ([1, 2, 4, 5], [], "--at-least 4 makes that 50%"),
        (["cat", "dog"], [], "holds 'cat', 'dog'; name those that count as 1 with --positive"),
        ([0, 1, 1, "oops"], [], "but also 'oops'"),
        ([1], [], "is 1 in every row"),
        ([""], [], "missing in every row"),
        ([1, 5], ["--at-least=6"], "is 0 in every row"),
        (["a", "b"], ["--at-least=1"], "--at-least needs numbers"),
        (["a", "b"], ["--positive=a,c"], "never 'c'"),
        ([0, 1], ["--at-least=nan"], "finite"),
        ([0, 1], ["--columns=shop,cots"], "did you mean 'cost'"),
        ([0, 1], ["--columns=y"], "no column beside the label"),
    ],
)
def test_what_cannot_be_guessed_is_asked_for(tmp_path, values, flags, message):
    write_columns(tmp_path / "log.csv", small_log() | {"y": values * (300 // len(values))})
    assert message in init(tmp_path, *flags, status=2)["error"]
    assert not (tmp_path / "shoal.yaml").exists()


def test_untidy_cells_still_train(tmp_path):
    columns = small_log()
    columns["y"][5] = ""
    columns["cost"][::10] = ["?"] * 30
    columns["mass"] = ["12 kg", *(i / 7 for i in range(299))]
    columns["topics"] = [";".join("abcde"[i % 2 : 1 + i % 5]) for i in range(300)]
    write_columns(tmp_path / "log.csv", columns)
    with open(tmp_path / "log.csv", "a") as file:
        file.write("1,s1\n")
    assert "log.csv, line 302" in init(tmp_path, status=2)["error"]
    result = init(tmp_path, "--skip-bad-rows")
    assert result["parsed"]["tables"]["topics"]["features"][0]["separator"] == ";"
    assert {name: entry["missing"] for name, entry in numeric_entries(result).items()} == {
        "cost": ["?"],
        "mass": ["12 kg"],
    }
    assert numeric_entries(result)["cost"]["missing_flag"]
    assert result["tables"]["topics"]["ids"] == 5
    assert all(text in result["stderr"] for text in ("'12 kg'", "missing in 1 row", "line 302"))
    assert train(tmp_path)["eval"]["auc"] > 0.7


def test_sizes_amounts_and_a_label_named_as_its_value_are_not_mistaken(tmp_path):
    draw = random.Random(0)
    log = small_log(label=lambda clicked: ("no_y", "y")[clicked])
    log["cut"] = [draw.choice([*"SML" * 20, *range(36, 48)]) for _ in log["y"]]
    log["paid"] = [f"{int(10 ** draw.uniform(1, 8)):,}" for _ in log["y"]]
    pd.DataFrame(log).to_csv(tmp_path / "log.csv")
    result = init(tmp_path, "--positive=y")
    assert result["rows"] == 300 and "cut" in result["parsed"]["tables"]
    assert "missing:" not in result["yaml"] and "separator:" not in result["yaml"]


def test_what_is_not_read_is_named(tmp_path):
    frame = pd.DataFrame(small_log())
    frame.to_parquet(tmp_path / "hive", partition_cols=["shop"])
    (tmp_path / "hive/_delta_log").mkdir()
    frame.to_json(tmp_path / "a.json", orient="records")
    shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "hive")
    frame.assign(y=frame.y.where(frame.y == 1)).to_csv(tmp_path / "a.csv")
    causes = {"hive": "Delta", "a.json": "array", "a.tar.gz": "tar arch", "a.csv": "--positive"}
    for name, cause in causes.items():
        assert cause in init(tmp_path, data=name, status=2)["error"]


def test_a_file_sorted_by_label_is_shuffled_whole(tmp_path):
    frame = pd.DataFrame(small_log(130000)).sort_values("y")
    frame.to_csv(tmp_path / "log.csv", index=False)
    result = init(tmp_path)
    assert "sorted by label" in result["warnings"][0]
    assert train(tmp_path)["eval"]["normalized_entropy"] < 1.1
    assert "one class only" in init(tmp_path, "--scan-rows=5000")["warnings"][0]


@pytest.mark.parametrize("rows, columns", [(20, "shop,cost"), (300, "cost"), (300, "shop")])
def test_few_rows_or_one_column_train(tmp_path, rows, columns):
    write_columns(tmp_path / "log.csv", small_log(rows))
    result = init(tmp_path, "--columns", columns)
    assert {*result["numeric"], *result["tables"]} == set(columns.split(","))
    assert math.isfinite(train(tmp_path)["eval"]["log_loss"])


def test_text_as_people_save_it_gives_the_same_model(tmp_path, log):
    init(tmp_path)
    expected = train(tmp_path)["state_digest"]
    header, rows = log.read_text().split("\n", 1)
    german = f"Shops, by y\n\n{header}\n{rows}".replace(",", ";").replace(".", ",")
    for text, encoding, flags in [
        (german, "utf-16", []),
        (
            "sep=\t\n" + f"{header.upper()}\n{rows}".replace(",", "\t").replace("SHOP", "shop"),
            "utf-8",
            [],
        ),
        (rows, "utf-8", ["--columns=y,shop,cost"]),
        (f"{header}\n{rows}".replace(",", ":"), "utf-8-sig", ["--delimiter=:"]),
    ]:
        log.write_text(text, encoding=encoding)
        init(tmp_path, *flags)
        assert train(tmp_path)["state_digest"] == expected
    log.write_text(rows)
    assert "needs --columns" in init(tmp_path, status=2)["error"]


def test_any_name_and_path_survives(tmp_path):
    names = ["a: b # c", 'say "hi"', "null", "<<", "010", "two\nlines", "größe", "*x", "n" * 300]
    columns = small_log()
    folder = tmp_path / "project" / "~" / "runs [old]"
    folder.mkdir(parents=True)
    write_columns(folder / "a*'b.csv", {"no": columns["y"]} | dict.fromkeys(names, columns["shop"]))
    write_columns(folder / "a-decoy'b.csv", {"other": [1]})
    for out, data in (("c.yaml", "~/runs [old]/a*'b.csv"), ("new/c.yaml", folder / "a*'b.csv")):
        result = init(tmp_path / "project", "--out", out, data=data, label="no")
        tables = result["parsed"]["tables"]
        assert [table.get("features", [name])[0] for name, table in tables.items()] == names
    (tmp_path / "project").rename(tmp_path / "moved")
    for out in ("c.yaml", "new/c.yaml"):
        assert train(tmp_path, tmp_path / "moved" / out)["eval"]["auc"] > 0.7


def test_where_the_config_goes(tmp_path, log):
    command = ["init", "log.csv", "--label", "y"]
    (tmp_path / "sub").mkdir()
    with open(tmp_path / "sub" / "c.yaml", "w") as file:
        subprocess.run([BIN / "shoal", *command], cwd=tmp_path, stdout=file, check=True)
    printed = run(*command, "--out=-", cwd=tmp_path).stdout
    assert printed == (tmp_path / "sub" / "c.yaml").read_text()
    saved = tmp_path / "shoal.yaml"
    saved.unlink()  # Standard output may have been a job's log, so it was written too.

    spread = run(*command, cwd=tmp_path, ranks=2)
    assert spread.stdout == printed and spread.stderr.count("wrote shoal.yaml") == 1
    assert train(tmp_path)["state_digest"] == train(tmp_path, "sub/c.yaml")["state_digest"]

    run(*command, cwd=tmp_path)  # Writing the same text again loses nothing.
    saved.write_text(edited := saved.read_text() + "seed: 1\n")
    assert "--force" in run(*command, cwd=tmp_path, status=2).stderr
    assert saved.read_text() == edited
    before = log.read_bytes()
    run(*command, "--out=log.csv", "--force", cwd=tmp_path, status=2)
    assert log.read_bytes() == before


def test_torchrec_arrays_keep_their_ids_and_values(tmp_path):
    draw = np.random.default_rng(0)
    sparse = draw.integers(-20, 20, (5000, 26), dtype=np.int32)
    np.save(tmp_path / "day_0_sparse.npy", sparse)
    np.save(tmp_path / "day_0_dense.npy", draw.random((5000, 13), dtype=np.float32))
    np.save(tmp_path / "day_0_labels.npy", draw.integers(0, 2, (5000, 1), dtype=np.int32))
    result = init(tmp_path, data="day_0_*", label="label")
    assert (len(result["numeric"]), len(result["tables"]), result["rows"]) == (13, 26, 5000)
    assert result["parsed"]["table_defaults"]["ids"] == "key"
    assert result["parsed"]["data"]["numeric_transform"] == "none"
    assert train(tmp_path)["steps"] > 0

    run("convert", "--out", "fast", cwd=tmp_path)
    converted = next(Path(tmp_path / "fast").rglob("*.shoal"))
    assert "config.yaml" in init(tmp_path, data=converted, label="label", status=2)["error"]


def test_a_planted_signal_is_found(tmp_path):
    script = [ROOT / "launch" / "make_click_log.py", "--train-rows=100000", "--test-rows=10000"]
    best = float(subprocess.check_output([sys.executable, *script, tmp_path]))
    init(tmp_path, data="train.csv", label="clicked")
    scored = run("eval", train(tmp_path)["output"], "test.csv", "--json", cwd=tmp_path)
    assert json.loads(scored.stdout)["auc"] > best - 0.04


@pytest.mark.parametrize("ending", ["csv.gz", "parquet"])
def test_movietweetings(tmp_path, real_data, ending):
    folder = real_data / "movietweetings"
    result = init(tmp_path, data=folder / f"train.{ending}", label="label")
    assert uses(result) == {
        **dict.fromkeys(["age", "seen", "movie"], "both"),
        **dict.fromkeys(["genres", "history"], "bag"),
        "user": "id",
    }
    scored = run("eval", train(tmp_path)["output"], folder / f"test.{ending}", "--json")
    assert json.loads(scored.stdout)["auc"] >= 0.75


@pytest.mark.parametrize("rows", [5000, 30000])
def test_movies_are_ids_in_the_first_rows_too(tmp_path, real_data, rows):
    frame = pd.read_parquet(real_data / "movietweetings" / "train.parquet").head(rows)
    frame.rename(columns={"user": "a", "movie": "b"}).to_csv(tmp_path / "log.csv", index=False)
    assert {"a", "b"} <= set(init(tmp_path, label="label")["tables"])


def test_coupon_survey(tmp_path, real_data):
    result = init(tmp_path, data=real_data / "coupon" / "coupon.csv.gz", label="class")
    assert result["left_out"] == {"toCoupon_GEQ5min": "constant"}
    assert train(tmp_path)["eval"]["auc"] >= 0.74


def test_criteo_rows(tmp_path, real_data):
    result = init(tmp_path, data=real_data / "criteo_terabyte" / "day_0_head10k.gz", label="label")
    assert (len(result["numeric"]), len(result["tables"])) == (13, 26)
    assert train(tmp_path)["eval"]["log_loss"] < 0.2

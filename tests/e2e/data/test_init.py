"""`shoal init`: what it makes of columns and labels, where it writes, and that it trains."""

import csv
import json
import math
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from programs import BIN, ROOT, run


def write_columns(path, columns, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(columns), *zip(*columns.values(), strict=True)])


def small_log(rows=300, label=lambda clicked: clicked, seed=0):
    draw = random.Random(seed)
    shops = [draw.randrange(8) for _ in range(rows)]
    return {
        "y": [label(int(draw.random() < (0.15, 0.85)[shop % 2])) for shop in shops],
        "shop": [f"s{shop}" for shop in shops],
        "cost": [round(draw.uniform(0, 9), 2) for _ in shops],
    }


def init(folder, *args, data="log.csv", label="y", **options):
    done = run("init", data, "--label", label, "--json", "--force", *args, cwd=folder, **options)
    result = json.loads(done.stdout)
    if "error" not in result:
        result["parsed"] = yaml.safe_load(result["yaml"])
    return {**result, "stderr": done.stderr}


def train(folder, *args):
    return json.loads(run("train", *args, "--json", "--set=device=cpu", cwd=folder).stdout)


@pytest.fixture
def log(tmp_path):
    write_columns(tmp_path / "log.csv", small_log())
    return tmp_path / "log.csv"


def test_columns_are_told_apart_by_their_values_alone(tmp_path):
    draw = np.random.default_rng(0)
    n = 12000
    few, ranked = draw.integers(0, 60, n), (400 * draw.random(n) ** 4).astype(int)
    level = draw.integers(0, 1000, n)
    logit = draw.normal(size=60)[few] + draw.normal(size=400)[ranked] + (level - 500) / 400
    moments = 1_700_000_000 + draw.integers(0, 10**7, n)
    words = np.array(
        ["the", "a", "red", "old", "big", "cat", "dog", "ran", "sat", "on", "off", "it"]
    )
    columns = {
        "number": [
            draw.integers(18, 90, n),
            draw.poisson(3, n),
            draw.lognormal(5, 2, n).astype(int),
            draw.normal(650, 80, n).astype(int),
            draw.normal(size=n),
            draw.random(n) < 0.3,
            level,
            [draw.random(3).round(3).tolist() for _ in range(n)],
        ],
        "id": [
            few,
            ranked,
            draw.integers(0, 3000, n),
            np.where(draw.random(n) < 0.1, np.nan, draw.integers(0, 3000, n)),
            draw.integers(0, 2**62, 500)[draw.integers(0, 500, n)],
            [f"{value:05}" for value in draw.integers(0, 90, n)],
            draw.choice(["NA", "DE", "New York, NY"], n),
        ],
        "bag": [
            ["|".join(draw.choice(words, draw.integers(0, 4))) for _ in range(n)],
            [draw.integers(0, 99, draw.integers(0, 5)).tolist() for _ in range(n)],
        ],
        "unique": [np.arange(n), draw.permutation(n), [draw.bytes(8).hex() for _ in range(n)]],
        "constant": [["eu"] * n, [7] * n],
        "empty": [[None] * n],
        "timestamps": [moments, moments * 1000, pd.to_datetime(moments, unit="s")],
        "free text": [[" ".join(draw.choice(words, 9)) for _ in range(n)]],
        "fractions": [[draw.random(1 + i % 3).round(3).tolist() for i in range(n)]],
    }
    listed = [(kind, values) for kind, group in columns.items() for values in group]
    frame = pd.DataFrame({f"x{i}": values for i, (_, values) in enumerate(listed)})
    frame["y"] = draw.random(n) < 1 / (1 + np.exp(-logit))
    frame.to_csv(tmp_path / "log.csv")
    frame.set_index(draw.permutation(n)).to_parquet(tmp_path / "log.parquet")

    for data in ("log.csv", "log.parquet"):
        result = init(tmp_path, data=data)
        found = {name: "number" for name in result["numeric"]} | result["left_out"]
        found |= {name: "bag" if table["bag"] else "id" for name, table in result["tables"].items()}
        wrong = {
            i: found[f"x{i}"] for i, (kind, _) in enumerate(listed) if kind not in found[f"x{i}"]
        }
        assert wrong == {}
        assert sum("pandas' index" in reason for reason in found.values()) == 1
        assert result["warnings"] == []
        assert "unique per row" in result["stderr"]
        assert train(tmp_path)["eval"]["auc"] > 0.72


def test_names_decide_where_values_cannot(tmp_path):
    draw = random.Random(0)
    names = ["storeId", "zip_code", "Customer", "num_orders", "Price (cents)"]
    extra = {
        name: [draw.randrange(40 if i < 3 else 5000) for _ in range(300)]
        for i, name in enumerate(names)
    }
    write_columns(tmp_path / "log.csv", small_log() | extra)
    result = init(tmp_path)
    assert list(result["tables"]) == ["shop", *names[:3]]
    assert result["numeric"] == ["cost", *names[3:]]


def test_distinct_counts_and_collisions_match_a_real_count(tmp_path):
    ids = np.random.default_rng(0).integers(0, 60000, 150000)
    write_columns(
        tmp_path / "log.csv",
        {"y": ids % 7 % 2 ^ (np.arange(ids.size) % 2), "who": [f"u{i}" for i in ids]},
    )
    table = init(tmp_path)["tables"]["who"]
    distinct = len(set(ids))
    assert table["ids"] == pytest.approx(distinct, rel=0.03)
    assert 5 * distinct < table["rows"] < 20 * distinct
    load = np.bincount(np.random.default_rng(1).integers(0, table["rows"], distinct))
    assert table["colliding_share"] == pytest.approx(load[load > 1].sum() / distinct, rel=0.1)


def test_keys_are_named_where_many_ids_share_a_row(tmp_path):
    write_columns(tmp_path / "log.csv", small_log())
    assert not any("share a row" in text for text in init(tmp_path)["warnings"])
    columns = small_log(4000) | {"visitor": [f"v{i // 4}x" for i in range(4000)]}
    write_columns(tmp_path / "log.csv", columns)
    os.truncate(tmp_path / "log.csv", 10**9)  # Only the start is read, and the rest is a hole.
    result = init(tmp_path, "--scan-rows=2000")
    assert result["tables"]["visitor"]["colliding_share"] > 0.3
    [warning] = [text for text in result["warnings"] if "share a row" in text]
    assert "'visitor'" in warning and "`ids: key`" in warning
    assert "ids" not in result["parsed"]["table_defaults"]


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


def test_columns_that_give_the_label_away_are_named(tmp_path):
    columns, draw = small_log(), random.Random(1)
    columns["outcome"] = [draw.choice(["paid", "sent"] if y else ["left"]) for y in columns["y"]]
    columns["dwell"] = [draw.random() + y for y in columns["y"]]
    columns["coupon"] = [draw.choice("abc") if y else "" for y in columns["y"]]
    write_columns(tmp_path / "log.csv", columns)
    warnings = [text for text in init(tmp_path)["warnings"] if "gives the label away" in text]
    assert [text.split("'")[1] for text in warnings] == ["outcome", "dwell", "coupon"]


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
    data = result["parsed"]["data"]
    assert result["parsed"]["tables"]["topics"]["features"][0]["separator"] == ";"
    assert data["numeric"] == [{"column": "cost", "missing_flag": True, "missing": ["?"]}, "mass"]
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


def test_a_word_among_numbers_takes_no_id_from_another_column(tmp_path):
    log = small_log()
    log["cut"] = ["M" if i % 30 == 0 else 34 + i % 14 for i in range(300)]
    log["gender"] = ["M", "F", "?"] * 100
    log["cost"][::10] = ["?"] * 30
    write_columns(tmp_path / "log.csv", log)
    result = init(tmp_path)
    data = result["parsed"]["data"]
    assert {n["column"]: n["missing"] for n in data["numeric"]} == {"cost": ["?"], "cut": ["M"]}
    assert "missing" not in data and result["tables"]["gender"]["ids"] == 3
    assert "missing if ?" in result["stderr"]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_ids_that_pandas_has_rounded_are_left_out(tmp_path, name):
    frame = pd.DataFrame(small_log() | {"user_id": [None, 3**39, 5**26] * 100})
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    assert init(tmp_path, data=name)["left_out"] == {"user_id": "ids stored as floats"}
    assert train(tmp_path)["steps"] > 0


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
    assert result["parsed"]["table_defaults"]["ids"] == "modulo"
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
    assert result["numeric"] == ["age", "seen"]
    bags = {name: table["bag"] for name, table in result["tables"].items()}
    assert bags == {"user": False, "movie": False, "genres": True, "history": True}
    scored = run("eval", train(tmp_path)["output"], folder / f"test.{ending}", "--json")
    assert json.loads(scored.stdout)["auc"] >= 0.75


def test_coupon_survey(tmp_path, real_data):
    result = init(tmp_path, data=real_data / "coupon" / "coupon.csv.gz", label="class")
    assert result["left_out"] == {"toCoupon_GEQ5min": "constant"}
    assert train(tmp_path)["eval"]["auc"] >= 0.74


def test_criteo_rows(tmp_path, real_data):
    result = init(tmp_path, data=real_data / "criteo_terabyte" / "day_0_head10k.gz", label="label")
    assert (len(result["numeric"]), len(result["tables"])) == (13, 26)
    assert train(tmp_path)["eval"]["log_loss"] < 0.2

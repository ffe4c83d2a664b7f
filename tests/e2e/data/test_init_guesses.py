"""What `shoal init` makes of a column when it is told nothing."""

import numpy as np
import pandas as pd
import pytest
from drafts import draft, init, numeric_entries, small_log, train, uses, write_columns


def test_columns_are_told_apart_by_their_values_alone(tmp_path):
    draw = np.random.default_rng(0)
    n = 12000
    few, ranked = draw.integers(0, 60, n), (400 * draw.random(n) ** 4).astype(int)
    level = draw.integers(0, 4000, n)
    logit = draw.normal(size=60)[few] + draw.normal(size=400)[ranked] + (level - 2000) / 1600
    moments = 1_700_000_000 + draw.integers(0, 10**7, n)
    words = np.array(
        ["the", "a", "red", "old", "big", "cat", "dog", "ran", "sat", "on", "off", "it"]
    )
    columns = {
        "number": [
            draw.lognormal(12, 2, n).astype(int),
            np.where(draw.random(n) < 0.9, 0, draw.integers(1, 10**6, n)),
            draw.normal(size=n),
            draw.random(n) < 0.3,
            draw.integers(0, 2, n),
            [draw.random(3).round(3).tolist() for _ in range(n)],
        ],
        "both": [
            few,
            ranked,
            level,
            draw.poisson(3, n),
            draw.integers(1950, 2020, n).astype(float),
            draw.normal(9000, 900, n).astype(int),
            1000 * draw.integers(100, 3000, n),
        ],
        "id": [
            draw.integers(0, 3000, n),
            np.where(draw.random(n) < 0.1, np.nan, draw.integers(0, 3000, n)),
            draw.integers(0, 2**62, 500)[draw.integers(0, 500, n)],
            draw.integers(10**9, 2 * 10**9, 500)[draw.integers(0, 500, n)],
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
        "lists of fractions": [[draw.random(1 + i % 3).round(3).tolist() for i in range(n)]],
    }
    listed = [(kind, values) for kind, group in columns.items() for values in group]
    frame = pd.DataFrame({f"x{i}": values for i, (_, values) in enumerate(listed)})
    frame["y"] = draw.random(n) < 1 / (1 + np.exp(-logit))
    frame.to_csv(tmp_path / "log.csv")
    frame.set_index(draw.permutation(n)).to_parquet(tmp_path / "log.parquet")

    for data in ("log.csv", "log.parquet"):
        result = init(tmp_path, "--time=none", data=data)
        found = uses(result)
        wrong = {
            i: found[f"x{i}"]
            for i, (kind, _) in enumerate(listed)
            if not found[f"x{i}"].startswith(kind)
        }
        assert wrong == {}
        assert sum("pandas' index" in reason for reason in found.values()) == 1
        assert result["warnings"] == []
        assert "unique per row" in result["stderr"]
    assert train(tmp_path, "--set=train.epochs=2")["eval"]["auc"] > 0.72


def test_names_decide_where_values_cannot(tmp_path):
    rng = np.random.default_rng(0)
    values = {"few": lambda: rng.integers(0, 20, 300), "many": lambda: rng.integers(0, 400, 300)}
    expected = {
        ("storeId", "few"): "id",
        ("zip_code", "few"): "id",
        ("Customer", "many"): "id",
        ("occupation", "few"): "both",
        ("time_on_site", "few"): "both",
        ("age", "few"): "both",
        ("thing", "many"): "both",
        ("num_orders", "many"): "number",
        ("Price (cents)", "many"): "number",
    }
    found = uses(draft(tmp_path, small_log() | {name: values[n]() for name, n in expected}))
    assert {(name, n): found[name] for name, n in expected} == expected


def test_only_heavy_tails_get_a_logarithm_and_only_many_values_bins(tmp_path):
    rng, n = np.random.default_rng(0), 1000
    heavy = {
        "amount": rng.lognormal(3, 1.5, n).round(2),
        "count": rng.geometric(0.02, n),
        "balance": rng.standard_cauchy(n) * 100,
        "huge": rng.random(n) * 1e60,
    }
    light = {
        "age": rng.integers(18, 90, n),
        "year": 2020 - rng.geometric(0.1, n),
        "rate": rng.beta(1, 20, n),
        "longitude": rng.normal(-73.9, 0.1, n),
    }
    few = {"flag": 1 * (rng.random(n) < 0.02), "stars": rng.integers(1, 6, n)}
    entries = numeric_entries(draft(tmp_path, small_log(n) | heavy | light | few))
    del entries["cost"]
    assert {name for name, entry in entries.items() if "transform" not in entry} == set(heavy)
    assert {name for name, entry in entries.items() if "bins" not in entry} == set(few)


def test_columns_that_give_the_label_away_are_left_out_until_they_are_named(tmp_path):
    columns, rng = small_log(), np.random.default_rng(1)
    y, noise = np.array(columns["y"]), rng.random(300)
    leaks = {
        "outcome": np.where(y, rng.choice(["paid", "sent"], 300), rng.choice(["left", "hid"], 300)),
        "dwell": 10**6 + noise + y,
        "coupon": np.where(y, rng.choice(list("abc"), 300), ""),
        "revenue": y * (1 + noise),
        "band": np.where(y, noise, rng.choice([-2, 2], 300) + noise),
        "events": [f"seen|t{i % 9}" + "|bought" * label for i, label in enumerate(y)],
        "nearly": y ^ (np.arange(300) == 7),
    }
    result = draft(tmp_path, columns | leaks)
    assert result["left_out"] == dict.fromkeys(leaks, "gives the label away")
    assert [text.split("'")[1] for text in result["warnings"] if "--use" in text] == list(leaks)
    assert train(tmp_path)["eval"]["auc"] < 0.97
    result = init(tmp_path, "--use=outcome,dwell", "--ids=nearly")
    assert [uses(result)[name] for name in ("outcome", "dwell", "nearly")] == ["id", "number", "id"]
    assert result["warnings"][-1] == "column 'nearly' gives the label away"
    assert len(result["warnings"]) == len(leaks) - 2


def test_a_rare_class_shows_a_leak_and_is_not_one(tmp_path):
    rng, n = np.random.default_rng(0), 40000
    y = np.zeros(n, int)
    y[rng.choice(n, 16, replace=False)] = 1
    columns = {
        "y": y,
        "leak": (rng.random(n) + y).round(6),
        "strong": (rng.normal(size=n) + 4.5 * y).round(6),  # Its AUC is 0.999.
        "needed": np.where(y | (rng.random(n) < 0.01), "x", ""),
        "visitor": [f"v{i}" for i in rng.integers(0, 5000, n)],
    }
    assert draft(tmp_path, columns)["left_out"] == {"leak": "gives the label away"}


def test_honest_columns_give_no_alarm(tmp_path):
    rng, n = np.random.default_rng(0), 600
    y = np.repeat(rng.integers(0, 2, n // 2), 2)
    columns = {
        "y": y,
        "right_96_in_100": np.where(y ^ (np.arange(n) % 25 == 0), "a", "b"),
        "score": rng.normal(size=n) + 3.5 * y,
        "logged_twice": [f"r{i // 2}" for i in range(n)],
        "weight": rng.normal(70, 10, n).round(1),
        "w": rng.choice([1, 2, 5], n),
        "weight_class": rng.choice([1, 2, 5], n),
        "net_weight": rng.choice([1, 2, 5], n),
    }
    result = draft(tmp_path, columns)
    assert result["left_out"] == {} and result["warnings"] == []
    few = {"y": [0, 1] * 12, "lucky": ["a", "b"] * 12}
    assert draft(tmp_path, few)["left_out"] == {}


def test_sampling_weights_are_left_out(tmp_path):
    columns, rng = small_log(), np.random.default_rng(1)
    y = np.array(columns["y"])
    weights = {
        "instanceWeight": rng.uniform(100, 3000, 300),
        "weight": rng.choice([1, 4, 20], 300),
        "neg_wt": np.where(y, 1, rng.choice([1, 10, 20], 300)),
        "x": np.where(y, 1, 10.5),
    }
    result = draft(tmp_path, columns | weights)
    assert list(result["left_out"]) == list(weights)
    assert [text.split("'")[1] for text in result["warnings"] if "--weight" in text] == list(
        weights
    )


def test_one_odd_cell_costs_neither_its_column_nor_its_row(tmp_path):
    rng, n = np.random.default_rng(0), 80
    columns = small_log(n) | {
        "mass": list(rng.random(n).round(3)),
        "flag": list(rng.integers(0, 2, n)),
        "item_id": list(100000 + rng.integers(0, 9, n)),
        "seller_id": list(rng.integers(0, 9, n)),
        "visits": list(rng.integers(0, 999, n)),
        "vector": [rng.random(3).round(2).tolist() for _ in range(n)],
    }
    expected = uses(draft(tmp_path, columns))
    odd = ["#DIV/0!", "12 kg", "#VALUE!", "1e+05", 2.5, "007", "#N/A"]
    for row, (name, cell) in enumerate(zip(list(columns)[2:], odd, strict=True)):
        columns[name][row] = cell
    result = draft(tmp_path, columns)
    assert uses(result) == expected and "bad_rows" not in result["yaml"]
    assert "missing if #DIV/0!" in result["stderr"] and "'12 kg'" in result["stderr"]
    assert train(tmp_path)["skipped_rows"] == 0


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
    assert "features" not in result["parsed"]["tables"]["cut"]
    assert "missing if ?" in result["stderr"]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_ids_that_pandas_has_rounded_are_left_out(tmp_path, name):
    frame = pd.DataFrame(small_log() | {"user_id": [None, 3**39, 5**26] * 100})
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    assert init(tmp_path, data=name)["left_out"] == {"user_id": "ids stored as floats"}
    assert train(tmp_path)["steps"] > 0


def test_types_in_names_decide(tmp_path):
    log, rng = small_log(), np.random.default_rng(0)
    columns = {
        "label:float": log["y"],
        "level:token": rng.integers(0, 7, 300),
        "score:token": rng.choice([0.5, 1.5, 2.5], 300),
        "shop_id:float": rng.integers(0, 7, 300),
        "title:token_seq": [" ".join(rng.choice(list("abcdefgh"), 2)) for _ in range(300)],
        "counts:float_seq": [" ".join(map(str, rng.integers(0, 9, 3))) for _ in range(300)],
        "spare:token": log["shop"],
    }
    write_columns(tmp_path / "log.inter", columns, delimiter="\t")
    result = init(tmp_path, "--drop=spare", data="log.inter", label="label")
    assert result["label"] == "label:float"
    found = [uses(result)[name] for name in list(columns)[1:]]
    assert found == ["id", "id", "number", "bag", "number", "on request"]
    assert result["tables"]["title:token_seq"]["ids"] == 8
    assert numeric_entries(result)["counts:float_seq"]["width"] == 3
    assert train(tmp_path)["skipped_rows"] == 0


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_dates_and_times_that_recur_are_ids(tmp_path, name):
    rng, n = np.random.default_rng(0), 300
    days = pd.date_range("2021-03-01", periods=6)
    frame = pd.DataFrame(small_log(n)).assign(
        sent=pd.date_range("2024-01-01", periods=n, freq="h"),
        logged=pd.date_range("2024-01-01", periods=n, freq="h").date,
        premiere=rng.choice(days.date, n),
        stocked=rng.choice(days.strftime("%Y%m%d").astype(int), n),
        slot=rng.choice(["08:00:00", "12:30:00", "18:00:00"], n),
    )
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    result = init(tmp_path, data=name)
    assert list(result["left_out"]) == ["sent", "logged"]
    assert [uses(result)[column] for column in ("premiere", "stocked", "slot")] == ["id"] * 3
    assert train(tmp_path)["skipped_rows"] == 0


def test_an_outcome_that_follows_only_a_positive_label_is_left_out(tmp_path):
    rng, n = np.random.default_rng(0), 3000
    y = rng.random(n) < 0.3
    bought = y & (rng.random(n) < 0.1)
    columns = {
        "y": y.astype(int),
        "bought": bought.astype(int),
        "paid": np.where(bought, rng.uniform(1, 99, n).round(2), 0),
        "method": np.where(bought, rng.choice(["card", "cash"], n), ""),
        "keen": (rng.random(n) < np.where(y, 0.2, 0.005)).astype(int),
        "zip_code": [f"{zip_code:05}" if zip_code else "E2A4H" for zip_code in np.arange(n) % 50],
    }
    result = draft(tmp_path, columns)
    assert result["left_out"] == dict.fromkeys(["bought", "paid", "method"], "gives the label away")
    assert len(result["warnings"]) == 3

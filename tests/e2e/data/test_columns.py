"""Columns as other tools write them train the same model as a plain file of the same values."""

import csv
import json
import random
import struct
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from object_stores import s3_store
from programs import run, set_flags, train, write_config
from pyarrow import feather, orc
from scoring import read_rows


def draw_rows(count=240):
    draw = random.Random(0)
    rows = []
    for i in range(count):
        tags = draw.sample(range(11, 41), draw.randrange(5))
        rows.append(
            {
                "y": int(draw.random() < 0.2 + 0.15 * sum(tag % 2 for tag in tags)),
                "user": f"u{draw.randrange(20)}",
                "price": draw.randrange(1, 4000) / 8,
                "tags": tags,
                "dwell": [draw.randrange(1, 40) / 8 for _ in tags],
                "vec": [] if i % 17 == 5 else [draw.randrange(-20, 20) / 8 for _ in range(3)],
            }
        )
    return rows


ROWS = draw_rows()
VECTOR_PARTS = ["v0", "v1", "v2"]


def join(items, separator="|"):
    return separator.join(map(str, items))


def plain(row):
    """The row with nothing but single numbers and a|b."""
    parts = dict(zip(VECTOR_PARTS, row["vec"] or [""] * 3, strict=True))
    return {**row, "tags": join(row["tags"]), "dwell": join(row["dwell"]), "vec": "", **parts}


def write_text(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])


def write(path, rows):
    if path.suffix == ".csv":
        return write_text(path, rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows)
    if path.suffix == ".orc":
        return orc.write_table(table, path)
    if path.suffix == ".arrow":
        return feather.write_feather(table, path)
    pq.write_table(table, path, row_group_size=100)


def only(rows, *columns):
    return [{name: row[name] for name in columns} for row in rows]


def config(data, tags=None, numeric=("price",), **keys):
    adagrad = {"name": "adagrad", "lr": 0.1}
    return {
        "device": "cpu",
        "data": {"train": data, "label": "y", "numeric": list(numeric), **keys},
        "table_defaults": {"rows": 997, "dim": 4},
        "tables": {"user": {}, "tags": {"features": [{"column": "tags", **(tags or {})}]}},
        "model": {"interaction": "concat", "top": [8]},
        "optimizer": {"sparse": adagrad, "dense": adagrad},
        "train": {"batch": 64},
    }


def digest(folder, *args, **keys):
    return train(folder, config(*args, **keys))["state_digest"]


def plain_digest(folder, rows=ROWS, **keys):
    write(folder / "plain.csv", [plain(row) for row in rows])
    return digest(folder, "plain.csv", **keys)


def refusal(folder, *args, **keys):
    return train(folder, config(*args, **keys), status=2)["error"]


def init(folder, data, *flags, status=0):
    done = run("init", data, "--label=y", "--json", "--force", *flags, cwd=folder, status=status)
    result = json.loads(done.stdout)
    return {**result, "parsed": yaml.safe_load(result.get("yaml", "")), "stderr": done.stderr}


def drafted_digest(folder):
    return json.loads(run("train", "--json", "--set=device=cpu", cwd=folder).stdout)["state_digest"]


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    """The digest of `init` and `train` on the plain file."""
    folder = tmp_path_factory.mktemp("plain")
    write(folder / "log.csv", only(map(plain, ROWS), "y", "user", "price", "tags"))
    init(folder, "log.csv")
    return drafted_digest(folder)


BAGS = {
    "carets": (lambda tags: join(tags, "^"), {"separator": "^"}),
    "spaces": (lambda tags: join(tags, " "), {"separator": " "}),
    "commas": (lambda tags: join(tags, ","), {"separator": ","}),
    "tuples": (lambda tags: str(tuple(map(str, tags))), {"separator": ","}),
    "braces": (
        lambda t: "{" + join([*t, "NULL"], ",") + "}",
        {"separator": ",", "missing": ["NULL"]},
    ),
    "padded": (lambda tags: str([*tags, 0, 0, 0, 0, 0][:5]), {"missing": ["0"]}),
    "padded in front": (lambda tags: join([*[-1] * 5, *tags][-5:]), {"missing": ["-1"]}),
}


@pytest.mark.parametrize("name", BAGS)
def test_init_finds_the_keys_of_a_bag(tmp_path, drafted, name):
    spell, keys = BAGS[name]
    rows = [{**row, "tags": spell(row["tags"])} for row in ROWS]
    for data in ("log.csv", "log.parquet"):
        write(tmp_path / data, only(rows, "y", "user", "price", "tags"))
        result = init(tmp_path, data)
        assert result["parsed"]["tables"]["tags"]["features"] == [{"column": "tags", **keys}]
        assert drafted_digest(tmp_path) == drafted
    first = next(row["tags"] for row in ROWS if len(row["tags"]) > 1)
    assert f"is read as {join(map(repr, map(str, first)), ', ')}" in result["stderr"]


def test_each_column_has_its_own_separator_and_lookalikes_have_none(tmp_path):
    draw = random.Random(1)
    rows = [
        {
            "y": row["y"],
            "words": "[" + join((f"t{tag}" for tag in row["tags"]), ", ") + "]",
            "tokens": join((f"N{tag}" for tag in row["tags"]), " "),
            "pairs": join([draw.randrange(11, 31) for _ in range(draw.choice([1, 1, 2]))], ","),
            "price": f"{draw.randrange(100, 9999) / 100:g}".replace(".", ","),
            "range": draw.choice(["(0,10]", "[10,50)", "500+"]),
            "slots": join(draw.sample(["9:05", "12:30", "18:45", "20:15"], draw.randrange(1, 4))),
            "fields": join(f"tag:{tag}" for tag in row["tags"]),
        }
        for row in ROWS
    ]
    write(tmp_path / "log.csv", rows)
    parsed = init(tmp_path, "log.csv")["parsed"]
    assert {name: table.get("features") for name, table in parsed["tables"].items()} == {
        "words": [{"column": "words", "separator": ","}],
        "tokens": [{"column": "tokens", "separator": " "}],
        "pairs": [{"column": "pairs", "separator": ","}],
        **dict.fromkeys(["range", "slots", "fields"]),
    }
    assert [entry["column"] for entry in parsed["data"]["numeric"]] == ["price"]


def test_inline_weights(tmp_path):
    expected = plain_digest(tmp_path, tags={"weights": "dwell"})
    pairs = [dict(zip(row["tags"], row["dwell"], strict=True)) for row in ROWS]
    items = [[f"{tag}:{weight}" for tag, weight in bag.items()] for bag in pairs]
    for data, cells, keys in [
        ("log.csv", [join(bag) for bag in items], {}),
        ("log.csv", [json.dumps(bag) for bag in pairs], {"separator": ","}),
        ("log.parquet", items, {}),
    ]:
        write(tmp_path / data, [{**r, "tags": cell} for r, cell in zip(ROWS, cells, strict=True)])
        assert digest(tmp_path, data, {"weights": "inline", **keys}) == expected
        found = init(tmp_path, data)["parsed"]["tables"]["tags"]["features"]
        assert found == [{"column": "tags", "weights": "inline", **keys}]
    assert "is not id:weight" in refusal(tmp_path, "plain.csv", {"weights": "inline"})


def test_missing_tokens_keep_to_their_column(tmp_path):
    """u3 stays a user, 17 a tag, and 0 a price."""
    rows = [{**row, "price": [row["price"], "", 0][i % 3]} for i, row in enumerate(ROWS)]
    price = {"column": "price", "missing_flag": True}
    expected = plain_digest(tmp_path, rows, numeric=[price])
    spelt = [
        {**row, "tags": ["u3", *map(str, row["tags"]), "0"], "price": str(row["price"]) or "17.00"}
        for row in rows
    ]
    assert all(row["price"] != 17 for row in ROWS)
    for data in ("log.csv", "log.parquet"):
        write(tmp_path / data, spelt)
        keys = {"tags": {"missing": ["u3", 0]}, "numeric": [{**price, "missing": [17]}]}
        assert digest(tmp_path, data, **keys) == expected


def sparse(vector):
    indices = [i for i, value in enumerate(vector) if value != 0]
    if len(indices) == len(vector):
        return {"size": None, "indices": None, "values": vector}
    return {"size": len(vector), "indices": indices, "values": [vector[i] for i in indices]}


@pytest.mark.parametrize(
    "data, spell",
    [
        ("log.csv", str),
        ("log.csv", lambda vector: join(vector, " ")),
        ("log.parquet", lambda vector: "{" + join(vector, ",") + "}" if vector else None),
        ("log.parquet", lambda vector: vector or None),
        ("log.parquet", sparse),
        ("log.arrow", sparse),
    ],
)
def test_a_vector_is_its_elements(tmp_path, data, spell):
    flagged = [{**plain(row), **dict.fromkeys("abc", int(not row["vec"]))} for row in ROWS]
    write(tmp_path / "plain.csv", flagged)
    flags = [{"column": name, "transform": "none", "mean": 0, "deviation": 1} for name in "abc"]
    expected = digest(tmp_path, "plain.csv", numeric=[*VECTOR_PARTS, *flags, "price"])
    rows = [{**plain(row), "vec": spell(row["vec"])} for row in ROWS]
    write(tmp_path / data, only(rows, "y", "user", "vec", "price", "tags"))
    vector = {"column": "vec", "width": 3}
    assert digest(tmp_path, data, numeric=[{**vector, "missing_flag": True}, "price"]) == expected
    drafted_vector, price = init(tmp_path, data)["parsed"]["data"]["numeric"]
    assert drafted_vector == {**vector, "transform": "none"} and price["column"] == "price"
    message = refusal(tmp_path, data, numeric=[{**vector, "width": 2}])
    assert "column 'vec': the vector has" in message and "`width` is 2" in message


def test_vectors_alone_train(tmp_path):
    write(tmp_path / "log.parquet", only(ROWS, "y", "vec"))
    assert init(tmp_path, "log.parquet")["numeric"] == ["vec"]
    assert drafted_digest(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow"])
def test_a_file_may_lack_an_optional_column(tmp_path, suffix):
    blank = [{**row, "price": "", "tags": [], "dwell": []} for row in ROWS[:100]]
    expected = plain_digest(tmp_path, blank + ROWS[100:], tags={"weights": "dwell"})
    write(tmp_path / f"log/day1.{suffix}", only(ROWS[:100], "y", "user"))
    later = only(map(plain, ROWS[100:]), "price", "y", "user", "tags", "dwell")
    write(tmp_path / f"log/day2.{suffix}", later)
    price = {"column": "price", "optional": True}
    tags = {"weights": "dwell", "optional": True}
    assert digest(tmp_path, "log", tags, [price]) == expected
    assert "no column 'price'" in refusal(tmp_path, "log", tags)
    result = init(tmp_path, "log")
    [entry] = result["parsed"]["data"]["numeric"]
    assert entry.items() >= {**price, "missing_flag": True}.items()
    assert any("'tags' is not in 1 file" in warning for warning in result["warnings"])
    assert drafted_digest(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "orc"])
def test_partition_folders_are_columns(tmp_path, suffix):
    users = ["Zürich", "", "a/b=c 5%"]  # In the order of their folders.
    groups = [
        (y, user, price) for y in (0, 1) for user, price in zip(users, (3, 0.5, 7), strict=True)
    ]
    rows = []
    for i, (y, user, price) in enumerate(groups):
        own = ROWS[40 * i : 40 * i + 40]
        rows += [{**row, "y": y, "user": user, "price": price} for row in own]
        name = quote(user, safe="") or "__HIVE_DEFAULT_PARTITION__"
        folder = tmp_path / f"log/y={y}/tags=outer/n={i}/user={name}/price={price}"
        write(folder / f"part.{suffix}", only(map(plain, own), "tags"))
    expected = plain_digest(tmp_path, rows)
    assert train(tmp_path, config("log"), {"output": "run"})["state_digest"] == expected
    kept = read_rows(run("predict", "run", "log", "--keep=user,y", cwd=tmp_path).stdout)
    assert [(row["user"], int(row["y"])) for row in kept] == [(r["user"], r["y"]) for r in rows]
    run("convert", write_config(tmp_path, config("log")), "--out=fast", cwd=tmp_path)
    done = run("train", "fast/config.yaml", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["state_digest"] == expected
    result = init(tmp_path, "log")
    assert {"user", "tags"} <= set(result["tables"]) and "price" in result["numeric"]
    assert result["positive_share"] == 0.5


def test_an_address_has_partitions_too(tmp_path, monkeypatch):
    users = ["a/b", "c d"]
    rows = [{**row, "user": users[i // 120]} for i, row in enumerate(ROWS)]
    for i, suffix in enumerate(["csv", "parquet"]):
        own = only(map(plain, ROWS[120 * i : 120 * i + 120]), "y", "price", "tags")
        write(tmp_path / f"log/user={quote(users[i], safe='')}/part.{suffix}", own)
    with s3_store(monkeypatch) as store:
        assert digest(tmp_path, store.upload(tmp_path / "log")) == plain_digest(tmp_path, rows)


def lines(delimiter, separator="|", null="", header=True):
    cells = [[r["y"], r["user"], r["price"], join(r["tags"], separator) or null] for r in ROWS]
    return [join(row, delimiter) for row in [["y", "user", "price", "tags"]] * header + cells]


@pytest.mark.parametrize(
    "text, flags",
    [
        (lines("::"), []),
        (lines("§§"), ["--delimiter=§§"]),
        (lines("\x01", "\x02", "\\N", header=False), ["--columns=y,user,price,tags"]),
        ([f'"{i}"\t{line}' if i else line for i, line in enumerate(lines("\t", null='""'))], []),
    ],
    ids=["colons", "signs", "hive", "row names"],
)
def test_other_delimiters_and_row_names(tmp_path, drafted, text, flags):
    (tmp_path / "log").write_text("\n".join(text) + "\n", encoding="utf-8")
    init(tmp_path, "log", *flags)
    assert drafted_digest(tmp_path) == drafted


def test_unquoted_decimal_commas_are_no_row_names(tmp_path):
    text = "n,y,price\n" + "".join(f"{i},{i % 2},{i % 2},5\n" for i in range(50))
    (tmp_path / "log.csv").write_text(text)
    assert "line 2: the line has 4 cells" in init(tmp_path, "log.csv", status=2)["error"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONE])
def test_backslash_escapes(tmp_path, quoting):
    users = ['say "a, b" now', '"', "C:\\dir\\", "two\nlines", 'a,"b', "x\\,z", "plain"]
    rows = [{**row, "user": users[i % len(users)]} for i, row in enumerate(ROWS)]
    expected = plain_digest(tmp_path, rows)
    dialect = {"escapechar": "\\", "doublequote": False, "quoting": quoting}
    write_text(
        tmp_path / "log.csv", only(map(plain, rows), "user", "y", "price", "tags"), **dialect
    )
    assert digest(tmp_path, "log.csv", escape="\\") == expected
    assert init(tmp_path, "log.csv")["parsed"]["data"]["escape"] == "\\"


def test_an_escaped_quote_gets_a_hint(tmp_path):
    (tmp_path / "log.csv").write_text('y,user,price,tags\n1,u,2,"[\\"a\\",\\"b\\"]"\n')
    assert "set data.escape" in refusal(tmp_path, "log.csv")


def test_converted_data_notices_other_keys(tmp_path):
    write(tmp_path / "log.csv", [{**plain(row), "vec": row["vec"]} for row in ROWS])
    vector = {"column": "vec", "width": 3}
    written = config("log.csv", {"separator": "|"}, [vector])
    run("convert", write_config(tmp_path, written), "--out=fast", cwd=tmp_path)
    data = "fast/train.shoal"
    expected = train(tmp_path, written)["state_digest"]
    assert digest(tmp_path, data, {"separator": "|", "optional": True}, [vector]) == expected
    for tags, numeric in [
        ({"separator": "^"}, vector),
        ({"separator": "|", "missing": [11]}, vector),
        ({"separator": "|", "weights": "inline"}, vector),
        ({"separator": "|"}, {**vector, "width": 2}),
        ({"separator": "|"}, {**vector, "missing": [1]}),
    ]:
        assert "was converted with" in refusal(tmp_path, data, tags, [numeric])


def test_a_resume_refuses_another_separator(tmp_path):
    write(tmp_path / "log.csv", [plain(row) for row in ROWS])
    train(tmp_path, config("log.csv"), {"output": "run"})
    flags = ["--resume", *set_flags({"output": "run", "train.epochs": 2})]
    path = write_config(tmp_path, config("log.csv", {"separator": "1"}))
    assert "separator" in run("train", path, *flags, cwd=tmp_path, status=2).stderr
    run(
        "train", write_config(tmp_path, config("log.csv", {"optional": True})), *flags, cwd=tmp_path
    )


def test_init_reads_stored_types_as_training_does(tmp_path):
    draw = random.Random(2)
    columns = {
        "y": [[float(row["y"])] for row in ROWS],
        "user": [row["user"] for row in ROWS],
        "price": [[row["price"]] for row in ROWS],
        "tags": [row["tags"] for row in ROWS],
        "wait": pa.array([draw.randrange(60) * 10**6 for _ in ROWS], pa.duration("us")),
        "item_id": pa.array([2.0**24 + 2 * draw.randrange(20) for _ in ROWS], pa.float32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    result = init(tmp_path, "log.parquet")
    assert result["numeric"] == ["price", "wait"] and "separator" not in result["yaml"]
    assert result["left_out"] == {"item_id": "ids stored as floats"}
    assert drafted_digest(tmp_path)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"1 4:1 118:0.5\n0 15:1 120:1\n" * 9, "LIBSVM"),
        (struct.pack("<QI", 20, 0x12345678) + b"\n\x12" + bytes(22), "TFRecord"),
        (b"y,user,price,tags\n1,u,2,3\n0,u\0v,2,3\n", "line 3: the line has a zero byte"),
        (b'y,user,price,tags\n1,u,2,"[np.int64(3), np.int64(4)]"\n', "NumPy 2"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    assert cause in refusal(tmp_path, "log")

"""ORC and Arrow files from pyarrow give what the same table gives as Parquet."""

import datetime
import decimal
import json
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run
from typed_files import TABLE_WRITERS, digest, refusal, tiny_model, write_arrow, write_orc

NEW_WRITERS = {name: write for name, write in TABLE_WRITERS.items() if name != "parquet"}


def text(draw):
    return draw.choice(["", "a|b", " Zürich ", "17", "x" * 40, f"id{draw.randrange(99)}"])


def cents(draw):
    return decimal.Decimal(draw.randrange(-400, 400) * 25) / 100


def moment(draw):
    return datetime.datetime(1965, 1, 1) + datetime.timedelta(seconds=draw.randrange(2**31))


# A type, and how to draw one of its values.
IN_ALL_FORMATS = [
    (pa.bool_(), lambda draw: draw.random() < 0.5),
    (pa.int8(), lambda draw: draw.randrange(-128, 128)),
    (pa.int64(), lambda draw: draw.randrange(-(2**63), 2**63)),
    (pa.float32(), lambda draw: draw.choice([draw.random(), 3.0, float("nan")])),
    (pa.float64(), lambda draw: draw.gauss(0, 1e6)),
    (pa.string(), text),
    (pa.large_string(), text),
    (pa.binary(), lambda draw: draw.randbytes(1).hex().encode()),
    (pa.decimal128(20, 2), cents),
    (pa.date32(), lambda draw: moment(draw).date()),
    (pa.timestamp("us", "UTC"), moment),
]
NOT_IN_ORC = [
    (pa.uint32(), lambda draw: draw.randrange(2**32)),
    (pa.uint64(), lambda draw: draw.randrange(2**64)),
    (pa.float16(), lambda draw: draw.randrange(64) / 8),
    (pa.string_view(), text),
    (pa.binary(2), lambda draw: draw.randbytes(1).hex().encode()),
    (pa.decimal32(6, 2), cents),
    (pa.decimal256(50, 2), cents),
    (pa.date64(), lambda draw: moment(draw).date()),
    (pa.timestamp("s"), moment),
    (pa.duration("ms"), lambda draw: draw.randrange(10**6)),
    (pa.dictionary(pa.int8(), pa.string()), text),
    (pa.null(), lambda draw: None),
]
# From a type and a drawer of values: the same for a column, and the end of its member's name.
SHAPES = [
    lambda kind, one, few: (kind, one, ""),
    lambda kind, one, few: (pa.list_(kind), lambda: few(one), ""),
    lambda kind, one, few: (pa.large_list(kind), lambda: few(one), ""),
    lambda kind, one, few: (
        pa.struct({"other": pa.int8(), "id": kind}),
        lambda: {"other": 1, "id": one()},
        ".id",
    ),
    lambda kind, one, few: (
        pa.list_(pa.struct({"id": kind})),
        lambda: few(lambda: {"id": one()}),
        ".id",
    ),
    lambda kind, one, few: (
        pa.map_(pa.int8(), kind),
        lambda: list(enumerate(few(one))),
        ".value",
    ),
]


def random_table(seed, types):
    """Has each type once, in any shape and with nulls at each level. Also names most columns."""
    draw = random.Random(seed)
    rows = draw.choice([700, 4500])

    def or_null(value):
        return lambda: None if draw.random() < 0.2 else value()

    def few(one):
        return [one() for _ in range(draw.randrange(4))]

    columns, names = {}, []
    for i, (kind, value) in enumerate(draw.sample(types, len(types))):
        # pyarrow cannot write string views in a struct to Parquet.
        shapes = SHAPES[:3] if kind == pa.string_view() else SHAPES
        kind, cell, ending = draw.choice(shapes)(kind, or_null(lambda f=value: f(draw)), few)
        columns[f"c{i}"] = pa.array([or_null(cell)() for _ in range(rows)], kind)
        if i % 5 != 1:
            names.append(f"c{i}{ending}")
    columns["x"] = [or_null(draw.random)() for _ in range(rows)]
    columns["label"] = [draw.randrange(2) for _ in range(rows)]
    return pa.table(columns), names, draw


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", NEW_WRITERS)
def test_a_random_table_gives_the_model_that_it_gives_as_parquet(tmp_path, layout, seed):
    types = IN_ALL_FORMATS + ([] if layout == "orc" else NOT_IN_ORC)
    table, names, draw = random_table(f"{layout} {seed}", types)
    pq.write_table(table, tmp_path / "a.parquet")
    options = {"compression": [None, "zstd", "lz4"][seed], "rows": draw.choice([97, 1500, 9999])}
    NEW_WRITERS[layout](table, tmp_path / "table", **options)
    config = tiny_model({"numeric": ["x"]}, {"all": {"features": names}}, rows=100003)
    config["train"]["batch"] = 512
    assert digest(tmp_path, config, "table") == digest(tmp_path, config, "a.parquet")


def test_arrow_has_further_kinds_of_lists_and_dictionaries(tmp_path):
    ids = [uuid.UUID(int=3**i) for i in (1, 40, 80)]
    parts = [
        {
            "label": [0, 1, 1],
            "pair": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2)),
            "view": pa.ListViewArray.from_arrays([1, 0, 0], [2, 0, 3], ["a", "b", "c"]),
            "key": pa.array([key.bytes for key in ids], pa.uuid()),
            "word": pa.array(words).dictionary_encode(),
        }
        for words in (["x", "y", "x"], ["z", None, "x"])  # A stream replaces its dictionary.
    ]
    write_arrow(pa.concat_tables(map(pa.table, parts)), tmp_path / "a.arrows", stream=True)
    cells = [f"0,1|2,b|c,{ids[0]}", f"1,,,{ids[1]}", f"1,3,a|b|c,{ids[2]}"] * 2
    lines = [
        f"{row},{word}\n" for row, word in zip(cells, ["x", "y", "x", "z", "", "x"], strict=True)
    ]
    (tmp_path / "a.csv").write_text("label,pair,view,key,word\n" + "".join(lines))
    config = tiny_model({}, ["pair", "view", "key", "word"])
    assert digest(tmp_path, config, "a.arrows") == digest(tmp_path, config, "a.csv")


@pytest.mark.parametrize("layout", NEW_WRITERS)
def test_bad_values_and_damage_are_named(tmp_path, layout):
    path = tmp_path / ("a.orc" if layout == "orc" else "a.arrow")
    config = tiny_model({"train": path.name, "shuffle": 0}, ["id"])
    for change, message in [
        ({"label": [0, 1, 2]}, f"{path.name}, row 3, column 'label': the label is '2'"),
        ({"id": [[[1]], [], []]}, "column 'id' holds lists of lists"),
        ({"id": [[], [0] * 1_000_001, []]}, "column 'id': the bag has more than the limit"),
    ]:
        NEW_WRITERS[layout](pa.table({"label": [0, 1, 1], "id": [1, 2, 3], **change}), path, rows=2)
        assert message in refusal(tmp_path, config)

    NEW_WRITERS[layout](pa.table({"label": [0, 1] * 500, "id": ["ab"] * 1000}), path)
    whole = path.read_bytes()
    damaged = [b"", whole[:5], whole[:-30], whole[:100] + whole[-900:]]
    if layout != "orc":  # Which has no offsets.
        offset = (2 * 700).to_bytes(4, "little")
        assert whole.count(offset) == 1
        damaged.append(whole.replace(offset, (2**30).to_bytes(4, "little")))
    if layout == "arrows":
        damaged.append(whole + whole)
    for data in damaged:
        path.write_bytes(data)
        message = refusal(tmp_path, config)
        assert path.name in message and "cut off, damaged or not " in message
    path.write_bytes(whole)
    assert "set data.format to auto" in refusal(tmp_path, config, {"data.format": "csv"})


def test_orc_is_read_without_its_row_indexes(tmp_path):
    """ORC's library crashes on an index without entries."""
    write_orc(pa.table({"id": [1, 2], "label": [0, 1]}), tmp_path / "a.orc")
    whole = (tmp_path / "a.orc").read_bytes()
    assert whole[:4] == b"ORC\x0a"  # The tag of the first index's first entry.
    (tmp_path / "b.orc").write_bytes(b"ORC\x2a" + whole[4:])
    config = tiny_model({}, ["id"])
    assert digest(tmp_path, config, "b.orc") == digest(tmp_path, config, "a.orc")


def test_text_may_start_with_the_letters_orc(tmp_path):
    (tmp_path / "a").write_text("ORC\tlabel\n1\t0\n2\t1\n")
    write_orc(pa.table({"ORC": [1, 2], "label": [0, 1]}), tmp_path / "b")
    config = tiny_model({}, ["ORC"])
    assert digest(tmp_path, config, "a") == digest(tmp_path, config, "b")


@pytest.mark.parametrize("name", ["a.orc", "a.feather", "a.arrows", "a.jsonl", "a.json"])
def test_every_command_reads_a_folder_as_it_reads_parquet(tmp_path, name):
    draw = random.Random(1)
    rows = [
        {
            "label": int(draw.random() < 0.2 + 0.1 * (i % 7)),
            "price": draw.randrange(1000) / 8,
            "user": {"id": f"u{i % 7}"},
            "tags": draw.sample(["a", 'b"c', "d,e"], draw.randrange(3)),
        }
        for i in range(400)
    ]
    results = []
    for file in ("a.parquet", name):
        (data := tmp_path / file / "data").mkdir(parents=True)
        if "json" in file:
            (data / file).write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            layout = file[2:].replace("feather", "arrow")
            TABLE_WRITERS[layout](pa.Table.from_pylist(rows), data / file)
        folder, cpu = data.parent, "--set=device=cpu"
        drafted = run("init", "data", "--label=label", "--json", cwd=folder).stdout
        run("plan", "shoal.yaml", cpu, cwd=folder)
        trained = run("train", "shoal.yaml", cpu, "--set=output=run", "--json", cwd=folder).stdout
        run("convert", "shoal.yaml", "--out=fast", cwd=folder)
        results.append(
            (
                [json.loads(drafted)[key] for key in ("rows", "numeric", "tables", "left_out")],
                json.loads(trained)["state_digest"],
                (folder / "fast/train.shoal").read_bytes(),
                run("predict", "run", "data", "--keep=user.id,tags", cpu, cwd=folder).stdout,
            )
        )
    assert results[0] == results[1]

"""JSON Lines gives the model that the same values give as CSV, however each line spells them."""

import csv
import json
import random

import pyarrow as pa
import pytest
from programs import run, train
from scoring import read_rows
from typed_files import digest, refusal, tiny_model, write_parquet

FEATURES = ["id", "user.name", {"column": "seen.item", "weights": "seen.share"}, "tags"]


def random_rows(seed, count):
    """Yields a JSON line and the CSV cells of the same values."""
    draw = random.Random(seed)
    for _ in range(count):
        label, x = draw.randrange(2), draw.choice([None, 3, -0.25, 1e-7, 1e22])
        number = draw.choice([None, 17, -4, 2**53 + 1, 2**64 - 1, 2**70 + 1])
        name = draw.choice([None, "Zürich", 'a "b"\\', "NaN", "😀", " c "])
        seen = [(draw.randrange(9), draw.randrange(1, 9) / 4) for _ in range(draw.randrange(3))]
        tags = draw.sample([7, "x", "d, e", 'q"\\', True], draw.randrange(4))
        as_float = [float(number)] if number in (17, -4) else []
        row = {
            "label": draw.choice([label, bool(label), float(label), str(label)]),
            "x": draw.choice([None, float("nan")] if x is None else [x, str(x)]),
            "id": None if number is None else draw.choice([number, str(number), *as_float]),
            "user": {"name": name, "other": [[1], {}]} if name else draw.choice([None, {}]),
            "seen": [{"item": item, "share": share} for item, share in seen],
            "tags": draw.choice([tags, [None, *tags], "|".join(map(str, tags))]),
            "unused": draw.choice([1, "id", [1, "a", [2]], {"id": 5}, float("-inf")]),
        }
        keys = [key for key in row if row[key] is not None or draw.random() < 0.5]
        draw.shuffle(keys)
        line = json.dumps({key: row[key] for key in keys}, ensure_ascii=draw.random() < 0.5)
        bags = [[item for item, _ in seen], [share for _, share in seen], tags]
        yield line, [label, x, number, name, *("|".join(map(str, bag)) for bag in bags)]


@pytest.mark.parametrize(
    "seed, name, codec", [(0, "a.jsonl", None), (1, "a.ndjson.gz", "gzip"), (2, "a", "zstd")]
)
def test_random_lines_give_the_model_of_their_cells(tmp_path, seed, name, codec):
    lines, cells = zip(*random_rows(seed, 3000), strict=True)
    with pa.output_stream(tmp_path / name, compression=codec) as file:
        file.write(("\ufeff" * (seed % 2) + ["\n", "\r\n", "\n\n "][seed].join(lines)).encode())
    with open(tmp_path / "a.csv", "w", newline="") as file:
        header = ["label", "x", "id", "user.name", "seen.item", "seen.share", "tags"]
        csv.writer(file).writerows([header, *cells])
    numeric = [{"column": "x", "missing_flag": True}]
    config = tiny_model({"numeric": numeric}, {"all": {"features": FEATURES}}, rows=100003)
    config["train"]["batch"] = 256
    assert digest(tmp_path, config, name) == digest(tmp_path, config, "a.csv")


GOOD = '{"label": 1, "id": 5}'
BAD_LINES = {
    '{"label": 1, "id": 5': "the line is not valid JSON near byte 21: unexpected end of input",
    GOOD + GOOD: "the line is not valid JSON near byte 22",
    GOOD + "\0": "the line has a zero byte",
    "[1, 5]": "the line is not a JSON object",
    ",,": "the line is not valid JSON",
    '{"label": 1, "id": 5, "id": 6}': "the line has the key 'id' twice",
    '{"label": 1, "id": {"a": 5}}': "'id' holds an object; name one of its members",
    '{"label": 1, "id": [[5]]}': "'id' holds lists of lists",
    '{"label": 1, "other": ' + "[" * 5000: "the line nests more than the limit of 1000",
    '{"id": 5}': "column 'label': the label is empty",
}


def test_a_bad_line_is_named_and_is_alone_bad(tmp_path):
    config = tiny_model({"train": "a.jsonl"}, ["id"])
    for line, message in BAD_LINES.items():
        (tmp_path / "a.jsonl").write_text(f"{GOOD}\n\n{line}\n{GOOD}\n")
        error = refusal(tmp_path, config)
        assert "a.jsonl, line 3" in error and message in error

    good = [json.dumps({"label": i % 2, "id": i, "n": i}) for i in range(len(BAD_LINES))]
    (tmp_path / "good.jsonl").write_text("\n".join(good))
    (tmp_path / "a.jsonl").write_text(
        "".join(f"{a}\n{b}\n" for a, b in zip(BAD_LINES, good, strict=True))
    )
    extra = {"data.bad_rows": "skip", "checkpoint.enabled": True, "output": "run"}
    assert train(tmp_path, config, extra)["skipped_rows"] == len(BAD_LINES)
    mixed, alone = (
        read_rows(run("predict", "run", name, "--keep=n", "--set=device=cpu", cwd=tmp_path).stdout)
        for name in ("a.jsonl", "good.jsonl")
    )
    assert mixed[1::2] == alone
    assert {row["prediction"] for row in mixed[:-2:2]} == {""}  # The last lacks only its label.


@pytest.mark.parametrize(
    "text, overrides, message",
    [
        (json.dumps([json.loads(GOOD)] * 3), {}, "this is one JSON array"),
        (json.dumps([json.loads(GOOD)] * 3, indent=2), {}, "this is one JSON array"),
        (json.dumps(json.loads(GOOD), indent=2), {}, "an object over several lines"),
        (GOOD.replace("id", "idd"), {}, "there is no column 'id'; did you mean 'idd'?"),
        (GOOD, {"data.format": "csv"}, "this is JSON; set data.format to auto"),
        ("label,id\n1,5\n", {"data.format": "jsonl"}, "line 1: the line is not valid JSON"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, text, overrides, message):
    (tmp_path / "a").write_text(text)
    assert message in refusal(tmp_path, tiny_model({"train": "a"}, ["id"]), overrides)


def test_a_list_is_whole_items_a_vector_or_one_number_as_in_parquet(tmp_path):
    rows = [
        {"label": [1], "x": [2.5], "v": [1, 2.5], "bag": ["a^b", "c", None], "kv": ["a:0.5"]},
        {"label": [0], "x": [], "v": None, "bag": [], "kv": ["b:2", "c:1"]},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write_parquet(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    features = [{"column": "bag", "separator": "^"}, {"column": "kv", "weights": "inline"}]
    numeric = ["x", {"column": "v", "width": 2}]
    config = tiny_model({"numeric": numeric}, {"all": {"features": features}})
    assert digest(tmp_path, config, "a.jsonl") == digest(tmp_path, config, "a.parquet")


def test_an_optional_key_may_first_occur_late_and_a_folder_may_be_a_column(tmp_path):
    rows = [{"label": i % 2, "id": i % 9, "note": "x" * 4000} for i in range(600)]
    rows[-1]["rare"] = "r"
    (folder := tmp_path / "logs/day=3").mkdir(parents=True)
    (folder / "part-0.json").write_text("\n".join(map(json.dumps, rows)))
    lines = [f"{row['label']},{row['id']},{row.get('rare', '')},3\n" for row in rows]
    (tmp_path / "a.csv").write_text("label,id,rare,day\n" + "".join(lines))
    strict = tiny_model({"train": "logs"}, ["id", "rare"])
    assert "needs `optional: true`" in refusal(tmp_path, strict)
    features = ["id", "day", {"column": "rare", "optional": True}]
    config = tiny_model({}, {"all": {"features": features}})
    assert digest(tmp_path, config, "logs") == digest(tmp_path, config, "a.csv")

"""Turns records of raw text into a model's inputs, by the `model` object of its manifest."""

import csv
import re
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Record = dict[str, str]
Json = dict[str, Any]

MISSING = {"", "na", "n/a", "nan", "null", "none"}


class Bags(NamedTuple):
    ids: NDArray[np.int64]  # Table rows, bag after bag.
    lengths: NDArray[np.int64]  # One for each record.
    weights: Floats | None  # One for each id.


def read_records(path: str) -> list[Record]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def table_row(text: str, rows: int, rule: str = "hash") -> int:
    text = text.strip(" \t")
    if re.fullmatch(r"-?[0-9]+\.0", text):  # pandas writes 42 as 42.0.
        text = text[:-2]
    if rule == "hash":
        return xxhash.xxh3_64_intdigest(text.encode()) % rows
    if rule == "index" and not 0 <= int(text) < rows:
        raise ValueError(f"id {text} is outside a table of {rows} rows")
    return int(text) % rows


def number(cell: str) -> float:
    return float({"true": "1", "false": "0"}.get(cell.strip().lower(), cell))


def raw_numeric(model: Json, records: list[Record]) -> Floats:
    """[records, numeric columns], before their transforms, with NaN for a missing value."""
    cells = [r[numeric["column"]] for r in records for numeric in model["numeric"]]
    tokens = model.get("missing", [])
    values = [
        np.nan if cell.strip().lower() in MISSING or cell.strip() in tokens else number(cell)
        for cell in cells
    ]
    return np.array(values, np.float32).reshape(len(records), len(model["numeric"]))


def feature_bags(model: Json, feature: Json, records: list[Record]) -> Bags:
    def split(column: str) -> list[list[str]]:
        cells = (record[column].split(model["list_separator"]) for record in records)
        return [[item for item in cell if item.strip(" \t")] for cell in cells]

    bags = split(feature["column"])
    tokens = model.get("missing", [])
    present = [[item.strip(" \t") not in tokens for item in bag] for bag in bags]
    kept = list(chain(*present))
    ids = [table_row(id_, feature["rows"], feature["ids"]) for id_ in compress(chain(*bags), kept)]
    lengths = [sum(bag) for bag in present]
    weights = None
    if feature["weights"] is not None:
        lists = split(feature["weights"])
        if list(map(len, lists)) != list(map(len, bags)):
            raise ValueError(f"{feature['weights']} needs one weight for each id")
        weights = np.array([float(item) for item in compress(chain(*lists), kept)], np.float32)
    return Bags(np.array(ids, np.int64), np.array(lengths, np.int64), weights)

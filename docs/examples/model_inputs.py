"""Turns records of raw text into a model's inputs, by the `model` object of its manifest.

It reads fewer spellings than Shoal does, and raises ValueError on the others.
"""

import csv
import re
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import xxhash
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Keys = NDArray[np.uint64]
Record = dict[str, str]
Json = dict[str, Any]

NO_ROW = -1
MISSING = {"", "na", "n/a", "nan", "null", "none"}
DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Such as [deleted], which is one id. Shoal takes other text in brackets for a list.
WORD_IN_BRACKETS = re.compile(r"\[(?!nan|NaN|None|null)[A-Za-z][^,]*\]")


class Bags(NamedTuple):
    ids: NDArray[np.int64]  # Table rows, bag after bag. NO_ROW for an id that has none.
    lengths: NDArray[np.int64]  # One for each record.
    weights: Floats | None  # One for each id.


def fold(name: str) -> str:
    return re.sub('[- _"\t\n\xa0\ufeff]', "", name).lower()


def check_row(cells: list[str], header: list[str], names: set[str], quoted: bool) -> None:
    if len(cells) != len(header):
        raise ValueError(f"{len(cells)} cells, but the header has {len(header)}")
    if not "".join(cells).strip(' \t"\x1a'):
        raise ValueError("a row of empty cells")
    if len(names & set(map(fold, cells))) > len(names) / 2:
        raise ValueError("a second header")
    for cell in cells:
        if "\0" in cell or cell.startswith("\ufeff"):
            raise ValueError("a zero byte or a byte-order mark")
        if quoted and re.match('[ \t]+"', cell):
            raise ValueError("spaces before a quote")
        lines = re.split("[\r\n]+", cell)
        if len(lines) > 1 and 2 * cell.count(",") >= (len(lines) - 1) * (len(header) - 1) > 0:
            raise ValueError("a quoted cell whose lines may be rows")


def partitions(path: str) -> Record:
    """The columns of folders such as day=3/."""
    pairs = (folder.partition("=") for folder in Path(path).absolute().parent.parts)
    found = {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}
    return {
        name: "" if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in found.items()
    }


def keep_other_backslashes(line: str) -> str:
    """Python drops a backslash before any character, and Shoal only before these."""
    return re.sub(r'(\\[\\",\r\n])|\\', lambda match: match[1] or "\\\\", line)


def read_records(path: str, model: Json | None = None) -> list[Record]:
    """UTF-8 text with commas and a header."""
    quoted = model is None or model.get("quote") != "none"
    escape = model.get("escape") if model else None
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(
            map(keep_other_backslashes, file) if escape else file,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            escapechar=escape,
        )
        try:
            rows = filter(None, reader)
            header = [name.strip(" \t") for name in next(rows, [])]
            names = {fold(name) for name in header if name}
            if not header or len(set(filter(None, header))) < sum(map(bool, header)):
                raise ValueError("no header, or one that names a column twice")
            shared = {k: v for k, v in partitions(path).items() if fold(k) not in names}
            records = []
            for cells in rows:
                check_row(cells, header, names, quoted)
                records.append(shared | dict(zip(header, cells, strict=True)))
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    return records


def cell_text(record: Record, column: str, optional: bool = False) -> str:
    if column not in record:
        if optional and not {fold(column), fold(column) + ".values"} & set(map(fold, record)):
            return ""
        raise ValueError(f"there is no column {column!r} among {list(record)}")
    return re.sub("\r\n?", "\n", record[column]).strip(" \t")


def id_text(text: str) -> str:
    text = text.strip(" \t")
    return text[:-2] if re.fullmatch(r"-?[0-9]+\.0", text) else text  # pandas writes 42 as 42.0.


def id_key(text: str) -> int:
    return xxhash.xxh3_64_intdigest(id_text(text).encode())


def keyed_rows(ids: list[str], keys: Keys) -> NDArray[np.int64]:
    """Row i of a keyed table belongs to keys[i], and those rise."""
    wanted = np.array([id_key(text) for text in ids], np.uint64)
    first, end = np.searchsorted(keys, wanted, "left"), np.searchsorted(keys, wanted, "right")
    return np.where(first < end, first, NO_ROW).astype(np.int64)


def table_row(text: str, rows: int, rule: str = "hash") -> int:
    if rule == "hash":
        return id_key(text) % rows
    text = id_text(text)
    if not re.fullmatch(r"[-+]?[0-9]+", text) or abs(int(text)) >= 2**64:
        raise ValueError(f"id {text!r} is not an integer of 64 bits")
    if rule == "index" and not 0 <= int(text) < rows:
        raise ValueError(f"id {text} is outside a table of {rows} rows")
    return int(text) % rows


def number(text: str) -> float:
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    if not DECIMAL.fullmatch(text) or abs(float(text)) > float(np.finfo(np.float32).max):
        raise ValueError(f"{text!r} is not a plain number that a 32-bit float can hold")
    return float(text)


def missing_tokens(model: Json, column: Json) -> set[str]:
    return {id_text(token) for token in model.get("missing", []) + column.get("missing", [])}


def without_brackets(cell: str) -> str:
    if len(cell) < 2 or cell[0] + cell[-1] not in ("[]", "{}", "()"):
        return cell
    if re.search(r"""[][{}()'"\n]|\.\.\.""", cell[1:-1]):
        raise ValueError(f"{cell!r} has quotes, brackets, line breaks or dots between its brackets")
    return cell[1:-1]


def numeric_input(model: Json, column: Json, records: list[Record]) -> list[float]:
    tokens = missing_tokens(model, column)
    # -999 among the tokens also stands for -999.00.
    numbers = {float(t) for t in tokens if DECIMAL.fullmatch(t) and t[-1].isdigit()}

    def is_missing(text: str) -> bool:
        return text.lower() in MISSING or id_text(text) in tokens

    def element(cell: str) -> str:
        inside = without_brackets(cell)
        separator = next((s for s in (model["list_separator"], ";", ",") if s in inside), " ")
        items = inside.split(separator) if separator.strip() else inside.split()
        if items and len(items) != column["width"]:
            raise ValueError(f"column {column['column']!r}: {cell!r} is not {column['width']} wide")
        return str(items[column["element"]]).strip() if items else ""

    def value(cell: str) -> float:
        text = element(cell) if "width" in column and not is_missing(cell) else cell
        is_listed = DECIMAL.fullmatch(text) and text[-1].isdigit() and float(text) in numbers
        return np.nan if is_listed or is_missing(text) else number(text)

    return [value(cell_text(r, column["column"], "optional" in column)) for r in records]


def raw_numeric(model: Json, records: list[Record]) -> Floats:
    """[records, numeric inputs], before their transforms, with NaN for a missing value."""
    columns = [numeric_input(model, column, records) for column in model["numeric"]]
    return np.array(columns, np.float32).reshape(len(columns), len(records)).T.copy()


def feature_bags(
    model: Json, feature: Json, records: list[Record], keys: Keys | None = None
) -> Bags:
    """`keys` are those of the feature's table, if that is keyed."""
    tokens = missing_tokens(model, feature)
    separator = feature.get("separator", model["list_separator"])

    def split(record: Record, column: str) -> list[str]:
        cell = cell_text(record, column, "optional" in feature)
        if id_text(cell) in tokens:  # It may have the separator in it, as N/A may.
            return [cell]
        if "separator" in feature:
            cell = without_brackets(cell)
        elif cell.startswith("[") and cell.endswith("]") and not WORD_IN_BRACKETS.fullmatch(cell):
            raise ValueError(f"column {column!r}: {cell!r} is a list; write it as a{separator}b")
        items = (item.strip(" \t") for item in cell.split(separator))
        return [item for item in items if item]

    bags = [split(record, feature["column"]) for record in records]
    lists = None
    if feature["weights"] == "inline":
        pairs = [[i.rpartition(":") for i in bag if id_text(i) not in tokens] for bag in bags]
        bags = [[id_ for id_, _, _ in bag] for bag in pairs]
        lists = [[weight.strip(" \t") for _, _, weight in bag] for bag in pairs]
        if not all(chain(*bags)):
            raise ValueError(f"{feature['column']} needs id:weight in each item")
    elif feature["weights"] is not None:
        lists = [split(record, feature["weights"]) for record in records]
        if list(map(len, lists)) != list(map(len, bags)):
            raise ValueError(f"{feature['weights']} needs one weight for each id")
    present = [[id_text(item) not in tokens for item in bag] for bag in bags]
    kept = list(chain(*present))
    ids = list(compress(chain(*bags), kept))
    if feature["ids"] != "key":
        rows = np.array([table_row(id_, feature["rows"], feature["ids"]) for id_ in ids], np.int64)
    elif keys is None:
        raise ValueError(f"table {feature['table']!r} is keyed, and its keys were not given")
    else:
        rows = keyed_rows(ids, keys)
    lengths = [sum(bag) for bag in present]
    weights = None
    if lists is not None:
        weights = np.array([number(item) for item in compress(chain(*lists), kept)], np.float32)
    return Bags(rows, np.array(lengths, np.int64), weights)


def last_ids(feature: Json, bags: Bags) -> Bags:
    """What a max_length leaves of each bag. A next_item task needs one id more."""
    if "max_length" not in feature:
        return bags
    most = feature["max_length"] + feature.get("keeps_target", False)
    kept = np.arange(len(bags.ids)) >= np.repeat(np.cumsum(bags.lengths) - most, bags.lengths)
    weights = None if bags.weights is None else bags.weights[kept]
    return Bags(bags.ids[kept], np.minimum(bags.lengths, most), weights)

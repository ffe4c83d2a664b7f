"""Reads local CSV, Parquet and Arrow files batch by batch, for the work that is done in Python."""

import contextlib
import glob
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

_NO_DATA = re.compile(
    r"^[._]|^(readme|license)(\.|$)|~$|\.(json|ya?ml|md|crc|md5|sha256|part|partial|tmp)$", re.I
)
# The spellings that a number keeps. Other digits, such as 007 or 623049e6, are ids.
_INTEGER = r"^(0|-?[1-9]\d*)$"
_FRACTION = r"^-?((0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d+)?)?|\d[eE][-+]\d+)$"


class Files:
    """Files, folders and globs as one table. Folders named COLUMN=VALUE add a column."""

    def __init__(self, patterns: list[str]) -> None:
        self.paths = [path for pattern in patterns for path in _find(pattern)]
        self._texts: set[str] = set()  # The columns to which some file gives no type.
        self._typed: set[str] = set()
        schemas = []
        for path in self.paths:
            with _reading(path):
                schema = _open(path).schema
            for name in schema.names:
                if schema.names.count(name) > 1:
                    raise ValueError(f"{path}: several columns are named {name!r}; rename them")
            (self._texts if _format(path) == "csv" else self._typed).update(schema.names)
            for name in [name for name in _partitions(path) if name not in schema.names]:
                schema = schema.append(pa.field(name, pa.string()))
                self._texts.add(name)
            schemas.append(schema)
        try:
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as cause:
            raise ValueError(f"the files' columns have different types: {cause}") from None

    def read(self) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def find_numbers(self, ids: Collection[str]) -> None:
        """Reads the files, and types the untyped columns that hold only numbers."""
        kinds = {
            name: [pa.int64()] if name in ids else [pa.int64(), pa.float64()]
            for name in self._texts - self._typed
        }
        for batch in self._batches() if kinds else ():
            for name, possible in kinds.items():
                kinds[name] = [kind for kind in possible if _holds(batch[name], kind)]
        self.schema = pa.schema(
            [
                field.with_type(kinds[field.name][0]) if kinds.get(field.name) else field
                for field in self.schema
            ],
            self.schema.metadata,
        )

    def _batches(self) -> Iterator[Any]:
        for path in self.paths:
            partitions = _partitions(path)
            with _reading(path):
                for batch in _open(path):
                    columns = [
                        batch[name]
                        if name in batch.schema.names
                        else pa.repeat(partitions.get(name), len(batch))
                        for name in self.schema.names
                    ]
                    yield pa.record_batch(columns, schema=self.schema)


def _holds(texts: Any, kind: Any) -> bool:
    fits = pc.match_substring_regex(texts, _INTEGER if kind == pa.int64() else _FRACTION)
    if not pc.all(fits, min_count=0).as_py():
        return False
    try:
        texts.cast(kind)
    except pa.ArrowInvalid:  # It is too large.
        return False
    return True


def _find(pattern: str) -> list[Path]:
    if re.match(r"\w+://", pattern):
        raise ValueError("only the engine reads object stores; load the data into a frame first")
    if os.path.isfile(pattern):
        return [Path(pattern)]
    matches = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)
    found = {
        path
        for match in map(Path, matches)
        if os.path.isdir(pattern) or not _is_side_match(match, Path(pattern))
        for path in _below(match)
    }
    if not found:
        raise ValueError(f"{pattern}: there is no such file, or no data in it")
    return sorted(found, key=_natural_order)


def _is_side_match(match: Path, pattern: Path) -> bool:
    return any(_NO_DATA.search(part) for part in match.parts if part not in pattern.parts)


def _below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        if not path.is_file() or path.stat().st_size > 0:
            yield path
        return
    if any((path / log).exists() for log in ("_delta_log", ".hoodie")) or any(
        path.glob("metadata/*.metadata.json")
    ):
        raise ValueError(f"{path}: a Delta Lake, Hudi or Iceberg table keeps replaced files")
    for entry in path.iterdir():
        if not _NO_DATA.search(entry.name):
            yield from _below(entry)


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _partitions(path: Path) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in path.parent.parts if "=" in folder[1:]]
    return {
        unquote(name): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
        for name, value in pairs
    }


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as cause:
        raise ValueError(f"{path}: cannot read it as CSV, Parquet or Arrow: {cause}") from None


def _format(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PAR1") or path.suffix == ".parquet":
        return "parquet"
    return "arrow" if start == b"ARROW1\0\0" else "csv"


def _open(path: Path) -> Any:
    kind = _format(path)
    if kind == "csv":
        return _open_csv(path)
    source = pa.OSFile(str(path))
    if kind == "arrow":
        file = pa.ipc.open_file(source)
        batches = map(file.get_batch, range(file.num_record_batches))
        return pa.RecordBatchReader.from_batches(file.schema, batches)
    file = pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


def _open_csv(path: Path) -> Any:
    with pa.input_stream(path) as stream:
        head = stream.read(1 << 20).lstrip(b"\r\n")
    header = re.split(rb"[\r\n]", re.sub(rb'"[^"]*"', b"x", head), maxsplit=1)[0]
    if header.startswith(b"{"):
        raise ValueError(f"{path}: only the engine reads JSON; load the data into a frame first")
    delimiter = max(",\t;|", key=lambda mark: header.count(mark.encode()))
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    reading = pyarrow.csv.ReadOptions(use_threads=False)
    with pyarrow.csv.open_csv(path, reading, parsing) as first:
        types = dict.fromkeys(first.schema.names, pa.string())
    as_text = pyarrow.csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True
    )
    return pyarrow.csv.open_csv(path, reading, parsing, as_text)

"""Gives each row of an event log the items that its user had before."""

import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from shoal import _frames

if TYPE_CHECKING:
    import pyarrow

_HISTORY = "history"
_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 32 << 20
_MOST_ITEMS_AT_ONCE = 1 << 21


@overload
def histories(
    events: _frames.Data,
    user: str = "user",
    item: str = "item",
    time: str = "ts",
    length: int = 100,
    out: None = None,
) -> "pyarrow.Table": ...


@overload
def histories(
    events: _frames.Data,
    user: str = "user",
    item: str = "item",
    time: str = "ts",
    length: int = 100,
    *,
    out: _frames.Path,
) -> None: ...


def histories(
    events: _frames.Data,
    user: str = "user",
    item: str = "item",
    time: str = "ts",
    length: int = 100,
    out: _frames.Path | None = None,
) -> "pyarrow.Table | None":
    """Adds the column `history`: the user's last `length` items from earlier times, oldest first.

    `events` is a frame, or CSV, Parquet or Arrow files. Its rows and columns stay as they are.
    Events at one time do not see each other. An event without a user or a time gets an empty
    history, and is in no other. The result is an Arrow table. With `out` it is written to that
    Parquet file instead, and the log may be larger than the memory.
    """
    import pyarrow as pa

    from shoal._event_keys import value_type
    from shoal._event_order import open_database, sort_events

    if operator.index(length) < 1:
        raise ValueError(f"length must be 1 or more, not {length}")
    target = None if out is None else _check_target(out, events)
    beside = None if target is None else target.parent
    with tempfile.TemporaryDirectory(prefix=".shoal-histories-", dir=beside) as scratch:
        folder = Path(scratch)
        names = {"user": str(user), "item": str(item), "time": str(time)}
        schema, read = _open_log(events, names, None if target is None else folder / "log")
        items_type = value_type(schema.field(names["item"]).type)
        result = schema.append(pa.field(_HISTORY, pa.list_(items_type)))
        with open_database(folder) as database:
            items, spans = sort_events(database, _keys(read(), schema, **names), folder)
            tables = _join(_rebatch(read(), schema), spans, items, min(length, 1 << 62), result)
            if target is None:
                return pa.concat_tables([pa.Table.from_batches([], result), *tables])
            _write(tables, result, folder / "out", target)
    return None


def _check_target(out: _frames.Path, events: Any) -> Path:
    from shoal._files import Files

    if "://" in os.fspath(out):
        raise ValueError("out must be a path on a file system")
    target = Path(out).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"out: {out} is a folder or a device; name a Parquet file")
    if target.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise ValueError(f"out: {out} would hold Parquet; end the name in .parquet")
    if _frames.is_paths(events):
        patterns = _frames.as_paths(events)
        inputs: list[_frames.Path] = [*patterns, *Files(patterns).paths]
    else:  # A pyarrow dataset has these. In pandas it may be a column.
        inputs = events.files if hasattr(type(events), "files") else []
    for path in filter(os.path.exists, inputs):
        if any(place.exists() and place.samefile(path) for place in [target, *target.parents]):
            raise ValueError(f"out: {out} is the input {path}, or inside it; choose another place")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _open_log(
    events: _frames.Data, names: dict[str, str], spool: Path | None
) -> tuple[Any, Callable[[], Iterable[Any]]]:
    """Returns the schema, and a function that gives the batches anew at each call."""
    import pyarrow as pa

    from shoal._files import Files

    if _frames.is_paths(events):
        files = Files(_frames.as_paths(events))
        _check_columns(files.schema, names)
        files.find_numbers(ids=(names["user"], names["item"]))
        return files.schema, files.read
    is_polars = type(events).__module__.startswith("polars.")
    log = _frames.to_table(events) if is_polars else _frames.to_table_or_stream(events)
    _check_columns(log.schema, names)
    if isinstance(log, pa.Table):
        return log.schema, log.to_batches
    if spool is None:
        return log.schema, log.read_all().to_batches
    with pa.OSFile(str(spool), "wb") as file, pa.ipc.new_stream(file, log.schema) as writer:
        for batch in log:
            writer.write_batch(batch)
    return log.schema, lambda: pa.ipc.open_stream(pa.OSFile(str(spool)))


def _check_columns(schema: Any, names: dict[str, str]) -> None:
    from shoal._columns import UNREADABLE

    for role, name in names.items():
        if name not in schema.names:
            some = ", ".join(map(repr, schema.names[:12])) + (" and more" * (len(schema) > 12))
            raise ValueError(f"there is no column {name!r} among {some}; name it with {role}=")
        if schema.names.count(name) > 1:
            raise ValueError(f"several columns are named {name!r}; rename all but one")
    if _HISTORY in schema.names:
        raise ValueError(f"the events already have a column {_HISTORY!r}; drop or rename it")
    for field in schema:
        if field.type == UNREADABLE:
            raise ValueError(f"column {field.name!r} holds objects that Arrow cannot; drop it")


def _rebatch(batches: Iterable[Any], schema: Any) -> Iterator[Any]:
    """Gives at least one table. Each costs some calls, so it joins small batches."""
    import pyarrow as pa

    held: list[Any] = []
    rows = size = 0
    for batch in batches:
        for begin in range(0, len(batch), _BATCH_ROWS):
            held.append(batch.slice(begin, _BATCH_ROWS))
            rows += len(held[-1])
            size += batch.get_total_buffer_size() * len(held[-1]) // len(batch)
            if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
                yield pa.Table.from_batches(held)
                held, rows, size = [], 0, 0
    yield pa.Table.from_batches(held, schema)


def _keys(batches: Iterable[Any], schema: Any, user: str, item: str, time: str) -> Iterator[Any]:
    import pyarrow as pa

    from shoal._event_keys import Times, plain_ids, plain_users

    times = Times(time)
    readers = [
        (user, lambda chunk: plain_users(user, chunk)),
        (item, lambda chunk: plain_ids(item, chunk)),
        (time, times.read),
    ]
    for table in _rebatch(batches, schema):
        yield [
            pa.chunked_array(map(read, table[name].chunks or [pa.nulls(0, table[name].type)]))
            for name, read in readers
        ]


def _join(
    tables: Iterable[Any], spans: Iterator[Any], items: Any, length: int, schema: Any
) -> Iterator[Any]:
    """Adds the histories to the log's rows. The two come in batches of different sizes."""
    import numpy as np
    import pyarrow as pa

    from shoal._event_keys import restore_ids

    changed = ValueError("the events have changed while they were read")
    kind = schema.field(_HISTORY).type
    last = counts = np.zeros(0, np.int64)
    for table in tables:
        while len(table) > 0:
            if len(last) == 0:
                if (batch := next(spans, None)) is None:
                    raise changed
                last = batch["last"].to_numpy()
                counts = np.minimum(last - batch["first"].to_numpy(), length)
            ends = np.cumsum(counts[: len(table)])
            rows = max(1, int(np.searchsorted(ends, _MOST_ITEMS_AT_ONCE, side="right")))
            ends = ends[:rows]
            places = np.arange(ends[-1]) + np.repeat(last[:rows] - ends, counts[:rows])
            values = restore_ids(items.take(places), kind.value_type)
            history = pa.ListArray.from_arrays(np.append(0, ends), values, type=kind)
            yield table[:rows].append_column(schema.field(_HISTORY), history)
            table, last, counts = table[rows:], last[rows:], counts[rows:]
    if len(last) > 0 or next(spans, None) is not None:
        raise changed


def _write(tables: Iterable[Any], schema: Any, draft: Path, target: Path) -> None:
    import pyarrow.parquet as pq

    from shoal._columns import without_views

    stored = without_views(schema)
    with draft.open("wb") as file:
        with pq.ParquetWriter(file, stored) as writer:
            for table in tables:
                writer.write_table(table.cast(stored))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(target)

"""Finds each event's history with two sorts, which DuckDB spills to disk.

Sorted by user and time, the items of a history lie side by side. So they are stored once in that
order, and each event gets only its span of them. Neither a heavy user nor a tie costs more than any
other event, and the lists exist only for one batch at a time.
"""

import concurrent.futures
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal._event_keys import null_where

MEMORY_BYTES = 512 << 20  # What DuckDB may take.
_BYTES_PER_THREAD = 128 << 20
_BATCH_ROWS = 1 << 17
_POLL_SECONDS = 0.1
_KEYS = ["who", "what", "moment"]


@contextlib.contextmanager
def open_database(folder: Path) -> Iterator[Any]:
    """Gives a private DuckDB connection that spills into `folder`."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{MEMORY_BYTES}B",
        "temp_directory": str(folder),
        "threads": min(len(os.sched_getaffinity(0)), max(1, MEMORY_BYTES // _BYTES_PER_THREAD)),
    }
    with duckdb.connect(config=config) as database:
        _hide_progress(database)
        yield database


def _hide_progress(connection: Any) -> None:
    # In a notebook without ipywidgets, DuckDB shows no bar and refuses the setting.
    with contextlib.suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")


def _execute(database: Any, statement: str) -> None:
    """Runs on a thread, since DuckDB does not always return for a signal."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(database.execute, statement)
        try:
            while concurrent.futures.wait([running], _POLL_SECONDS).not_done:
                pass
        finally:
            while not running.done():
                database.interrupt()
                concurrent.futures.wait([running], _POLL_SECONDS)
        running.result()


def sort_events(database: Any, keys: Iterable[Any], folder: Path) -> tuple[Any, Iterator[Any]]:
    """Returns the items by user and time, and batches of each event's `first` and `last`.

    `keys` has at least one batch of users, items and times. An event's user has the items from
    `first` to before `last` at earlier times. The events come in their original order.
    """
    schema = _load(database, keys)
    # Among equal times, the order of the log decides.
    _sort(database, "events", "who, moment, place")
    database.execute("CREATE TABLE spans (place BIGINT, first BIGINT, last BIGINT)")
    spans = _Spans()
    with _ItemFile(folder, schema.field("what").type) as items:
        for events in _scan(database, "sorted_events"):
            events = events.cast(schema)
            items.append(events["what"].drop_null())
            database.from_arrow(spans.of(events)).insert_into("spans")
    database.execute("DROP TABLE sorted_events")
    _sort(database, "spans", "place")
    return items.mapped(), _scan(database, "sorted_spans")


def _load(database: Any, keys: Iterable[Any]) -> Any:
    rows = 0
    for number, (users, items, times) in enumerate(keys):
        # Nobody knows what came before an event without a user or a time, nor what came after.
        is_unplaced = pc.or_(users.is_null(), times.is_null())
        columns = [null_where(is_unplaced, column) for column in (users, items, times)]
        events = pa.table([*columns, np.arange(rows, rows + len(users))], [*_KEYS, "place"])
        rows += len(events)
        relation = database.from_arrow(events)
        (relation.insert_into if number > 0 else relation.create)("events")
    return events.schema


def _sort(database: Any, table: str, order: str) -> None:
    _execute(database, f"CREATE TABLE sorted_{table} AS FROM {table} ORDER BY {order}")
    database.execute(f"DROP TABLE {table}")


def _scan(database: Any, table: str) -> Iterator[Any]:
    with database.cursor() as cursor:
        _hide_progress(cursor)
        for batch in pa.RecordBatchReader.from_stream(cursor.table(table)):
            for begin in range(0, len(batch), _BATCH_ROWS):
                yield batch.slice(begin, _BATCH_ROWS)


class _Spans:
    """Goes through the events by user and time, and counts the items before each user and time."""

    def __init__(self) -> None:
        self._previous: Any = None  # The last event, as a batch.
        self._items = self._first = self._last = 0

    def of(self, events: Any) -> Any:
        has_item = events["what"].is_valid().to_numpy(zero_copy_only=False)
        items_before = self._items + np.cumsum(has_item) - has_item
        is_new_user = self._changes(events, "who")
        is_new_time = is_new_user | self._changes(events, "moment")
        first = np.maximum.accumulate(np.where(is_new_user, items_before, self._first))
        last = np.maximum.accumulate(np.where(is_new_time, items_before, self._last))
        self._items += int(has_item.sum())
        self._previous, self._first, self._last = events[-1:], first[-1], last[-1]
        return pa.table({"place": events["place"], "first": first, "last": last})

    def _changes(self, events: Any, key: str) -> Any:
        previous = events[:1] if self._previous is None else self._previous
        shifted = pa.concat_arrays([previous[key], events[key][:-1]])
        return pc.not_equal(events[key], shifted).fill_null(True).to_numpy(zero_copy_only=False)


class _ItemFile(contextlib.ExitStack):
    """One Arrow array without nulls, of 64-bit numbers or large texts, that grows on disk."""

    def __init__(self, folder: Path, kind: Any) -> None:
        super().__init__()
        self._kind = kind
        self._length = 0
        self._paths = [folder / "values"]
        if not pa.types.is_primitive(kind):
            self._paths.insert(0, folder / "offsets")
        self._files = [self.enter_context(path.open("wb")) for path in self._paths]
        if len(self._files) == 2:
            self._files[0].write(bytes(8))

    def append(self, items: Any) -> None:
        if len(items) == 0:
            return
        self._length += len(items)
        if len(self._files) == 1:
            self._files[0].write(items.to_numpy().data)
            return
        _, offsets, text = items.buffers()
        ends = np.frombuffer(offsets, np.int64, len(items) + 1, 8 * items.offset)
        self._files[0].write((ends[1:] - ends[0] + self._files[1].tell()).data)
        self._files[1].write(text[ends[0] : ends[-1]])

    def mapped(self) -> Any:
        if self._length == 0:
            return pa.array([], self._kind)
        buffers = [pa.memory_map(str(path)).read_buffer() for path in self._paths]
        return pa.Array.from_buffers(self._kind, self._length, [None, *buffers])

"""Hands tables in memory to the engine, which reads them as it reads files."""

import contextlib
import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from shoal import _library

if TYPE_CHECKING:
    import pyarrow


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class _Columns(Protocol):
    def items(self) -> Any: ...


class _LazyFrame(Protocol):
    def collect(self) -> Any: ...


class _Dataset(Protocol):
    def to_table(self) -> Any: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Path | Sequence[Path] | _Columns | _ArrowStream | _LazyFrame | _Dataset

_import = _library.checked(
    "shoal_frame_import", ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)
)
_address = _library.function("shoal_frame_address", ctypes.c_char_p, ctypes.c_void_p)
_free = _library.function("shoal_frame_free", None, ctypes.c_void_p)


def is_paths(data: object) -> bool:
    """Whether `data` is a path, or a list or tuple of paths."""
    paths = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def as_paths(data: Any) -> list[str]:
    """Returns the paths of data for which `is_paths` holds."""
    given = data if isinstance(data, list | tuple) else [data]
    paths = [os.path.expanduser(os.fsdecode(path)) for path in given]
    if not paths or not all(paths):
        raise ValueError("the data is an empty path, or an empty list of paths")
    return paths


@contextlib.contextmanager
def addresses(data: Data, name: str) -> Iterator[list[str]]:
    """Gives what the engine takes as the paths of `data`. Its messages call a frame `name`."""
    if is_paths(data):
        yield as_paths(data)
        return
    stream = _read_whole(data).__arrow_c_stream__()
    frame = ctypes.c_void_p()
    try:
        pointer = _library.pointer_in(stream, b"arrow_array_stream")
        _import(pointer, name.encode(), ctypes.byref(frame))
        yield [_address(frame).decode()]
    finally:
        _free(frame)


def to_table(data: Data) -> "pyarrow.Table":
    """Returns all of `data`. The columns of a CSV file stay text, as the engine reads them."""
    from shoal._columns import without_views

    table = _read_whole(data)
    return table.cast(without_views(table.schema))


def _read_whole(data: Data) -> Any:
    table = to_table_or_stream(data)
    return table.read_all() if hasattr(table, "read_all") else table


def to_table_or_stream(data: Any) -> Any:
    """Returns a Table for what is in memory, and otherwise a RecordBatchReader."""
    import pyarrow as pa

    from shoal._columns import is_a
    from shoal._files import Files

    if is_paths(data):
        return Files(as_paths(data)).read()
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    if is_a(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_a(data, "polars", "DataFrame"):
        return _from_columns((column.name, column) for column in data.get_columns())
    # pandas' own export would add its index, and fail on one column of mixed values.
    if is_a(data, "pandas", "DataFrame") or isinstance(data, Mapping):
        return _from_columns(data.items())
    if is_a(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner()
    if is_a(data, "pyarrow.dataset", "Scanner"):
        return data.to_reader()
    refusal = ValueError(
        "the data must be a table of pandas, Polars, pyarrow or DuckDB, a dict of columns, "
        f"a path or a list of paths, not {type(data).__module__}.{type(data).__name__}"
    )
    if not hasattr(data, "__arrow_c_stream__") or is_a(data, "pandas", "Series"):
        raise refusal
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as cause:  # A single column is a stream too.
        raise refusal from cause


def _from_columns(named_columns: Iterable[tuple[Any, Any]]) -> "pyarrow.Table":
    import pyarrow as pa

    from shoal._columns import to_arrow

    names: list[str] = []
    columns: list[Any] = []
    for key, values in named_columns:
        levels = key if isinstance(key, tuple) else (key,)
        names.append(".".join(filter(None, map(str, levels))))
        columns.append(to_arrow(names[-1], values))
        if len(columns[-1]) != len(columns[0]):
            raise ValueError(
                f"column {names[-1]!r} has {len(columns[-1])} values, "
                f"and column {names[0]!r} has {len(columns[0])}"
            )
    return pa.Table.from_arrays(columns, names=names)

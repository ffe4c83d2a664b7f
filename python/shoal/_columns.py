"""Turns a column of pandas, Polars, NumPy or plain Python into Arrow.

Values that Arrow has no type for become the text that a CSV file would hold.
"""

import contextlib
import datetime
import json
import numbers
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

# A column of objects that have no text gets this type, which the engine refuses only if it is used.
UNREADABLE = pa.list_(pa.list_(pa.null()))

_LISTS = (list, tuple, np.ndarray, Set)
_FAMILIES: dict[type, Any] = {
    list: _LISTS,
    bool: (bool, np.bool_),
    float: numbers.Real,
    datetime.datetime: datetime.datetime,
}
_NOT_CONVERTED = (pa.ArrowException, OverflowError, TypeError, ValueError)


class _HasNoText(Exception):
    pass


def is_a(value: object, module: str, name: str) -> bool:
    """Tests for a class of an optional library, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def to_arrow(name: str, values: Any) -> Any:
    """Returns an Array or a ChunkedArray, which shares the values' memory where it can."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_a(values, "polars", "Series"):
        return _from_polars(values)
    if is_a(values, "pandas", "Series") or is_a(values, "pandas", "Index"):
        return _from_pandas(values)
    if is_a(values, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(sys.modules["pandas"].Series(values))
    if hasattr(values, "__array__") and np.ndim(values) > 0:
        return _from_typed(np.asanyarray(values))
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise ValueError(f"column {name!r} must have a value for each row, not be {values!r:.60}")
    return _from_objects(list(values))


def without_views(schema: Any) -> Any:
    """Replaces the views in which Polars holds text, since pyarrow cannot take or sort them."""
    return pa.schema(map(_field_without_views, schema), schema.metadata)


def _field_without_views(field: Any) -> Any:
    kind = field.type
    if pa.types.is_dictionary(kind):
        values = _field_without_views(pa.field("", kind.value_type)).type
        return field.with_type(pa.dictionary(kind.index_type, values, kind.ordered))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_field_without_views(kind.value_field)))
    if pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_field_without_views(kind.value_field), kind.list_size))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_field_without_views, kind)))
    if pa.types.is_string_view(kind):
        return field.with_type(pa.large_string())
    return field.with_type(pa.large_binary()) if pa.types.is_binary_view(kind) else field


def _from_polars(series: Any) -> Any:
    if str(series.dtype.base_type()) == "Object":
        return _from_objects(series.to_list())
    try:
        return pa.chunked_array(series)
    except pa.ArrowException:  # As for integers of 128 bits.
        return _from_objects(series.to_list())


def _from_pandas(series: Any) -> Any:
    if series.dtype.name == "category":
        codes = series.array.codes
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0),
            _in_one_piece(_from_pandas(series.dtype.categories)),
            ordered=bool(series.dtype.ordered),
        )
    if series.dtype.name.startswith(("period", "interval")):
        return _as_text(series.tolist())
    if is_a(series.dtype, "pandas", "DatetimeTZDtype"):  # pyarrow's own way draws a warning.
        in_utc = _from_typed(series.array.tz_convert(None).to_numpy())
        return in_utc.cast(pa.timestamp(series.dtype.unit, series.dtype.tz))
    return _from_typed(series)


def _in_one_piece(column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _from_typed(values: Any) -> Any:
    if values.ndim == 2 and values.dtype != object and values.size > 0:
        return pa.FixedSizeListArray.from_arrays(_from_typed(values.ravel()), values.shape[1])
    if values.dtype != object:
        with contextlib.suppress(*_NOT_CONVERTED):
            return pa.array(values, from_pandas=True)
    return _from_objects(values.tolist())


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _family(kind: type) -> type:
    """Arrow finds one type for any values of one family."""
    for family, members in _FAMILIES.items():
        if issubclass(kind, members):
            return family
    return kind


def _from_objects(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1:
        values = [None if _is_missing(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    families = set(map(_family, kinds))
    # Among mixed values, Arrow would cut a text into a list of letters, or a time down to its day.
    if len(families) > 1:
        return _as_text(values)
    if families == {list}:
        return _from_lists(values)
    try:
        column = pa.array(values, from_pandas=True)
    except _NOT_CONVERTED:
        return _as_text(values)
    is_of_pandas = getattr(column.type, "extension_name", "").startswith("pandas.")
    return _as_text(values) if is_of_pandas else column


def _items(bag: Any) -> Any:
    if isinstance(bag, Set):
        return sorted(bag, key=str)  # A set's own order changes from process to process.
    return np.atleast_1d(bag).tolist() if isinstance(bag, np.ndarray) else bag


def _from_lists(bags: list[Any]) -> Any:
    kinds = {getattr(bag, "dtype", np.dtype(object)) for bag in bags if bag is not None}
    if len(kinds) == 1 and kinds.pop().kind in "iuf":
        # NumPy arrays of one type need no Python object for each number.
        with contextlib.suppress(*_NOT_CONVERTED):
            return pa.array(bags, from_pandas=True)
    items: list[Any] = []
    offsets = [0]
    for bag in bags:
        items.extend(() if bag is None else _items(bag))
        offsets.append(len(items))
    flat = _in_one_piece(_from_objects(items))
    kind = pa.ListArray if len(items) < 2**31 else pa.LargeListArray
    return kind.from_arrays(offsets, flat, mask=pa.array([bag is None for bag in bags]))


def _spell(value: Any) -> str | None:
    if _is_missing(value):
        return None
    if isinstance(value, _LISTS):
        items = [text for text in map(_spell, _items(value)) if text is not None]
        return json.dumps(items, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    kind: Any = type(value)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
        raise _HasNoText
    return str(value).encode(errors="backslashreplace").decode()


def _as_text(values: list[Any]) -> Any:
    try:
        return pa.array([_spell(value) for value in values], pa.string())
    except _HasNoText:
        return pa.nulls(len(values), UNREADABLE)

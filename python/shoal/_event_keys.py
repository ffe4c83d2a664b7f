"""Brings an event log's users, items and times into the few types that sort the same anywhere."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ZONE = r"[T ]\d.*(Z|[-+]\d\d(:?\d\d)?)$"
_TO_ISO = [
    (r"^(\d{4})/(\d\d?)/", r"\1-\2-"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)([ T]|$)", r"\1-0\2\3"),
    (r"([ T])(\d:)", r"\10\2"),
    (r" ?(UTC|GMT)$", "Z"),
    (r" ([-+]\d\d(:?\d\d)?)$", r"\1"),
]
_NO_TIME = pa.array(["", "na", "n/a", "nan", "nat", "null", "none"], pa.large_string())
# It holds every 64-bit integer, and the fractions of a second.
_TIME_OF_TEXT = pa.decimal128(38, 18)


def value_type(kind: Any) -> Any:
    """The type of a column's values, without a dictionary or views."""
    if pa.types.is_dictionary(kind):
        return value_type(kind.value_type)
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def null_where(condition: Any, column: Any) -> Any:
    """In some releases of pyarrow, `if_else` damages a slice of texts."""
    if not pc.any(condition).as_py():
        return column
    return column.take(pc.if_else(condition, None, np.arange(len(column))))


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def _plain(name: str, column: Any) -> Any:
    """Returns 64-bit numbers, decimals, or large text or bytes. What is missing becomes null."""
    if pa.types.is_dictionary(column.type):
        return _plain(name, column.dictionary).take(column.indices)
    if isinstance(column, pa.ExtensionArray):
        return _plain(name, column.storage)
    kind = value_type(column.type)
    if _is_text(kind) or _is_bytes(kind):
        column = column.cast(pa.large_string() if _is_text(kind) else pa.large_binary())
        return null_where(pc.equal(pc.binary_length(column), 0), column)
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return null_where(pc.is_nan(column), column)
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return column.view(_integers_like(kind)).cast(pa.int64())
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        return column
    if pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null()):
        return column.cast(pa.int64())
    raise ValueError(f"column {name!r} must hold one number or text in each row, and holds {kind}")


def _integers_like(kind: Any) -> Any:
    return pa.int64() if kind.bit_width == 64 else pa.int32()


def plain_ids(name: str, column: Any) -> Any:
    """Returns 64-bit numbers, or large text or bytes."""
    ids = _plain(name, column)
    return ids.cast(pa.large_string()) if pa.types.is_decimal(ids.type) else ids


def plain_users(name: str, column: Any) -> Any:
    """As for the engine, the texts "42", " 42" and "42.0" are one id."""
    users = plain_ids(name, column)
    if not _is_text(users.type):
        return users
    users = pc.utf8_trim(users, " \t")
    if pc.any(pc.ends_with(users, ".0")).as_py():
        users = pc.replace_substring_regex(users, r"^(-?\d+)\.0$", r"\1")
    return _plain(name, users)


def restore_ids(ids: Any, kind: Any) -> Any:
    """Undoes `plain_ids` for a column whose `value_type` is `kind`."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(restore_ids(ids, kind.storage_type))
    if kind == pa.null():
        return pa.nulls(len(ids))
    return (
        ids.cast(_integers_like(kind)).view(kind) if pa.types.is_temporal(kind) else ids.cast(kind)
    )


class Times:
    """Reads the batches of a column of times, in order, as numbers that rise with time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rows = 0
        self._are_numbers: bool | None = None  # For text, what its first time is.

    def read(self, column: Any) -> Any:
        times = _plain(self._name, column)
        if pa.types.is_large_binary(times.type):
            raise ValueError(f"column {self._name!r} holds bytes, and needs numbers or dates")
        if pa.types.is_large_string(times.type):
            texts = pc.utf8_trim_whitespace(times)
            times = self._parse(null_where(pc.is_in(pc.utf8_lower(texts), _NO_TIME), texts))
        self._rows += len(column)
        return times

    def _parse(self, texts: Any, first: int = 0) -> Any:
        if self._are_numbers is None and texts.null_count < len(texts):
            self._are_numbers = pc.match_substring_regex(texts.drop_null()[:1], _NUMBER)[0].as_py()
        try:
            return _parse_numbers(texts) if self._are_numbers else _parse_dates(texts)
        except pa.ArrowInvalid:
            if len(texts) == 1:
                raise ValueError(
                    f"row {self._rows + first + 1}, column {self._name!r}: "
                    f"{texts[0].as_py()!r:.60} is no time. Write all times as numbers, or all as "
                    "2024-01-31 12:30:00, or convert the column to timestamps"
                ) from None
        half = len(texts) // 2  # One of the halves has the bad row.
        halves = [self._parse(texts[:half], first), self._parse(texts[half:], first + half)]
        return pa.concat_arrays(halves)


def _parse_numbers(texts: Any) -> Any:
    # The wider type refuses a number that is too large, which cutting its fraction would hide.
    exact = texts.cast(pa.decimal256(76, 56))
    return pc.round(exact, _TIME_OF_TEXT.scale).cast(_TIME_OF_TEXT)


def _parse_dates(texts: Any) -> Any:
    with contextlib.suppress(pa.ArrowInvalid):  # Most logs need none of the rewriting below.
        return texts.cast(pa.timestamp("ns")).cast(pa.int64()).cast(_TIME_OF_TEXT)
    for pattern, replacement in _TO_ISO:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    has_zone = pc.match_substring_regex(texts, _ZONE)
    zoned = null_where(pc.invert(has_zone), texts).cast(pa.timestamp("ns", "UTC"))
    in_utc = null_where(has_zone, texts).cast(pa.timestamp("ns"))
    return pc.coalesce(zoned.cast(pa.int64()), in_utc.cast(pa.int64())).cast(_TIME_OF_TEXT)

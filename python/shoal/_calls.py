"""Runs libshoal's commands, and turns Ctrl-C into a request to stop."""

import contextlib
import ctypes
import json
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from shoal import _frames, _running
from shoal._library import capsule_of, checked
from shoal._running import Call

if TYPE_CHECKING:
    import pyarrow

Json = dict[str, Any]

_ECHO_SECONDS = 1  # A second Ctrl-C that comes sooner is taken for the same.

_Text = ctypes.POINTER(ctypes.c_char_p)
_news = checked("shoal_call_news", Call, _Text)
_result = checked("shoal_call_result", Call, _Text)
_rows = checked("shoal_call_rows", Call, ctypes.c_void_p)

_logger = logging.getLogger("shoal")


class ShoalWarning(UserWarning):
    """A doubt about the data or the model, such as ids that it has never seen."""


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers, and pandas' Index.
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise ValueError(f"expected text, a number, a list or a dict, not {type(value).__name__}")


def to_json(value: Any) -> str:
    """Returns JSON, which is also YAML."""
    return json.dumps(value, ensure_ascii=False, default=_plain)


def assignments(overrides: Mapping[str, Any]) -> list[str]:
    """Returns the values of `--set` for a dict such as {"train.batch": 64}."""
    return [f"{key}={to_json(value)}" for key, value in overrides.items()]


def checked_overrides(overrides: Mapping[str, Any] | None) -> Json:
    if not isinstance(overrides, Mapping | None):
        raise ValueError('overrides must be a dict, such as {"train.batch": 64}')
    return dict(overrides or {})


def column_name(given: Any) -> str | None:
    """Returns a column's name as the text that the engine knows it by."""
    if not isinstance(given, str) and hasattr(given, "__iter__"):
        raise ValueError(f"expected the name of one column, not a {type(given).__name__}")
    return None if given is None else str(given)


def names(given: Any) -> list[str] | None:
    """Takes one name or several, and returns them as a list of texts."""
    if given is None:
        return None
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    return [str(one) for one in ([given] if is_one else given)]


def _read(getter: Callable[..., None], call: Call) -> Json:
    text = ctypes.c_char_p()
    getter(call, ctypes.byref(text))
    return dict(json.loads(text.value or b""))


def _warn_the_caller(text: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, ShoalWarning, stacklevel=level)


class _ArrowStream:
    def __init__(self, call: Call) -> None:
        self._stream = (ctypes.c_void_p * 5)()  # An ArrowArrayStream, which its reader takes over.
        _rows(call, self._stream)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return capsule_of(ctypes.addressof(self._stream), b"arrow_array_stream")


class Calls(contextlib.ExitStack):
    """The scope of some calls, and of the frames that they read."""

    def __init__(self) -> None:
        super().__init__()
        self._last = Call()

    def addresses(self, data: _frames.Data, name: str) -> list[str]:
        """Returns what stands for `data` in a request. Messages call a frame by `name`."""
        return self.enter_context(_frames.addresses(data, name))

    def run(
        self,
        command: str,
        request: Json,
        *,
        warns: bool = True,
        on_progress: Callable[[Json], None] = lambda progress: None,
        describe_stop: Callable[[Json], str] = lambda result: "",
    ) -> Json:
        """Returns the command's JSON. After Ctrl-C it lets the command end, and then raises."""
        call = self._last = self.enter_context(_running.started(command, to_json(request)))
        stopped_at, has_ended = None, False
        while not has_ended:
            try:
                has_ended = _running.has_ended(call)
                self._pass_on(_read(_news, call), warns, on_progress)
            except KeyboardInterrupt:
                _running.stop(call)
                stopped_at = stopped_at or time.monotonic()
                if time.monotonic() - stopped_at > _ECHO_SECONDS:
                    threading.Thread(target=self.pop_all().close).start()
                    raise KeyboardInterrupt(f"{command} is still ending, in a thread") from None
        result = _read(_result, call)
        if stopped_at:
            raise KeyboardInterrupt(describe_stop(result))
        return result

    def rows(self) -> "pyarrow.Table":
        """Returns the rows of the last command."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(_ArrowStream(self._last)).read_all()

    @staticmethod
    def _pass_on(news: Json, warns: bool, on_progress: Callable[[Json], None]) -> None:
        for line in news["notes"]:
            _logger.info("%s", line)
        for text in news["warnings"] if warns else []:
            _warn_the_caller(text)
        if news["progress"]:
            on_progress(news["progress"])

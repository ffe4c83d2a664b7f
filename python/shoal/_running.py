"""Ends the calls of daemon threads at exit, before the library's static objects go."""

import atexit
import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

from shoal._library import checked, function

Call = ctypes.c_void_p

_POLL_SECONDS = 0.05

_start = checked("shoal_call_start", ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(Call))
_wait = function("shoal_call_wait", ctypes.c_int, Call, ctypes.c_double)
_free = function("shoal_call_free", None, Call)
stop = function("shoal_call_stop", None, Call)

_lock = threading.RLock()
_calls: dict[int, Call] = {}
_is_exiting = False


@contextlib.contextmanager
def started(command: str, request: str) -> Iterator[Call]:
    """Gives a running call. Leaving stops it, and waits for its end."""
    call = Call()
    try:
        with _lock:
            _leave_if_exiting()
            _start(command.encode(), request.encode(), ctypes.byref(call))
            _calls[id(call)] = call
        yield call
    finally:
        with _lock:
            _calls.pop(id(call), None)
        _free(call)


def has_ended(call: Call) -> bool:
    """Waits for a moment, after which Python can handle a signal."""
    ended = bool(_wait(call, _POLL_SECONDS))
    _leave_if_exiting()
    return ended


def _leave_if_exiting() -> None:
    """A daemon thread must neither start another call, nor take a stopped run for a whole one."""
    if _is_exiting and threading.current_thread().daemon:
        raise SystemExit


@atexit.register
def _end_all() -> None:
    global _is_exiting
    with _lock:
        _is_exiting = True
        for call in list(_calls.values()):
            stop(call)
            while not has_ended(call):
                pass


def _forget_all() -> None:
    """A forked child has none of the threads that ran the calls or held the lock."""
    global _lock
    _lock = threading.RLock()
    _calls.clear()


os.register_at_fork(after_in_child=_forget_all)

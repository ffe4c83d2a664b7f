"""libshoal, whose functions run without the GIL."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGED = Path(__file__).parent / "_native" / "lib" / "libshoal.so"
_library = ctypes.CDLL(os.environ.get("SHOAL_LIBRARY", str(_PACKAGED)))

# By ShoalStatus.
_ERRORS: dict[int, type[BaseException]] = {1: RuntimeError, 2: ValueError, 3: KeyboardInterrupt}


def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """Returns the C function with that name, result type and argument types."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, _library))


_last_error = function("shoal_last_error", ctypes.c_char_p)


def _raise_on_failure(status: int, *_: Any) -> None:
    if status != 0:
        raise _ERRORS[status](_last_error().decode(errors="replace"))


def checked(name: str, *arguments: Any) -> Callable[..., None]:
    """Returns the C function with that name and those argument types. It raises if it fails."""
    call: Any = function(name, ctypes.c_int, *arguments)
    call.errcheck = _raise_on_failure
    return call  # type: ignore[no-any-return]


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def pointer_in(capsule: object, name: bytes) -> int:
    """Returns the address of the struct in a capsule of Arrow or DLPack, which still owns it."""
    return int(_capsule_pointer(capsule, name))


_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


def capsule_of(address: int, name: bytes) -> object:
    """Returns a capsule that only points to a struct. The struct and `name` must outlive it."""
    return _new_capsule(address, name, None)


version: str = function("shoal_version", ctypes.c_char_p)().decode()

"""The C functions of engine/c_api/shoal_tables.h, on PyTorch's tensors."""

import contextlib
import ctypes
import enum
import json
import weakref
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from shoal._library import capsule_of, checked, function, pointer_in
from shoal.torch._batches import Batch


class Lookup(enum.IntEnum):
    SCORE = 0
    TRAIN = 1
    TRAIN_AGAIN = 2


class _Device(ctypes.Structure):
    _fields_ = (("type", c_int), ("index", c_int))


_DEVICE_TYPES = {"cpu": 1, "cuda": 2}
_CAPSULE = b"dltensor"
_Receiver = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)

_describe = checked("shoal_tables_describe", c_char_p, POINTER(c_char_p))
_create = checked("shoal_tables_create", c_char_p, _Device, c_int, POINTER(c_void_p))
_free = function("shoal_tables_free", None, c_void_p)
_ranks = function("shoal_tables_ranks", c_int, c_void_p)
_forward = checked("shoal_tables_forward", *[c_void_p] * 4, c_int, c_void_p, c_void_p)
_weight_gradient = checked("shoal_tables_weight_gradient", *[c_void_p] * 4)
_backward = checked("shoal_tables_backward", c_void_p, c_void_p, c_float, c_void_p)
_read = checked("shoal_tables_read", c_void_p, _Receiver, c_void_p)
_write = checked("shoal_tables_write", c_void_p, POINTER(c_char_p), POINTER(c_void_p), c_int64)
_report = checked("shoal_tables_report", c_void_p, POINTER(c_char_p))


def _json_of(call: Any, subject: Any) -> dict[str, Any]:
    text = c_char_p()
    call(subject, byref(text))
    return dict(json.loads(text.value or b""))


def describe(config: str) -> dict[str, Any]:
    return _json_of(_describe, config.encode())


def _current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device.index) if device.type == "cuda" else contextlib.nullcontext()


def _free_on(device: torch.device, handle: c_void_p) -> None:
    with _current(device):
        _free(handle)


def _aligned(gradient: Tensor) -> Tensor:
    gradient = gradient.contiguous()
    return gradient if gradient.data_ptr() % 16 == 0 else gradient.clone()


class Tables:
    """Owns a ShoalTables. The work of a step is ordered on PyTorch's current stream."""

    def __init__(self, config: str, device: torch.device, sharded: bool) -> None:
        if device.type not in _DEVICE_TYPES:
            raise ValueError(f"tables lie on the CPU or on a CUDA device, not on {device}")
        self.device = device
        self._handle = c_void_p()
        place = _Device(_DEVICE_TYPES[device.type], device.index or 0)
        with _current(device):
            _create(config.encode(), place, sharded, byref(self._handle))
        weakref.finalize(self, _free_on, device, self._handle)
        self.ranks: int = _ranks(self._handle)
        # The library's own stream may still read this, so PyTorch must not reuse its memory yet.
        self._lent: Batch | None = None
        # Stands for the last forward, while its rows are still where it found them.
        self.ticket: object | None = None

    def stream(self) -> Any:
        return torch.cuda.current_stream(self.device.index) if self.device.type == "cuda" else None

    def _call(self, call: Any, *arguments: Any) -> None:
        if self.device.type == "cpu":
            call(self._handle, *arguments, None)
            return
        with _current(self.device):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("Shoal's tables cannot be captured in a CUDA graph")
            call(self._handle, *arguments, self.stream().cuda_stream)

    def forward(self, batch: Batch, lookup: Lookup, width: int, dtype: torch.dtype) -> Tensor:
        self.ticket = None
        vectors = torch.empty(batch.samples, width, dtype=dtype, device=self.device)
        tensors = (batch.lengths, batch.ids, batch.weights, vectors)
        capsules = [None if tensor is None else to_dlpack(tensor) for tensor in tensors]
        *inputs, output = (None if one is None else pointer_in(one, _CAPSULE) for one in capsules)
        self._call(_forward, *inputs, lookup, output)
        self._lent = batch
        self.ticket = object()
        return vectors

    def refuse(self, lookup: Lookup) -> None:
        """Tells the other ranks that this one has no batch for their forward."""
        self.ticket = None
        with contextlib.suppress(ValueError):
            self._call(_forward, None, None, None, lookup, None)

    def weight_gradient(self, gradient: Tensor, count: int) -> Tensor:
        result = torch.empty(count, dtype=torch.float32, device=self.device)
        capsules = (to_dlpack(_aligned(gradient)), to_dlpack(result))
        self._call(_weight_gradient, *(pointer_in(one, _CAPSULE) for one in capsules))
        return result

    def backward(self, gradient: Tensor, lr_factor: float) -> None:
        self.ticket = None
        capsule = to_dlpack(_aligned(gradient))
        self._call(_backward, pointer_in(capsule, _CAPSULE), lr_factor)

    def read(self) -> dict[str, Tensor]:
        self.ticket = None
        received: dict[str, int] = {}
        receiver = _Receiver(lambda _, name, tensor: received.update({name.decode(): tensor}))
        try:
            with _current(self.device):
                _read(self._handle, receiver, None)
        finally:  # PyTorch frees them, also after a failure.
            state = {
                name: from_dlpack(capsule_of(tensor, _CAPSULE)) for name, tensor in received.items()
            }
        return state

    def write(self, state: dict[str, Tensor]) -> None:
        self.ticket = None
        capsules = [to_dlpack(tensor.detach().cpu().contiguous()) for tensor in state.values()]
        names = (c_char_p * len(state))(*(name.encode() for name in state))
        tensors = (c_void_p * len(state))(*(pointer_in(one, _CAPSULE) for one in capsules))
        with _current(self.device):
            _write(self._handle, names, tensors, len(state))

    def report(self) -> dict[str, Any]:
        self.ticket = None
        with _current(self.device):
            return _json_of(_report, self._handle)

"""The pooled vectors of a batch, with the methods of TorchRec's class of this name."""

import itertools

import torch
from torch import Tensor


class KeyedTensor:
    """A matrix with a row for each sample, and the features' columns side by side."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: Tensor) -> None:
        self._keys = keys
        self._length_per_key = length_per_key
        self._values = values
        self._by_grad_mode: dict[bool, dict[str, Tensor]] = {}

    def keys(self) -> list[str]:
        return self._keys

    def values(self) -> Tensor:
        return self._values

    def key_dim(self) -> int:
        return 1

    def device(self) -> torch.device:
        return self._values.device

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def offset_per_key(self) -> list[int]:
        return [0, *itertools.accumulate(self._length_per_key)]

    def to_dict(self) -> dict[str, Tensor]:
        return dict(self._split())

    def __getitem__(self, key: str) -> Tensor:
        return self._split()[key]

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "KeyedTensor":
        values = self._values.to(device, non_blocking=non_blocking)
        return KeyedTensor(self._keys, self._length_per_key, values)

    def record_stream(self, stream: torch.cuda.Stream) -> None:
        self._values.record_stream(stream)

    def __repr__(self) -> str:
        return f"KeyedTensor({self._split()})"

    def _key_indices(self) -> dict[str, int]:
        """TorchRec's `regroup` calls this."""
        return {key: index for index, key in enumerate(self._keys)}

    def _split(self) -> dict[str, Tensor]:
        # The gradient of one split is one matrix, whereas each slice's would be one of its own.
        mode = torch.is_grad_enabled()
        if mode not in self._by_grad_mode:
            pieces = self._values.split(self._length_per_key, dim=1)
            self._by_grad_mode[mode] = dict(zip(self._keys, pieces, strict=True))
        return self._by_grad_mode[mode]

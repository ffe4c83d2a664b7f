"""Translates between the library's tensors and the entries of a state_dict."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shoal.torch._layout import Layout

LR_FACTOR = "lr_factor"
_STEPS = "steps"
# A table may be given these parts, or lack them, whatever its own min_count is.
_COUNTS = ("count_places", "count_words", "count_for")


class StateError(ValueError, RuntimeError):
    """Bad input is a ValueError in Shoal, and a RuntimeError in PyTorch's load_state_dict."""


def entry_name(name: str) -> str:
    return name if name in (_STEPS, LR_FACTOR) else f"embedding_bags.{name}"


class Found(NamedTuple):
    tensors: dict[str, Tensor]  # By the library's names, and LR_FACTOR.
    used: set[str]  # These two have the names of entries, with their prefix.
    missing: list[str]


def find_state(layout: Layout, entries: Mapping[str, Any], prefix: str) -> Found:
    found = Found({}, set(), [])

    def take(name: str, is_required: bool) -> Tensor | None:
        entry = prefix + entry_name(name)
        if entry not in entries:
            if is_required:
                found.missing.append(entry)
            return None
        tensor = entries[entry]
        if not isinstance(tensor, Tensor):
            raise StateError(f"{entry} must be a tensor, not {type(tensor).__name__}")
        found.used.add(entry)
        return tensor

    steps = take(_STEPS, is_required=False)
    is_whole = steps is not None  # Otherwise it has only weights, as TorchRec's does.
    for table, parts in layout.parts.items():
        names = dict.fromkeys([*parts, "scale", "bias", "keys", *_COUNTS])
        required = {"weight", *(parts if is_whole else ())} - {"scale", "bias", *_COUNTS}
        taken = {part: take(f"{table}.{part}", part in required) for part in names}
        given = {part: tensor for part, tensor in taken.items() if tensor is not None}
        if "weight" not in given:
            continue
        if "keys" in given and "keys" not in parts:
            raise StateError(f"the state of table {table} has keys, so it needs `ids: key`")
        if "scale" in given and "bias" in given and "scale" not in parts:
            given["weight"] = _decode(given["weight"], given.pop("scale"), given.pop("bias"))
        for part, tensor in given.items():
            found.tensors[f"{table}.{part}"] = (
                tensor.float() if tensor.is_floating_point() else tensor
            )
    if steps is not None:
        found.tensors[_STEPS] = steps.reshape(-1)
    elif not found.missing:
        found.tensors[_STEPS] = torch.zeros(1, dtype=torch.int64, device="cpu")
    if (lr_factor := take(LR_FACTOR, is_whole)) is not None:
        found.tensors[LR_FACTOR] = lr_factor
    return found


def _decode(codes: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    blocks = codes.unflatten(1, (scale.shape[1], -1))
    return (blocks * scale[..., None] + bias[..., None]).flatten(1)

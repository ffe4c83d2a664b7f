"""Brings each form of input into the one that the library takes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shoal.torch._layout import Feature, Layout

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.uint16, torch.uint32)
_FORMS = (
    "a tensor of shape [B] or [B, L], (values, offsets), (values, offsets, weights), or a dict of"
    " values, lengths or offsets, and weights"
)


class Batch(NamedTuple):
    """The bags of all features, one feature after another."""

    samples: int
    lengths: Tensor
    ids: Tensor
    weights: Tensor | None


class _Bags(NamedTuple):
    """The bags of one feature."""

    samples: int
    lengths: Tensor | int  # A number if all are equally long.
    ids: Tensor
    weights: Tensor | None = None


def read_batch(layout: Layout, features: Any, uses_weights: bool) -> Batch:
    """Takes a mapping by column, or an object with the methods of a KeyedJaggedTensor."""
    if isinstance(features, Mapping):
        bags = [_bags_in_mapping(feature, features) for feature in layout.features]
        return _join(layout, bags, uses_weights)
    if not all(hasattr(features, method) for method in ("keys", "values", "lengths")):
        raise ValueError(
            "a batch is a KeyedJaggedTensor, a dict by feature, or ids with their lengths, not"
            f" {type(features).__name__} alone"
        )
    if hasattr(features, "variable_stride_per_key") and features.variable_stride_per_key():
        raise ValueError("the batch has a stride for each key, and must have one for all")
    keys = list(features.keys())
    weights = _weights_of(features) if uses_weights else None
    whole = _flat(keys, features.values(), features.lengths(), weights)
    if keys == layout.columns and not layout.trims:
        return whole
    counts = features.length_per_key() if hasattr(features, "length_per_key") else None
    return _select(layout, keys, whole, counts)


def read_flat_batch(
    layout: Layout, ids: Any, lengths: Any, offsets: Any, weights: Tensor | None
) -> Batch:
    """Takes the bags of each column in turn, in the order in which the features first read them."""
    keys = list(dict.fromkeys(layout.columns))
    whole = _flat(keys, ids, _lengths_from("the batch", lengths, offsets), weights)
    if keys == layout.columns and not layout.trims:
        return whole
    return _select(layout, keys, whole, None)


def concatenate(batches: Sequence[Batch], features: int) -> Batch:
    """One batch with the samples of all."""
    lengths = [batch.lengths.view(features, batch.samples) for batch in batches]
    feature_of_id = [
        _segment_of_id(own.sum(1), len(batch.ids))
        for own, batch in zip(lengths, batches, strict=True)
    ]
    order = torch.cat(feature_of_id).argsort(stable=True)
    weights = _all_weights(batches)
    return Batch(
        sum(batch.samples for batch in batches),
        torch.cat(lengths, dim=1).view(-1),
        torch.cat([batch.ids for batch in batches])[order],
        None if weights is None else weights[order],
    )


def _segment_of_id(lengths: Tensor, count: int) -> Tensor:
    positions = torch.arange(count, device=lengths.device)
    return torch.searchsorted(lengths.cumsum(0), positions, right=True)


def _integers(tensor: Any, what: str, dims: tuple[int, ...] = (1,)) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{what} must be a tensor, not {type(tensor).__name__}")
    if tensor.dim() not in dims:
        wanted = " or ".join(map(str, dims))
        raise ValueError(
            f"{what} have the shape {list(tensor.shape)}, and need {wanted} dimensions"
        )
    if tensor.dtype in (torch.int64, torch.int32):
        return tensor
    if tensor.dtype in _NARROW_INTEGERS or tensor.numel() == 0:  # torch.tensor([]) is of floats.
        return tensor.long()
    raise ValueError(f"{what} are {tensor.dtype}, and must be integers that fit torch.int64")


def _weights_like(ids: Tensor, weights: Any, whose: str) -> Tensor | None:
    if weights is None:
        return None
    if not isinstance(weights, Tensor) or weights.shape != ids.shape:
        raise ValueError(f"the weights of {whose} must be a tensor of shape {list(ids.shape)}")
    return weights.reshape(-1).float().contiguous()


def _weights_of(jagged: Any) -> Any:
    return jagged.weights_or_none() if hasattr(jagged, "weights_or_none") else None


def _lengths_from(whose: str, lengths: Any, offsets: Any) -> Tensor:
    if (lengths is None) == (offsets is None):
        raise ValueError(f"{whose} needs either lengths or offsets")
    if offsets is not None:
        return _integers(offsets, f"the offsets of {whose}").diff()
    return _integers(lengths, f"the lengths of {whose}", (1, 2)).reshape(-1)


def _flat(keys: list[str], ids: Any, lengths: Any, weights: Any) -> Batch:
    ids = _integers(ids, "the ids").contiguous()
    lengths = _integers(lengths, "the lengths").int().contiguous()
    samples, rest = divmod(lengths.shape[0], max(len(keys), 1))
    if rest:
        raise ValueError(f"{len(lengths)} lengths cannot be shared evenly by {len(keys)} features")
    return Batch(samples, lengths, ids, _weights_like(ids, weights, "the batch"))


def _absent(feature: Feature, keys: Any) -> None:
    if not feature.optional:
        raise ValueError(f"the batch lacks the feature {feature.column}; it has {list(keys)}")


def _select(layout: Layout, keys: list[str], whole: Batch, counts: list[int] | None) -> Batch:
    """Cuts the batch by key. For that, the host must know how many ids each has."""
    lengths = whole.lengths.view(len(keys), whole.samples)
    counts = lengths.sum(1).tolist() if counts is None else counts
    if sum(counts) != len(whole.ids) or min(counts, default=0) < 0:
        raise ValueError(f"the lengths are negative, or do not add up to the {len(whole.ids)} ids")
    ids = whole.ids.split(counts)
    weights = [None] * len(keys) if whole.weights is None else whole.weights.split(counts)
    by_key = dict(zip(keys, zip(lengths.unbind(), ids, weights, strict=True), strict=True))
    bags: list[_Bags | None] = []
    for feature in layout.features:
        if keys.count(feature.column) > 1:
            raise ValueError(f"the batch has the feature {feature.column} twice")
        if feature.column not in by_key:
            _absent(feature, keys)
        bags.append(
            _Bags(whole.samples, *by_key[feature.column]) if feature.column in by_key else None
        )
    return _join(layout, bags, uses_weights=True)


def _bags_in_mapping(feature: Feature, batch: Mapping[str, Any]) -> _Bags | None:
    if feature.column not in batch:
        _absent(feature, batch.keys())
        return None
    given = batch[feature.column]
    whose = f"feature {feature.column}"
    weights = batch.get(feature.weights) if feature.weights else None
    if isinstance(given, Tensor) and not given.is_nested:
        ids = _integers(given, f"the ids of {whose}", (1, 2))
        samples, length = (*ids.shape, 1)[:2]
        bags = _Bags(samples, length, ids.flatten(), _weights_like(ids, weights, whose))
    else:
        parts = _parts_of(given, whose)
        ids = _integers(parts["values"], f"the ids of {whose}")
        lengths = _lengths_from(whose, parts.get("lengths"), parts.get("offsets"))
        weights = parts.get("weights") if weights is None else weights
        bags = _Bags(len(lengths), lengths, ids, _weights_like(ids, weights, whose))
    if feature.weights and bags.weights is None:
        raise ValueError(f"the batch lacks {feature.weights}, the weights of {whose}")
    return bags


def _parts_of(given: Any, whose: str) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        if "values" in given and set(given) <= {"values", "lengths", "offsets", "weights"}:
            return given
    elif isinstance(given, tuple | list):  # A DataLoader turns tuples into lists.
        if len(given) in (2, 3) and isinstance(given[0], Tensor):
            return dict(zip(("values", "offsets", "weights"), given, strict=False))
    elif hasattr(given, "values") and hasattr(given, "offsets"):  # Nested, or a JaggedTensor.
        return {"values": given.values(), "offsets": given.offsets(), "weights": _weights_of(given)}
    raise ValueError(f"{whose} must be {_FORMS}")


def _join(layout: Layout, found: list[_Bags | None], uses_weights: bool) -> Batch:
    first = next((bags for bags in found if bags is not None), None)
    if first is None:
        raise ValueError(f"the batch has none of the features {layout.columns}")
    device, samples = first.ids.device, first.samples
    all_bags = [bags or _Bags(samples, 0, first.ids[:0]) for bags in found]
    for feature, bags in zip(layout.features, all_bags, strict=True):
        if bags.ids.device != device:
            raise ValueError(f"feature {feature.column} is not on {device}, as the first one is")
        if bags.samples != samples:
            _check_lengths(layout.features, all_bags)  # That is the likelier cause.
            raise ValueError(
                f"feature {feature.column} has {bags.samples} samples, and the first has {samples}"
            )
    if device.type == "cpu" or layout.trims:
        _check_lengths(layout.features, all_bags)
    if layout.trims:
        all_bags = list(map(_trim, layout.features, all_bags))
    weights = _all_weights(all_bags) if uses_weights else None
    ids = torch.cat([bags.ids for bags in all_bags])
    return Batch(samples, _all_lengths(all_bags, device), ids, weights)


def _check_lengths(features: list[Feature], all_bags: list[_Bags]) -> None:
    for feature, (_, lengths, ids, _) in zip(features, all_bags, strict=True):
        if isinstance(lengths, Tensor) and (lengths.sum() != len(ids) or (lengths < 0).any()):
            raise ValueError(
                f"the bags of feature {feature.column} do not hold its {len(ids)} ids; offsets rise"
                " from 0 to that number, and lengths, given by name, add up to it"
            )


def _lengths_of(bags: _Bags) -> Tensor:
    if isinstance(bags.lengths, Tensor):
        return bags.lengths
    return torch.full((bags.samples,), bags.lengths, dtype=torch.int32, device=bags.ids.device)


@functools.lru_cache(maxsize=8)
def _even_lengths(lengths: tuple[int, ...], samples: int, device: torch.device, _: Any) -> Tensor:
    """The last argument is the stream, since only that one may use the result."""
    with torch.inference_mode(False):
        return torch.cat(
            [torch.full((samples,), one, dtype=torch.int32, device=device) for one in lengths]
        )


def _all_lengths(all_bags: list[_Bags], device: torch.device) -> Tensor:
    on_gpu = device.type == "cuda"
    even = tuple(bags.lengths for bags in all_bags if isinstance(bags.lengths, int))
    if len(even) == len(all_bags):
        stream = torch.cuda.current_stream(device).cuda_stream if on_gpu else None
        return _even_lengths(even, all_bags[0].samples, device, stream)
    lengths = torch.stack([_lengths_of(bags) for bags in all_bags]).int()
    if on_gpu:
        # The host does not wait for this check, so a feature that fails it gets lengths that the
        # library refuses.
        counts = torch.tensor([len(bags.ids) for bags in all_bags], device="cpu").pin_memory()
        is_wrong = lengths.sum(1) != counts.to(device, non_blocking=True)
        lengths.masked_fill_(is_wrong[:, None], -1)
    return lengths.view(-1)


def _all_weights(parts: Sequence[Batch | _Bags]) -> Tensor | None:
    if all(part.weights is None for part in parts):
        return None
    return torch.cat(
        [
            torch.ones_like(part.ids, dtype=torch.float32) if part.weights is None else part.weights
            for part in parts
        ]
    )


def _trim(feature: Feature, bags: _Bags) -> _Bags:
    """Drops the ids that are `missing`, and then all but the last `max_length` of each bag."""
    if not (feature.max_length or feature.missing):
        return bags
    ids, lengths = bags.ids, _lengths_of(bags).long()
    bag = _segment_of_id(lengths, len(ids))
    keeps = ~torch.isin(ids.long(), lengths.new_tensor(feature.missing))
    lengths = torch.zeros_like(lengths).index_add_(0, bag, keeps.long())
    if feature.max_length:
        keeps &= lengths.cumsum(0)[bag] - keeps.cumsum(0) < feature.max_length
        lengths = lengths.clamp(max=feature.max_length)
    weights = None if bags.weights is None else bags.weights[keeps]
    return _Bags(bags.samples, lengths, ids[keeps], weights)

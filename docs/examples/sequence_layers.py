"""The layers that read a sequence, whose tokens lie one history after another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from model_inputs import Floats, Json
from numpy.typing import NDArray

Lengths = NDArray[np.int64]
Linear = Callable[[str, Floats], Floats]  # Applies the layer of that name.


def token_from_end(tokens: Floats, lengths: Lengths, later: int = 0) -> Floats:
    """Each history's token that `later` more follow, or zeros."""
    vectors, has_it = np.zeros((len(lengths), tokens.shape[1]), np.float32), lengths > later
    vectors[has_it] = tokens[np.cumsum(lengths)[has_it] - 1 - later]
    return vectors


def target_attention(node: Json, linear: Linear, lengths: Lengths, *inputs: Floats) -> Floats:
    h, queries = inputs
    samples = np.repeat(np.arange(len(lengths)), lengths)
    q = queries[samples]
    x = np.hstack([q, h, q - h, q * h])
    for layer in range(len(node["widths"])):
        x = np.maximum(linear(f"{node['name']}.{layer}", x), 0)
    sums = np.zeros_like(queries)
    np.add.at(sums, samples, linear(f"{node['name']}.score", x) * h)
    return sums


def silu(x: NDArray[Any]) -> Any:
    return x * np.exp(-np.logaddexp(0, -x))


def norm(x: NDArray[Any]) -> Any:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)


def encode_history(node: Json, linear: Linear, positions: Floats, tokens: Floats) -> Floats:
    count, width = tokens.shape
    x = width**0.5 * tokens + positions[np.minimum(np.arange(count), len(positions) - 1)]
    by_head = (count, node["heads"], width // node["heads"])
    for layer in (f"{node['name']}.{i}" for i in range(node["layers"])):
        u, v, q, k = (silu(linear(f"{layer}.{part}", norm(x))) for part in "uvqk")
        scores = np.einsum("ihd,jhd->hij", q.reshape(by_head), k.reshape(by_head))
        weights = np.tril(silu(scores)) / node["max_length"]
        attended = np.einsum("hij,jhd->ihd", weights, v.reshape(by_head)).reshape(count, width)
        x = x + linear(f"{layer}.out", u * norm(attended))
    return np.asarray(x)


def hstu(
    node: Json, linear: Linear, positions: Floats, lengths: Lengths, *inputs: Floats
) -> Floats:
    """A second input has a candidate for each history, and then only its output is given."""
    tokens, *candidates = inputs
    outputs = [tokens[:0]]
    for sample, end in enumerate(np.cumsum(lengths)):
        rows = np.vstack([tokens[end - lengths[sample] : end], *(c[sample] for c in candidates)])
        encoded = encode_history(node, linear, positions, rows)
        outputs.append(encoded[-1:] if candidates else encoded)
    return np.vstack(outputs)

"""Shoal's embedding tables under a PyTorch model. See docs/reference/libraries.md."""

from shoal.torch._collection import EmbeddingBagCollection
from shoal.torch._keyed_tensor import KeyedTensor
from shoal.torch._layout import EmbeddingBagConfig

__all__ = ["EmbeddingBagCollection", "EmbeddingBagConfig", "KeyedTensor"]

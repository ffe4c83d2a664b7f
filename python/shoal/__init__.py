"""Trains recommenders whose embedding tables outgrow a GPU."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from shoal._calls import ShoalWarning
from shoal._histories import histories
from shoal._library import version as __version__
from shoal._model import Model, load
from shoal._training import fit, train

__all__ = ["Model", "ShoalWarning", "__version__", "fit", "histories", "load", "train"]

if TYPE_CHECKING:
    from shoal import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports `shoal.torch`, and with it PyTorch, only when it is first used."""
        if name == "torch":
            return importlib.import_module("shoal.torch")
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")

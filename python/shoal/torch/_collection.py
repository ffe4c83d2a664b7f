"""The PyTorch module that owns the tables."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor

from shoal._calls import ShoalWarning, to_json
from shoal.torch._autograd import Call, Pool
from shoal.torch._batches import read_batch, read_flat_batch
from shoal.torch._keyed_tensor import KeyedTensor
from shoal.torch._layout import EmbeddingBagConfig, Layout
from shoal.torch._state import LR_FACTOR, StateError, entry_name, find_state
from shoal.torch._tables import Lookup, Tables, describe


class EmbeddingBagCollection(torch.nn.Module):
    """Embedding tables that pool bags of ids, and update themselves in the backward pass.

    Args:
        tables: The `tables` section of a config. `ids` is `index` unless it is given.
        optimizer: The `optimizer.sparse` section, or a dict of `sparse` and `schedule`.
        device: Where the tables lie. Without it, they go where the first batch is.
        dtype: The type of the pooled vectors. A table's `dtype` is that of its rows.
        seed: With a table's name, it decides the initial values and the rounding noise.
        is_weighted: False passes over the weights that a batch has.
        sharded: False keeps whole tables in this process, even under `mpirun`.
        grad_scaler: The `torch.amp.GradScaler` whose scale the gradients carry.
        table_defaults, cluster: Those sections of a config.
        batch: The samples of all ranks that the planner expects. Batches may have any size.
    """

    def __init__(
        self,
        tables: Mapping[str, Mapping[str, Any] | None],
        optimizer: Mapping[str, Any],
        *,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.float32,
        seed: int = 0,
        is_weighted: bool = True,
        sharded: bool = True,
        grad_scaler: Any = None,
        table_defaults: Mapping[str, Any] | None = None,
        cluster: Mapping[str, Any] | None = None,
        batch: int | None = None,
    ) -> None:
        super().__init__()
        if not (isinstance(tables, Mapping) and isinstance(optimizer, Mapping)):
            raise ValueError(
                'tables and optimizer must be dicts, such as {"item": {"rows": 1000, "dim": 16}}'
                ' and {"name": "adagrad", "lr": 0.05}'
            )
        config = {
            "tables": tables,
            "optimizer": optimizer if "sparse" in optimizer else {"sparse": optimizer},
            "seed": seed,
            "table_defaults": table_defaults,
            "cluster": cluster,
            "batch": batch,
        }
        given = {key: value for key, value in config.items() if value is not None}
        self._config = to_json(given)
        self._layout = Layout(describe(self._config))
        self._first_lr = float(json.loads(self._config)["optimizer"]["sparse"]["lr"])
        self._group: dict[str, Any] = {"lr": self._first_lr}
        self._is_weighted = is_weighted
        self._sharded = sharded
        self.grad_scaler = grad_scaler
        # The rows are no parameters. This one stands for them, so that every way in which PyTorch
        # freezes, moves or casts a model reaches the tables. Its value is never read or saved.
        anchor = torch.zeros(1, device=device, dtype=dtype)
        self._follows_batch = device is None or anchor.is_meta
        if anchor.is_meta:
            anchor = torch.zeros(1, device="cpu", dtype=dtype)
        self._anchor = torch.nn.Parameter(anchor)
        self._tables: Tables | None = None
        self._optimizer: _FusedOptimizer | None = None
        if not self._follows_batch:
            self._allocated()

    def forward(
        self,
        features: Any,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        offsets: Tensor | None = None,
    ) -> KeyedTensor:
        """Pools a KeyedJaggedTensor, a dict by feature, or all ids with `lengths` or `offsets`.

        In a dict, a feature is ids of shape [B] or [B, L]; `(ids, offsets)` or `(ids, offsets,
        weights)` with B + 1 offsets; a dict of `values`, `lengths` or `offsets`, and `weights`; or
        a jagged tensor. In the result, a column that reads several tables is `column@table`.
        """
        if torch.compiler.is_compiling():
            pool = torch.compiler.disable(self._pool)
            return pool(features, lengths, weights, offsets)  # type: ignore[no-any-return]
        return self._pool(features, lengths, weights, offsets)

    def _pool(self, features: Any, lengths: Any, weights: Any, offsets: Any) -> KeyedTensor:
        layout, records = self._layout, torch.is_grad_enabled()
        trains = records and self.training and self._anchor.requires_grad and layout.trains
        lookup = Lookup.TRAIN if trains else Lookup.SCORE
        try:
            if lengths is None and offsets is None and weights is None:
                batch = read_batch(layout, features, self._is_weighted)
            else:
                weights = weights if self._is_weighted else None
                batch = read_flat_batch(layout, features, lengths, offsets, weights)
        except Exception:
            if self._tables is not None and self._tables.ranks > 1:
                self._tables.refuse(lookup)
            raise
        if self._follows_batch:
            self.to(batch.ids.device)
            self._follows_batch = False
        tables, dtype = self._allocated(), self._anchor.dtype
        if trains and self._sharded:
            _check_processes(tables.ranks)
        computed = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        call = Call(tables, layout, lookup, computed, self._prepare_update)
        if records:
            vectors = Pool.apply(self._anchor, batch.weights, batch, call)
        else:
            vectors = call.run(batch, lookup)
        # TorchRec's own batch gets TorchRec's own result.
        kind = getattr(sys.modules.get(type(features).__module__), "KeyedTensor", KeyedTensor)
        is_torchrec = kind.__module__.startswith("torchrec.")
        vectors = vectors if dtype == computed else vectors.to(dtype)
        return (kind if is_torchrec else KeyedTensor)(layout.names[:], layout.dims[:], vectors)

    def _prepare_update(self, tables: Tables, gradient: Tensor) -> tuple[Tensor, float]:
        if tables is not self._tables:
            raise RuntimeError("the tables have moved to another device since this forward")
        if self.grad_scaler is not None:
            gradient = gradient / self.grad_scaler.scale(gradient.new_ones((), dtype=torch.float32))
        if tables.ranks > 1:  # DistributedDataParallel takes the mean of the ranks' gradients.
            gradient = gradient.float() / tables.ranks
        return gradient, self._lr_factor()

    @property
    def lr(self) -> float:
        """The learning rate. Tables with their own optimizer change theirs in proportion."""
        return float(self._learning_group()["lr"])

    @lr.setter
    def lr(self, value: float) -> None:
        if not (math.isfinite(value) and value >= 0):
            raise ValueError(f"the learning rate cannot be {value}")
        self._learning_group()["lr"] = value

    @property
    def fused_optimizer(self) -> torch.optim.Optimizer:
        """An optimizer that only holds `lr`, for PyTorch's schedulers to change."""
        if self._optimizer is None:
            self._optimizer = _FusedOptimizer([torch.empty(0)], self._group)
        return self._optimizer

    def _learning_group(self) -> dict[str, Any]:
        return self._group if self._optimizer is None else self._optimizer.param_groups[0]

    def _lr_factor(self) -> float:
        if self._first_lr == 0 and self.lr != 0:
            raise ValueError("a learning rate that was made as 0 cannot be changed")
        return self.lr / self._first_lr if self._first_lr else 1

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return list(self._layout.configs)

    def is_weighted(self) -> bool:
        return self._is_weighted

    def report(self) -> dict[str, Any]:
        """The steps, the dropped updates, and each table's sharding, placement and keys."""
        return self._allocated().report()

    def extra_repr(self) -> str:
        configs = self._layout.configs
        return ", ".join(f"{c.name}: {c.num_embeddings} x {c.embedding_dim}" for c in configs)

    def _allocated(self) -> Tables:
        if self._tables is None:
            self._tables = Tables(self._config, self.device, self._sharded)
        return self._tables

    def _restored(self, state: dict[str, Tensor], device: torch.device) -> Tables:
        config = json.loads(self._config)
        for table in (config.get("table_defaults"), *config["tables"].values()):
            (table or {}).pop("init_from", None)
        tables = Tables(json.dumps(config), device, self._sharded)
        tables.write({k: t.float() if t.is_floating_point() else t for k, t in state.items()})
        return tables

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = fn(self._anchor.detach()).device
        if device != self.device:
            if self._tables is not None:
                self._tables = self._restored(self._tables.read(), device)
            self._follows_batch = False
        with torch.inference_mode(False):  # The first batch may come in that mode.
            super()._apply(fn, recurse)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = None if self._tables is None else self._tables.read()
        return {**super().__getstate__(), "_tables": state}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__({**attributes, "_tables": None})
        if attributes["_tables"] is not None:
            self._tables = self._restored(attributes["_tables"], self.device)

    def _save_to_state_dict(self, entries: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state = self._allocated().read()
        state[LR_FACTOR] = torch.tensor(self._lr_factor(), dtype=torch.float64, device="cpu")
        entries.update({prefix + entry_name(name): tensor for name, tensor in state.items()})

    def _load_from_state_dict(
        self,
        entries: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        errors: list[str],
    ) -> None:
        # The base class runs the hooks. It knows none of the entries, and misses the anchor.
        absent: list[str] = []
        unused: list[str] = []
        super()._load_from_state_dict(entries, prefix, metadata, strict, absent, unused, errors)
        state, used, missing = find_state(self._layout, entries, prefix)
        missing_keys += [key for key in absent if key != f"{prefix}_anchor"] + missing
        unexpected_keys.extend(key for key in unused if key not in used)
        lr_factor = state.pop(LR_FACTOR, None)
        try:
            self._allocated().write(state)
        except ValueError as error:
            raise StateError(f"cannot load {prefix}embedding_bags: {error}") from None
        if lr_factor is not None:
            self.lr = self._first_lr * float(lr_factor)
        for name, table in self.report()["tables"].items():
            stored = len(state.get(f"{name}.keys", ()))
            if table.get("keys", 0) < stored:
                message = (
                    f"table {name} keeps {table['keys']} of its {stored} stored keys; the others"
                    " have expired or found no room in its rows"
                )
                warnings.warn(message, ShoalWarning, stacklevel=2)


class _FusedOptimizer(torch.optim.Optimizer):
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """The backward pass has already updated the tables."""
        return None if closure is None else closure()


def _check_processes(ranks: int) -> None:
    distributed = torch.distributed
    is_joined = ranks == 1 and distributed.is_available() and distributed.is_initialized()
    if is_joined and (processes := distributed.get_world_size()) > 1:
        raise RuntimeError(
            f"torch.distributed has {processes} processes, but mpirun did not start them, so"
            " each would train other tables; use mpirun, or sharded=False if that is meant"
        )

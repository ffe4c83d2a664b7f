"""The tables in autograd's graph. A backward pass updates them once, when it ends."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shoal.torch._batches import Batch, concatenate
from shoal.torch._layout import Layout
from shoal.torch._tables import Lookup, Tables


class Call(NamedTuple):
    """What one forward of a collection is made with."""

    tables: Tables
    layout: Layout
    lookup: Lookup
    dtype: torch.dtype
    # Takes the gradient for the update, and returns it with the factor on the learning rate.
    prepare: Callable[[Tables, Tensor], tuple[Tensor, float]]

    def run(self, batch: Batch, lookup: Lookup) -> Tensor:
        return self.tables.forward(batch, lookup, self.layout.width, self.dtype)


class _Arrival(NamedTuple):
    batch: Batch
    ticket: object
    gradient: Tensor
    stream: Any


class _Update:
    """Collects the gradients of all of a collection's forwards in one backward pass."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.arrivals: list[_Arrival] = []

    def __call__(self) -> None:
        tables = self._call.tables
        stream = tables.stream()
        for arrival in self.arrivals:
            if stream is not None and arrival.stream != stream:
                stream.wait_stream(arrival.stream)
                for tensor in (arrival.gradient, *arrival.batch):
                    if isinstance(tensor, Tensor):
                        tensor.record_stream(stream)
        batch, ticket, gradient, _ = self.arrivals[0]
        if len(self.arrivals) > 1:
            in_order = self.arrivals[::-1]
            batch = concatenate([one.batch for one in in_order], len(self._call.layout.features))
            gradient = torch.cat([one.gradient for one in in_order])
        # The library holds one batch, so any other is looked up again.
        if len(self.arrivals) > 1 or ticket is not tables.ticket:
            self._call.run(batch, Lookup.TRAIN_AGAIN)
        self.arrivals.clear()
        tables.backward(*self._call.prepare(tables, gradient))


# By backward pass and tables. The pass owns each, so one that fails leaves nothing behind.
_updates: "weakref.WeakValueDictionary[tuple[int, int], _Update]" = weakref.WeakValueDictionary()


class Pool(torch.autograd.Function):
    """`anchor` is the parameter that stands for the tables' rows.

    Its gradient is zero rather than None, since DistributedDataParallel and hand-written
    optimizers expect a gradient of every parameter.
    """

    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, weights: Tensor | None, batch: Batch, call: Call
    ) -> Tensor:
        if weights is not None:
            batch = batch._replace(weights=weights.detach())
        vectors = call.run(batch, call.lookup)
        ctx.save_for_backward(batch.lengths, batch.ids, weights)
        ctx.call, ctx.ticket, ctx.anchor = call, call.tables.ticket, anchor
        ctx.set_materialize_grads(False)
        return vectors

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        call, tables = ctx.call, ctx.call.tables
        lengths, ids, weights = ctx.saved_tensors
        gradient = gradient.detach()
        batch = Batch(
            gradient.shape[0], lengths, ids, None if weights is None else weights.detach()
        )
        weight_gradient = None
        if ctx.needs_input_grad[1]:
            if ctx.ticket is not tables.ticket:
                call.run(batch, Lookup.SCORE)
            weight_gradient = tables.weight_gradient(gradient, len(ids))
        if call.lookup == Lookup.TRAIN:
            key = (torch._C._current_graph_task_id(), id(tables))
            update = _updates.get(key)
            if update is None:
                update = _updates[key] = _Update(call)
                torch.autograd.Variable._execution_engine.queue_callback(update)
            update.arrivals.append(_Arrival(batch, ctx.ticket, gradient, tables.stream()))
        anchor_gradient = torch.zeros_like(ctx.anchor) if ctx.needs_input_grad[0] else None
        return anchor_gradient, weight_gradient, None, None

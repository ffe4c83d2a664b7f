"""What each rank of test_torch_ranks.py runs: torch_rank.py SCENE FOLDER DEVICE."""

import os
import sys
import time
from pathlib import Path

import torch
from bag_models import ADAGRAD, SGD, draw_batch, slice_batch
from shoal.torch import EmbeddingBagCollection

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
ROWWISE = {"name": "rowwise_adagrad", "lr": 0.1, "eps": 1e-3}
CACHED = {"placement": "cached", "cache_fraction": 0.3}
PINNED = {
    "table": {"sharding": "table", "optimizer": {"name": "adam", "lr": 0.05, "eps": 1e-3}},
    "row": {"sharding": "row", "pooling": "mean", "optimizer": ROWWISE},
    "node_row": {"sharding": "node_row", "ids": "hash"},
    "column": {"sharding": "column", "dim": 24},
    "replicated": {"sharding": "replicated", "dim": 6, **CACHED},
    "cached": {"sharding": "row", **CACHED},
    "keyed": {"sharding": "row", "ids": "key", "rows": 13000, "min_count": 2},
}
PLANNED = {"row": {"rows": 100_000}, "table": {}}
NARROW = {
    "int8": {"sharding": "column", "dtype": "int8", "column_blocks": 4},
    "fp16": {"sharding": "row", "dtype": "fp16", **CACHED},
}
ROWS = dict.fromkeys(PINNED, 70)


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        options = {"table_defaults": {"rows": 70, "dim": 8}, "device": device}
        self.pinned = EmbeddingBagCollection(PINNED, ADAGRAD, **options)
        self.planned = EmbeddingBagCollection(PLANNED, SGD, seed=1, **options)
        torch.manual_seed(0)
        self.dense = torch.nn.Linear(86, 1).to(device)

    def forward(self, *batches):
        both = (self.pinned, self.planned)
        pooled = [torch.cat([one(batch).values() for one in both], dim=1) for batch in batches]
        return self.dense(torch.cat(pooled))


def narrow(device, seed):
    defaults = {"rows": 70, "dim": 12}
    return EmbeddingBagCollection(
        NARROW, ROWWISE, table_defaults=defaults, device=device, seed=seed
    )


def own_part(seed, samples, device):
    """Later ranks have more samples, and in the smallest batches the first has none."""
    first, end = (samples * rank**2 // RANKS**2 for rank in (RANK, RANK + 1))
    return slice_batch(draw_batch(seed, samples, ROWS, device, weighted=seed == 2), first, end)


def on_cpu(state):
    return {name: tensor.cpu().clone() for name, tensor in state.items()}


def learn(device, wrap=None):
    """Without `wrap` to average its gradient, the dense layer does not train."""
    model = Model(device)
    start, wrapped = on_cpu(model.state_dict()), wrap(model) if wrap else model
    for step, sizes in enumerate([[20], [3, 9], [90]]):
        scores = wrapped(*(own_part(step + 9 * i, size, device) for i, size in enumerate(sizes)))
        with torch.no_grad():
            for _ in range(17 if step == 2 else 1):  # So many small batches shrink the buffers.
                model(own_part(7, 4, device))
        ((scores - 1).square().sum() * RANKS / sum(sizes)).backward()
        for parameter in model.parameters() if wrap else ():
            parameter.data -= 0.1 * parameter.grad
        model.zero_grad()
    return model, start


def error_of(call):
    try:
        call()
    except (ValueError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def misuse(tables, device):
    good = dict.fromkeys(ROWS, torch.tensor([1, 2], device=device))
    bad = {**good, "row": torch.tensor([1, 70], device=device)}
    return [
        error_of(lambda: tables(bad if RANK == 1 else good)),
        error_of(lambda: tables({} if RANK == 1 else good)),
        error_of(lambda: tables.state_dict() if RANK == 0 else tables(good)),
    ]


def handled_signals():
    lines = Path("/proc/self/status").read_text().splitlines()
    mask = int(next(line for line in lines if line.startswith("SigCgt")).split()[1], 16)
    return mask & (2**31 - 1)  # The C library takes a later one for its threads.


def train(folder, device, wrap=None):
    torch.zeros(1, device=device)
    signals = handled_signals()
    model, _ = learn(device, wrap)
    results = {"errors": misuse(model.pinned, device), "state": on_cpu(model.state_dict())}
    results["report"] = model.pinned.report()
    model.load_state_dict(torch.load(folder / "lone.pt"))
    results["loaded"] = on_cpu(model.state_dict())
    tables = narrow(device, seed=0)
    tables.load_state_dict(narrow(device, seed=1).state_dict())
    results["narrow"] = tables.state_dict()
    results["keeps_signals"] = handled_signals() == signals
    if RANK == 0:  # The other ranks have ended.
        results["late"] = error_of(model.state_dict)
    torch.save(results, folder / f"{RANK}.pt")


def beside_others(folder, device):
    from mpi4py import MPI

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=RANK, world_size=RANKS)

    def wrap(model):
        request = MPI.COMM_WORLD.irecv()  # It would take any message on that communicator.
        model.eval()(own_part(0, 9, device))
        MPI.COMM_WORLD.send("own", (RANK + 1) % RANKS)
        assert request.wait() == "own"
        return torch.nn.parallel.DistributedDataParallel(model.train())

    train(folder, device, wrap)
    torch.distributed.destroy_process_group()


def stall(folder, device):
    def made(seconds):
        table = {"a": {"rows": 9, "dim": 4}}
        return EmbeddingBagCollection(table, SGD, device=device, cluster={"timeout_s": seconds})

    patient, hasty = made(200), made(2)
    if RANK == 1:
        time.sleep(200)
    (folder / "error").write_text(f"{error_of(hasty.report)}\n{error_of(patient.report)}")
    sys.exit(3)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])

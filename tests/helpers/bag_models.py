"""Batches and references for the tests of shoal.torch. Nothing here needs TorchRec."""

import torch
import torch.nn.functional as F

SGD = {"name": "sgd", "lr": 0.5}
ADAGRAD = {"name": "adagrad", "lr": 0.1, "eps": 1e-3}
TABLES = {
    "user": {"rows": 50, "dim": 8},
    "item": {"rows": 30, "dim": 12, "features": ["item", {"column": "seen", "pooling": "mean"}]},
}
ROWS = {"user": 50, "item": 30, "seen": 30}


def draw_batch(seed, samples=16, rows=ROWS, device="cpu", weighted=False, longest=4):
    """By feature: (values, offsets) or (values, offsets, weights). Some bags are empty."""
    random = torch.Generator().manual_seed(seed)
    batch = {}
    for feature, count in rows.items():
        lengths = torch.randint(longest + 1, (samples,), generator=random)
        ids = torch.randint(count, (int(lengths.sum()),), generator=random)
        weights = [torch.rand(len(ids), generator=random) + 0.5] if weighted else []
        parts = (ids, F.pad(lengths.cumsum(0), (1, 0)), *weights)
        batch[feature] = tuple(part.to(device) for part in parts)
    return batch


def slice_batch(batch, first, end):
    def cut(ids, offsets, *weights):
        own = slice(int(offsets[first]), int(offsets[end]))
        return ids[own], offsets[first : end + 1] - own.start, *(part[own] for part in weights)

    return {feature: cut(*bags) for feature, bags in batch.items()}


class Jagged:
    """The least that a KeyedJaggedTensor must have."""

    def __init__(self, batch):
        self.batch = batch

    def keys(self):
        return list(self.batch)

    def values(self):
        return torch.cat([bags[0] for bags in self.batch.values()])

    def lengths(self):
        return torch.cat([bags[1].diff() for bags in self.batch.values()])


def loss_of(vectors, seed=0):
    """Its gradient differs from element to element, and depends on the vectors."""
    target = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(seed))
    return (vectors - target.to(vectors.device)).square().mean()


def weights_of(state):
    return {name: tensor for name, tensor in state.items() if name.endswith(".weight")}


class Reference(torch.nn.Module):
    """TABLES in plain PyTorch on the CPU, starting from the weights of a collection."""

    def __init__(self, collection):
        super().__init__()
        state = collection.state_dict()
        self.embedding_bags = torch.nn.ModuleDict(
            {
                name: torch.nn.Embedding.from_pretrained(
                    state[f"embedding_bags.{name}.weight"].clone(), freeze=False
                )
                for name in TABLES
            }
        )
        self.optimizer = torch.optim.Adagrad(self.parameters(), ADAGRAD["lr"], eps=ADAGRAD["eps"])

    def forward(self, batch):
        pooled = []
        for feature, table in (("user", "user"), ("item", "item"), ("seen", "item")):
            ids, offsets, *weights = (part.cpu() for part in batch[feature])
            sums = F.embedding_bag(
                ids,
                self.embedding_bags[table].weight,
                offsets,
                mode="sum",
                per_sample_weights=weights[0] if weights else None,
                include_last_offset=True,
            )
            pooled.append(
                sums / offsets.diff().clamp(min=1)[:, None] if feature == "seen" else sums
            )
        return torch.cat(pooled, dim=1)

    def step(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


def assert_within_rounding(state, expected, start):
    """Each tensor differs from the expected one by at most 0.001 of that one's change."""
    for name, tensor in expected.items():
        if not tensor.is_floating_point() or tensor.dim() == 0:
            assert torch.equal(state[name], tensor), name
            continue
        is_comparable = name in start and start[name].shape == tensor.shape
        change = (tensor - start[name] if is_comparable else tensor).norm()
        assert change > 0, name
        assert (state[name] - tensor).norm() <= 1e-3 * change, name


def assert_same_bits(state, expected):
    assert list(state) == list(expected)
    for name, tensor in expected.items():
        assert state[name].dtype == tensor.dtype, name
        assert torch.equal(state[name], tensor), name

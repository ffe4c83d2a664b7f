"""TorchRec's DLRM on its own tables and on those of shoal.torch."""

import copy

import pytest
import shoal.torch
import torch
from bag_models import assert_within_rounding, draw_batch

torchrec = pytest.importorskip("torchrec")

from torchrec.models.dlrm import DLRM  # noqa: E402
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad  # noqa: E402

# The feature `item` reads two tables.
FEATURES = {"users": ["user"], "goods": ["item", "seen"], "brands": ["item"]}
ROWS = {"seen": 20, "unread": 5, "user": 20, "item": 20}
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.5}),
    "adagrad": (torch.optim.Adagrad, {"lr": 0.1, "eps": 1e-3}),
    "rowwise_adagrad": (RowWiseAdagrad, {"lr": 0.1, "eps": 1e-3}),
    "adam": (torch.optim.Adam, {"lr": 0.05, "eps": 1e-3}),
}


def both_collections(features, rule, pooling, weighted):
    configs = [
        torchrec.EmbeddingBagConfig(
            name=name,
            num_embeddings=20,
            embedding_dim=8,
            feature_names=columns,
            pooling=torchrec.PoolingType(pooling.upper()),
        )
        for name, columns in features.items()
    ]
    tables = {
        name: {"rows": 20, "dim": 8, "features": columns, "pooling": pooling}
        for name, columns in features.items()
    }
    return (
        torchrec.EmbeddingBagCollection(configs, is_weighted=weighted),
        shoal.torch.EmbeddingBagCollection(tables, {"name": rule, **OPTIMIZERS[rule][1]}),
    )


def keyed_jagged(seed, weighted, id_type=torch.int64):
    """Every row occurs, so that PyTorch's dense Adam updates the rows that a sparse one does."""
    batch = draw_batch(seed, 128, ROWS, weighted=weighted)
    assert all(len(batch[name][0].unique()) == rows for name, rows in ROWS.items())
    ids, offsets, *weights = zip(*batch.values(), strict=True)
    return torchrec.KeyedJaggedTensor(
        keys=list(batch),
        values=torch.cat(ids).to(id_type),
        lengths=torch.cat([one.diff() for one in offsets]).to(id_type),
        weights=torch.cat(weights[0]) if weighted else None,
    )


@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("mean", False), ("sum", True)])
def test_dlrm_learns_the_same(rule, pooling, weighted):
    torch.manual_seed(0)
    features = {name: FEATURES[name] for name in ("users", "goods")}
    theirs, ours = (
        DLRM(tables, 3, dense_arch_layer_sizes=[16, 8], over_arch_layer_sizes=[32, 1])
        for tables in both_collections(features, rule, pooling, weighted)
    )
    start = copy.deepcopy(theirs.state_dict())
    ours.load_state_dict(start)
    kind, settings = OPTIMIZERS[rule]
    optimizers = [
        kind(theirs.sparse_arch.parameters(), **settings),
        torch.optim.SGD([*theirs.dense_arch.parameters(), *theirs.over_arch.parameters()], 0.1),
        torch.optim.SGD(ours.parameters(), 0.1),
    ]
    for step in range(3):
        numbers, labels = torch.randn(128, 3), torch.randint(2, (128, 1)).float()
        batch = keyed_jagged(step, weighted, torch.int32 if step == 1 else torch.int64)
        for model in (theirs, ours):
            logits = model(numbers, batch)
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_within_rounding(ours.state_dict(), theirs.state_dict(), start)


def test_names_and_results_are_those_of_torchrec():
    theirs, ours = both_collections(FEATURES, "sgd", "sum", weighted=True)
    assert not theirs.load_state_dict(ours.state_dict(), strict=False).missing_keys
    batch = keyed_jagged(0, weighted=True)
    by_offsets = torchrec.KeyedJaggedTensor(
        batch.keys(), batch.values(), batch.weights(), offsets=batch.offsets()
    )
    expected, groups = theirs(batch), [["seen", "user"], ["item@brands"]]
    assert isinstance(ours(batch), torchrec.KeyedTensor)
    for pooled in (ours(batch), ours(by_offsets), ours(batch.to_dict())):
        assert pooled.keys() == expected.keys()
        assert pooled.offset_per_key() == expected.offset_per_key()
        torch.testing.assert_close(pooled.to_dict(), expected.to_dict())
        torch.testing.assert_close(
            *(torchrec.KeyedTensor.regroup([one], groups) for one in (pooled, expected))
        )

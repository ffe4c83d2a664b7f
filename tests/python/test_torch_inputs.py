"""The forms of a batch and of a config that shoal.torch takes, and those that it refuses."""

import numpy as np
import pytest
import torch
from bag_models import ROWS, SGD, TABLES, Jagged, Reference, assert_same_bits, draw_batch
from shoal.torch import EmbeddingBagCollection


def each(batch, convert):
    return {feature: convert(*bags) for feature, bags in batch.items()}


def strided(tensor):
    return tensor.repeat_interleave(2)[::2]


FORMS = {
    "offsets": lambda batch: [batch],
    "lists": lambda batch: [each(batch, lambda *bags: list(bags))],
    "int32": lambda batch: [each(batch, lambda ids, at: (ids.int(), at.int()))],
    "uint8": lambda batch: [each(batch, lambda ids, at: (ids.byte(), at))],
    "lengths": lambda batch: [each(batch, lambda ids, at: {"values": ids, "lengths": at.diff()})],
    "nested": lambda batch: [each(batch, torch.nested.nested_tensor_from_jagged)],
    "jagged": lambda batch: [Jagged(batch)],
    "reordered": lambda batch: [Jagged({"other": batch["user"], **dict(reversed(batch.items()))})],
    "flat": lambda batch: [strided(Jagged(batch).values()), Jagged(batch).lengths().view(3, -1)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(device, form):
    tables = EmbeddingBagCollection(TABLES, SGD, device=device)
    for samples in (9, 0):
        batch = draw_batch(1, samples, device=device)
        vectors = tables(*FORMS[form](batch)).values()
        assert vectors.shape == (samples, 32)
        if samples > 0:
            torch.testing.assert_close(vectors.cpu(), Reference(tables)(batch))
        vectors.sum().backward()


@pytest.mark.parametrize("first_device", [None, "meta"])
def test_vectors_and_matrices_of_ids_and_the_result_by_name(device, first_device):
    tables = EmbeddingBagCollection(TABLES, SGD, device=first_device)
    state = tables.state_dict()
    user, item = (state[f"embedding_bags.{name}.weight"].to(device) for name in TABLES)
    one, many = torch.tensor([3, 4], device=device), torch.arange(6, device=device).view(3, 2).t()
    pooled = tables({"user": one, "item": many, "seen": many, "label": None})
    expected = {"user": user[one], "item": item[many].sum(1), "seen": item[many].mean(1)}
    torch.testing.assert_close(pooled.to_dict(), expected)
    assert pooled.keys() == list(expected)
    assert (pooled.length_per_key(), pooled.offset_per_key()) == ([8, 12, 12], [0, 8, 20, 32])
    assert tables.device.type == pooled.device().type == device


def test_the_keys_of_a_feature_apply(device):
    features = [
        {"column": "padded", "missing": [-1, "NA"], "max_length": 2},
        {"column": "rated", "weights": "stars"},
        {"column": "rare", "optional": True},
    ]
    tables = EmbeddingBagCollection({"a": {"rows": 9, "dim": 2, "features": features}}, SGD)
    rows = tables.state_dict()["embedding_bags.a.weight"]
    batch = {
        "padded": torch.tensor([[1, 2, -1, 3], [-1, 4, -1, -1]], device=device),
        "rated": torch.tensor([5, 6], device=device),
        "stars": torch.tensor([2, 3], device=device),
    }
    pooled = tables(batch).to("cpu")
    torch.testing.assert_close(pooled["padded"], torch.stack([rows[2] + rows[3], rows[4]]))
    torch.testing.assert_close(pooled["rated"], torch.stack([2 * rows[5], 3 * rows[6]]))
    assert not pooled["rare"].any()


def ids_of_every_length():
    random = np.random.default_rng(0)
    ids = [int(random.integers(10**n, min(10 ** (n + 1), 2**63))) for n in list(range(19)) * 5]
    return sorted({0, 2**63 - 1, -(2**63), *ids, *(-one for one in ids)})


def test_ids_are_mapped_as_in_a_file(device):
    xxhash = pytest.importorskip("xxhash") if device == "cpu" else None
    config = {ids: {"rows": 1009, "dim": 2, "ids": ids} for ids in ("hash", "modulo", "key")}
    ids = ids_of_every_length()

    def pool(where):
        tables = EmbeddingBagCollection(config, SGD, device=where)
        pooled = tables(dict.fromkeys(config, torch.tensor(ids, device=where))).to("cpu")
        return pooled, tables.state_dict()

    pooled, state = pool(device)
    assert torch.equal(pooled["modulo"], state["embedding_bags.modulo.weight"][np.mod(ids, 1009)])
    if xxhash is None:
        on_cpu, state_on_cpu = pool("cpu")
        torch.testing.assert_close(pooled.values(), on_cpu.values())
        assert torch.equal(*(one["embedding_bags.key.keys"] for one in (state, state_on_cpu)))
        return
    hashes = [xxhash.xxh3_64_intdigest(str(one).encode()) for one in ids]
    rows = [one % 1009 for one in hashes]
    assert torch.equal(pooled["hash"], state["embedding_bags.hash.weight"][rows])
    assert state["embedding_bags.key.keys"].numpy().view(np.uint64).tolist() == sorted(hashes)


T = torch.tensor
BAD_BATCHES = [
    ({"user": T([1]), "item": T([1])}, "lacks the feature seen"),
    ({"user": T([1]), "item": T([1, 2]), "seen": T([1])}, "item has 2 samples"),
    ({"user": T([1.0]), "item": T([1]), "seen": T([1])}, "user are torch.float32"),
    ({"user": [1], "item": T([1]), "seen": T([1])}, "feature user must be a tensor"),
    (dict.fromkeys(ROWS, (T([1, 2, 3]), T([0, 2]))), "offsets rise from 0"),
    (dict.fromkeys(ROWS, (T([1, 2, 3]), T([0, 4, 3]))), "offsets rise from 0"),
    (dict.fromkeys(ROWS, (T([1]), T([0, 1]), T([1.0, 2.0]))), "weights of feature user"),
    (Jagged(dict.fromkeys(ROWS, (T([1]), T([0, 2])))), "do not add up to the batch's 3 ids"),
    (Jagged(dict.fromkeys(reversed(ROWS), (T([1]), T([0, 2])))), "do not add up"),
    (T([1, 2, 3]), "not Tensor alone"),
]


@pytest.mark.parametrize(("batch", "message"), BAD_BATCHES)
def test_a_bad_batch_is_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingBagCollection(TABLES, SGD)(batch)


def test_lengths_that_are_wrong_by_feature_but_right_in_sum_are_refused(device):
    tables = EmbeddingBagCollection(TABLES, SGD, device=device, table_defaults={"ids": "hash"})
    start, ids = tables.state_dict(), T([1, 2], device=device)
    batch = {name: (ids, T([0, end], device=device)) for end, name in enumerate(ROWS, start=1)}
    with pytest.raises(ValueError, match="lengths"):
        tables(batch).values().sum().backward()
    assert_same_bits(tables.state_dict(), start)


@pytest.mark.parametrize(
    ("tables", "optimizer", "message"),
    [
        ({}, SGD, "at least one table"),
        ({"a": {"rows": 9}}, SGD, "tables.a.dim: required"),
        ({"a": {"rows": 9, "dim": 4, "poling": "sum"}}, SGD, "pooling"),
        ({"a": {"rows": 9, "dim": 4, "min_count": 2}}, SGD, "without `ids: key`; remove it$"),
        ({"a": {"rows": 9, "dim": 4}}, {"name": "sdg", "lr": 1}, "optimizer.sparse.name"),
        ({"a": {"rows": 9, "dim": 4}}, {"name": "sgd", "lr": -1}, "optimizer.sparse.lr"),
        ({"a": {"rows": 9, "dim": 4}}, "sgd", "must be dicts"),
        ([object()], SGD, "must be dicts"),
        ({"a": {"rows": 2**38, "dim": 4096}}, SGD, "fit"),
        (
            {
                "a": {
                    "rows": 9,
                    "dim": 4,
                    "pooling": "none",
                    "features": [{"column": "a", "max_length": 3}],
                }
            },
            SGD,
            "by sum or mean",
        ),
    ],
)
def test_a_bad_config_is_refused(tables, optimizer, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingBagCollection(tables, optimizer, device="cpu")


def test_a_config_may_hold_paths_numpy_numbers_and_any_name(tmp_path):
    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.save(tmp_path / "rows.npy", rows)
    table = {"rows": np.int64(4), "dim": 3, "init_from": tmp_path / "rows.npy", "trainable": False}
    name = 'zürich.a: "🐟"'
    tables = EmbeddingBagCollection({name: {**table, "placement": "cached"}}, SGD)
    assert np.array_equal(tables({name: T([3, 1])})[name].detach(), rows[[3, 1]])
    tables.load_state_dict(tables.state_dict())

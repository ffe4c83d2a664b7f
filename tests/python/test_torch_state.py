"""Saving, loading, copying and moving the tables of shoal.torch."""

import copy
import io
import pickle

import pytest
import shoal
import torch
from bag_models import (
    ADAGRAD,
    SGD,
    TABLES,
    assert_same_bits,
    assert_within_rounding,
    draw_batch,
    loss_of,
    weights_of,
)
from programs import run, train
from shoal.torch import EmbeddingBagCollection

KEYED = {"ids": "key", "rows": 40, "min_count": 2, "ttl_steps": 3}
CACHED = {"placement": "cached", "cache_fraction": 0.2}
ADAM = {"name": "partial_rowwise_adam", "lr": 0.05, "eps": 1e-3}
KINDS = {
    "plain": {"rows": 60},
    "fp16": {"rows": 60, "dtype": "fp16", "optimizer": {**ADAM, "name": "adam"}},
    "bf16": {"rows": 60, "dtype": "bf16", **CACHED},
    "int8": {"rows": 60, "dtype": "int8", "column_blocks": 2},
    "keyed": KEYED,
    "keyed_int8": {**KEYED, "dtype": "int8", **CACHED},
    "frozen": {"rows": 60, "trainable": False, "placement": "host"},
}


def nested(device, kinds=KINDS, seed=0):
    tables = EmbeddingBagCollection(kinds, ADAM, table_defaults={"dim": 8}, seed=seed)
    return torch.nn.ModuleDict({"tables": tables, "dense": torch.nn.Linear(2, 2)}).to(device)


def learn(model, steps):
    tables = model["tables"]
    for step in steps:
        batch = draw_batch(step, 12, dict.fromkeys(KINDS, 60), tables.device)
        loss_of(tables(batch).values()).backward()
    return model


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_a_resume_repeats_bit_for_bit(device):
    first = learn(nested(device), range(4))
    first["tables"].lr = 0.02
    # The second has other placements, and has learnt something else before.
    anywhere = {name: {**table, "placement": "device"} for name, table in KINDS.items()}
    second = learn(nested(device, {**anywhere, "plain": {"rows": 60, **CACHED}}), [9])
    second.load_state_dict(through_a_file(first.state_dict()))
    assert_same_bits(second.state_dict(), first.state_dict())
    assert_same_bits(*(learn(model, range(4, 9)).state_dict() for model in (second, first)))
    assert first.state_dict()["tables.steps"] == 9


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_learns_by_itself(device, clone):
    model = learn(nested(device), range(2))
    before, twin = model.state_dict(), clone(model)
    learn(twin, [2])
    assert_same_bits(model.state_dict(), before)
    assert_same_bits(twin.state_dict(), learn(model, [2]).state_dict())


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tables_move_between_devices_and_learn_the_same_there(device):
    kinds = {name: {**table, "dtype": "fp32"} for name, table in KINDS.items()}
    kinds["frozen"] = {"rows": 60}
    model = learn(nested("cpu", kinds), range(2))
    start, moved = model["tables"].state_dict(), copy.deepcopy(model).cuda()
    assert moved["tables"].device.type == "cuda"
    state = learn(moved, range(2, 5)).cpu()["tables"].state_dict()
    assert_within_rounding(state, learn(model, range(2, 5))["tables"].state_dict(), start)


def test_weights_alone_start_the_optimizer_anew(device):
    trained, fresh = (EmbeddingBagCollection(TABLES, ADAGRAD, seed=seed) for seed in (1, 2))
    loss_of(trained(draw_batch(0, device=device)).values()).backward()
    trained.load_state_dict({k: t.double() for k, t in weights_of(fresh.state_dict()).items()})
    assert_same_bits(trained.state_dict(), fresh.state_dict())


def test_weights_load_into_any_storage_type():
    source = EmbeddingBagCollection(TABLES, SGD, table_defaults={"init_range": 1}).state_dict()
    for dtype, spacing in (("fp16", 2**-11), ("bf16", 2**-8), ("int8", 2 / 255)):
        narrow = EmbeddingBagCollection(TABLES, SGD, table_defaults={"dtype": dtype})
        wide = EmbeddingBagCollection(TABLES, SGD)
        narrow.load_state_dict(source)
        wide.load_state_dict(narrow.state_dict())
        torch.testing.assert_close(wide.state_dict(), source, rtol=0, atol=0.51 * spacing)


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("keyed.weight", lambda t: t[1:], "keyed.weight: its shape"),
        ("keyed.keys", torch.zeros_like, "0 is there twice"),
        ("keyed.count_places", lambda t: t.flip(0), "rising places"),
        ("frozen.weight", lambda t: t / 0, "frozen.weight: row 0 has -?inf"),
        ("fp16.weight", lambda t: t.float() + 1e6, "cannot be stored in fp16"),
        ("int8.scale", lambda t: t.tolist(), "must be a tensor"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(entry, change, message):
    tables, state = nested("cpu")["tables"], learn(nested("cpu"), range(2))["tables"].state_dict()
    start = tables.state_dict()
    state[f"embedding_bags.{entry}"] = change(state[f"embedding_bags.{entry}"])
    with pytest.raises(ValueError, match=message):
        tables.load_state_dict(state)
    assert_same_bits(tables.state_dict(), start)


def test_missing_and_unexpected_entries_are_reported():
    tables = EmbeddingBagCollection(TABLES, ADAGRAD)
    state = tables.state_dict()
    state["embedding_bags.other.weight"] = state.pop("embedding_bags.item.state0")
    result = tables.load_state_dict(state, strict=False)
    assert result.missing_keys == ["embedding_bags.item.state0"]
    assert result.unexpected_keys == ["embedding_bags.other.weight"]


def test_a_keyed_table_may_change_its_rows():
    def made(rows):
        return EmbeddingBagCollection({"a": {"ids": "key", "rows": rows, "dim": 4}}, SGD)

    batch = {"a": torch.arange(20) * 10**15}
    source, larger, smaller = made(30), made(9000), made(8)
    source(batch).values().sum().backward()
    larger.load_state_dict(source.state_dict())
    assert torch.equal(larger.eval()(batch).values(), source.eval()(batch).values())
    with pytest.warns(shoal.ShoalWarning, match="keeps 8 of its 20 stored keys"):
        smaller.load_state_dict(source.state_dict())


def test_ids_have_the_rows_that_training_gives_them(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    ids = [7, -3, 12345, 10**12, 2**63 - 1]
    (tmp_path / "rows.csv").write_text("y,a,b\n" + "".join(f"{i % 2},{i},{i}\n" for i in ids))
    tables = {
        name: {"rows": 999, "dim": 4, "ids": how}
        for name, how in zip("ab", ("hash", "key"), strict=True)
    }
    unchanging = {"name": "sgd", "lr": 0}
    config = {
        "seed": 5,
        "device": "cpu",
        "output": "run",
        "data": {"train": "rows.csv", "label": "y"},
        "tables": tables,
        "model": {"interaction": "concat", "top": [4]},
        "optimizer": {"sparse": unchanging, "dense": SGD},
        "train": {"batch": 5},
    }
    train(tmp_path, config)
    pooled = EmbeddingBagCollection(tables, unchanging, seed=5)(
        dict.fromkeys("ab", torch.tensor(ids))
    )
    for name in tables:
        run("embed", "run", "rows.csv", "--block", name, "--out", f"{name}.parquet", cwd=tmp_path)
        expected = parquet.read_table(tmp_path / f"{name}.parquet")["vector"].to_pylist()
        assert pooled[name].tolist() == expected

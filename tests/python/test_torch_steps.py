"""shoal.torch in autograd: what updates the tables, and what does not."""

import contextlib
import copy
import subprocess
import sys

import pytest
import torch
from bag_models import (
    ADAGRAD,
    SGD,
    TABLES,
    Jagged,
    Reference,
    assert_same_bits,
    assert_within_rounding,
    draw_batch,
    loss_of,
)
from programs import ROOT
from shoal.torch import EmbeddingBagCollection
from torch.utils.checkpoint import checkpoint

PLACEMENTS = {
    "device": {},
    "cached": {"placement": "cached", "cache_fraction": 0.2},
    "host": {"placement": "host"},
}


@contextlib.contextmanager
def compared(device, **options):
    """Gives a collection and its twin in PyTorch, which must have learnt the same in the end."""
    tables = EmbeddingBagCollection(TABLES, ADAGRAD, device=device, **options)
    reference, start = Reference(tables), tables.state_dict()
    yield tables, reference
    assert_within_rounding(tables.state_dict(), reference.state_dict(), start)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_batches_of_any_size_train_as_in_pytorch(device, placement):
    with compared(device, table_defaults=PLACEMENTS[placement]) as (tables, reference):
        for step, samples in enumerate((5, 300, 1, 40)):
            batch = draw_batch(
                step, samples, device=device, weighted=step % 2, longest=4 + 9 * step
            )
            vectors, expected = tables(batch).values(), reference(batch)
            torch.testing.assert_close(vectors.cpu(), expected, rtol=1e-4, atol=1e-4)
            loss_of(vectors).backward()
            reference.step(loss_of(expected))
        assert tables.report()["tables"]["item"]["placement"] == placement


@pytest.mark.parametrize("placement", ["device", "cached"])
def test_one_backward_through_several_forwards_is_one_update(device, placement):
    with compared(device, table_defaults=PLACEMENTS[placement]) as (tables, reference):
        for step in range(3):
            batches = [draw_batch(9 * step + i, 7 + i, device=device, weighted=i) for i in (0, 1)]
            loss = sum(loss_of(tables(batch).values()) for batch in batches)
            tables(draw_batch(99, device=device))  # It gets no backward.
            loss.backward()
            reference.step(sum(loss_of(reference(batch)) for batch in batches))
        assert tables.report()["steps"] == 3


def test_a_backward_finds_its_batch_after_other_calls(device):
    with compared(device, table_defaults=PLACEMENTS["cached"]) as (tables, reference):
        for step, interrupt in enumerate([tables.state_dict, torch.no_grad()(tables.forward)]):
            batch = draw_batch(step, device=device)
            loss = loss_of(tables(batch).values())
            interrupt(*[draw_batch(7, 90, device=device)][:step])
            loss.backward()
            reference.step(loss_of(reference(batch)))


def test_unused_features_and_strided_gradients(device):
    with compared(device) as (tables, reference):
        batch = draw_batch(0, device=device)
        loss_of(tables(batch)["seen"]).backward()
        reference.step(loss_of(reference(batch)[:, 20:]))
        tables(batch).values().sum().backward()
        reference.step(reference(batch).sum())
        loss_of(tables(batch).values().t().contiguous()).backward()
        reference.step(loss_of(reference(batch).t()))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpoints_update_once(reentrant):
    with compared("cpu") as (tables, reference):
        batch, one = draw_batch(0), torch.ones((), requires_grad=True)
        pool = lambda scale: scale * tables(batch).values()  # noqa: E731
        loss_of(checkpoint(pool, one, use_reentrant=reentrant)).backward()
        reference.step(loss_of(reference(batch)))


def test_the_weights_of_ids_get_their_gradient(device):
    with compared(device) as (tables, reference):
        batches = [draw_batch(seed, device=device, weighted=True) for seed in (0, 1)]
        weights = [bags[2].requires_grad_() for batch in batches for bags in batch.values()]
        sum(loss_of(tables(batch).values()) for batch in batches).backward()
        found = [one.grad for one in weights]
        for one in weights:
            one.grad = None
        reference.step(sum(loss_of(reference(batch)) for batch in batches))
        torch.testing.assert_close(found, [one.grad for one in weights])


def test_scoring_changes_nothing(device):
    keyed = {**TABLES, "user": {"rows": 50, "dim": 8, "ids": "key"}}
    tables = EmbeddingBagCollection(keyed, ADAGRAD, device=device)
    start, batch = tables.state_dict(), draw_batch(0, device=device)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not tables(batch)["user"].any()
    loss_of(tables.eval()(batch).values()).backward()
    assert not tables.train().requires_grad_(False)(batch).values().requires_grad
    assert_same_bits(tables.state_dict(), start)
    assert tables.requires_grad_()(batch)["user"].any()
    assert tables.report()["tables"]["user"]["keys"] == len(batch["user"][0].unique())


def set_each_parameter(model, requires_grad):
    for parameter in model.parameters():
        parameter.requires_grad = requires_grad


@pytest.mark.parametrize("set_flag", [torch.nn.Module.requires_grad_, set_each_parameter])
def test_freezing_a_parent_module_freezes_the_tables(device, set_flag):
    keyed = {**TABLES, "user": {"rows": 50, "dim": 8, "ids": "key"}}
    tables = EmbeddingBagCollection(keyed, ADAGRAD, device=device)
    parent, start = torch.nn.Sequential(torch.nn.Sequential(tables)), tables.state_dict()
    batch, head = draw_batch(0, device=device), torch.ones((), device=device, requires_grad=True)
    set_flag(parent, False)
    for model in (parent, copy.deepcopy(parent).double()):
        loss_of(head * model(batch).values()).backward()
        assert_same_bits(model[0][0].state_dict(), start)
    set_flag(parent, True)
    loss_of(head * parent(batch).values()).backward()
    assert tables.report()["steps"] == 1


def test_code_that_walks_all_parameters_leaves_the_tables_to_their_own_rule():
    with compared("cpu") as (tables, reference):
        optimizer = torch.optim.AdamW(tables.parameters(), lr=1, weight_decay=0.5)
        for step in range(2):
            loss_of(tables(draw_batch(step)).values()).backward()
            assert [p.grad.tolist() for p in tables.parameters()] == [[0]]
            assert torch.nn.utils.clip_grad_norm_(tables.parameters(), 1, norm_type="inf") == 0
            optimizer.step()
            optimizer.zero_grad()
            reference.step(loss_of(reference(draw_batch(step))))


@pytest.mark.parametrize("id_", [-1, 30, 2**40])
def test_an_id_out_of_range_is_refused_and_changes_nothing(device, id_):
    keyed = {**TABLES, "user": {"rows": 50, "dim": 8, "ids": "key"}}
    tables = EmbeddingBagCollection(keyed, ADAGRAD, device=device)
    start = tables.state_dict()
    good = {name: torch.tensor([1, 2], device=device) for name in ("user", "item", "seen")}
    bad = {**good, "seen": torch.tensor([0, id_], device=device)}
    message = f"table 'item' has 30 rows, but sample 1 of the batch has the id {id_}; raise"
    with pytest.raises(ValueError, match=message):
        tables(bad).values().sum().backward()
    with pytest.raises(ValueError, match=message), torch.no_grad():
        tables(bad)
    with pytest.raises(ValueError, match=message):
        tables(bad)
        tables(good)
    assert_same_bits(tables.state_dict(), start)
    tables(good).values().sum().backward()
    assert tables.report()["steps"] == 1


def test_a_batch_that_changed_before_its_backward_is_refused():
    tables = EmbeddingBagCollection({"a": {"rows": 9, "dim": 4}}, SGD)
    ids = torch.tensor([1, 2])
    vectors = tables(ids, torch.tensor([1, 1])).values()
    ids += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        vectors.sum().backward()


def test_a_failed_backward_leaves_no_gradient_behind():
    with compared("cpu") as (tables, reference):
        early = torch.ones((), requires_grad=True) * 2
        early.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            (early * tables(draw_batch(1)).values().sum()).backward()
        loss_of(tables(draw_batch(0)).values()).backward()
        reference.step(loss_of(reference(draw_batch(0))))


def test_the_learning_rate_can_be_set_or_scheduled():
    with compared("cpu") as (tables, reference):
        tables.lr = reference.optimizer.param_groups[0]["lr"] = 0.3
        optimizers = (tables.fused_optimizer, reference.optimizer)
        schedulers = [torch.optim.lr_scheduler.ExponentialLR(one, 0.5) for one in optimizers]
        for step in range(3):
            loss_of(tables(draw_batch(step)).values()).backward()
            tables.fused_optimizer.step()
            reference.step(loss_of(reference(draw_batch(step))))
            for scheduler in schedulers:
                scheduler.step()
        assert tables.lr == 0.3 / 8


def test_a_schedule_of_the_config_applies():
    optimizer = {"sparse": {"name": "sgd", "lr": 1}, "schedule": {"warmup_steps": 4}}
    tables = EmbeddingBagCollection({"a": {"rows": 1, "dim": 1, "init_range": 0}}, optimizer)
    for _ in range(2):
        tables({"a": torch.tensor([0])}).values().sum().backward()
    assert tables.state_dict()["embedding_bags.a.weight"].item() == -(0.25 + 0.5)


def test_autocast_and_a_scaled_loss(device):
    scaler = torch.amp.GradScaler(device)
    with compared(device, grad_scaler=scaler) as (tables, reference):
        batch = draw_batch(0, device=device)
        with torch.autocast(device, torch.bfloat16):
            vectors = tables(batch).values()
        assert vectors.dtype == torch.float32
        scaler.scale(loss_of(vectors)).backward()
        reference.step(loss_of(reference(batch)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_vectors_take_the_type_of_the_model(device, dtype):
    with compared(device) as (tables, reference):
        batch = draw_batch(0, device=device)
        vectors = torch.nn.Sequential(tables).to(dtype)(batch).values()
        torch.testing.assert_close(vectors.cpu(), reference(batch).to(dtype), rtol=2**-7, atol=1e-6)
        vectors.sum().backward()
        reference.step(reference(batch).sum())


def test_a_compiled_model_runs_the_tables_outside_its_graph():
    with compared("cpu") as (tables, reference):
        model = torch.compile(lambda batch: 2 * tables(batch).values(), backend="eager")
        loss_of(model(draw_batch(0))).backward()
        reference.step(loss_of(2 * reference(draw_batch(0))))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_work_is_ordered_on_the_current_stream(device):
    with compared(device) as (tables, reference):
        for step, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()] * 2):
            batch = draw_batch(step, 32 - 4 * step, device=device, longest=8)
            ids, lengths = Jagged(batch).values(), Jagged(batch).lengths()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                late = torch.zeros_like(ids)
                torch.cuda._sleep(200_000_000)
                vectors = tables(late.copy_(ids), lengths).values()
                assert step < 2 or not stream.query()  # The first steps allocate.
                loss = loss_of(vectors)
            torch.cuda.current_stream().wait_stream(stream)
            loss.backward()
            reference.step(loss_of(reference(batch)))


def test_torch_is_imported_on_first_use_and_nothing_is_printed():
    script = """
import signal, sys, shoal
assert "torch" not in sys.modules
collection = shoal.torch.EmbeddingBagCollection
import torch
handled = lambda: [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
torch.ones(1, requires_grad=True).sum().backward()
before = handled(), torch.get_num_threads()
tables = collection({"a": {"rows": 9, "dim": 4}}, {"name": "sgd", "lr": 1})
tables({"a": torch.tensor([1])}).values().sum().backward()
assert (handled(), torch.get_num_threads()) == before
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "python", capture_output=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")

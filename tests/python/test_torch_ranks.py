"""shoal.torch under mpirun. torch_rank.py is the program of each rank."""

import os
import sys

import pytest
import torch
import torch_rank
from bag_models import SGD, TABLES, assert_same_bits, assert_within_rounding, draw_batch
from programs import ROOT, run
from shoal.torch import EmbeddingBagCollection


def launch(scene, folder, device, ranks, status=0):
    env = {"PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("python", "tests/helpers"))}
    env["NCCL_DEBUG"] = ""
    words = (torch_rank.__file__, scene, folder, device)
    return run(*words, program=sys.executable, ranks=ranks, env=env, status=status)


def assert_ranks_match_one(scene, folder, device, ranks, wrap=None):
    model, start = torch_rank.learn(device, wrap)
    lone = torch_rank.on_cpu(model.state_dict())
    torch.save(lone, folder / "lone.pt")
    done = launch(scene, folder, device, ranks)
    first, *others = (torch.load(folder / f"{rank}.pt") for rank in range(len(ranks)))
    trained = {name: t for name, t in lone.items() if wrap or not name.startswith("dense")}
    assert_within_rounding(first["state"], trained, start)
    for results in (first, *others):
        assert_same_bits(results["state"], first["state"])
        assert_same_bits(results["loaded"], lone)
        assert_same_bits(results["narrow"], torch_rank.narrow(device, seed=1).state_dict())
        assert results["keeps_signals"]
        bad_id, no_batch, other_call = results["errors"]
        assert bad_id.startswith("ValueError: rank 1: table 'row' has 70 rows, but sample 1 ")
        assert no_batch.startswith("ValueError")
        assert "rank 0 reads the state of collection 1 while rank 1 trains a batch" in other_call
    assert "rank 1 has ended its program" in first["late"]
    assert first["report"]["ranks"] == len(ranks)
    for name, table in torch_rank.PINNED.items():
        assert first["report"]["tables"][name]["sharding"] == table["sharding"]
    assert (done.stdout, done.stderr) == ("", "")


def test_ranks_match_one(tmp_path, device):
    assert_ranks_match_one("train", tmp_path, device, "aab" if device == "cpu" else "aa")


def test_two_ranks_beside_mpi4py_and_distributed_data_parallel_match_one(tmp_path):
    pytest.importorskip("mpi4py")
    assert_ranks_match_one("beside_others", tmp_path, "cpu", "aa", wrap=lambda model: model)


def test_a_rank_that_stalls_is_an_error_at_the_deadline(tmp_path):
    launch("stall", tmp_path, "cpu", 2, status=3)
    first, later = (tmp_path / "error").read_text().splitlines()
    assert first == later
    assert first.startswith("RuntimeError: rank 0: waited 2 s for the other ranks")


def test_processes_that_mpirun_did_not_start_are_refused(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(RuntimeError, match="each would train other tables"):
        EmbeddingBagCollection(TABLES, SGD)(draw_batch(0))
    EmbeddingBagCollection(TABLES, SGD, sharded=False)(draw_batch(0)).values().sum().backward()

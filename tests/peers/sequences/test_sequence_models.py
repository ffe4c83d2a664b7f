"""Models of sequences train and predict as in float64 PyTorch, within rounding."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from block_runs import predict_tasks
from exports import export
from history_models import (
    MODELS,
    click,
    config_of,
    hstu,
    random_model,
    sequence,
    table,
    write_histories,
)
from keyed_runs import train_in
from scipy import stats
from sequence_model import SequenceModel
from sequence_runs import batches_of, embed, negatives_of, start_lively, trained_peer, untrained


def tensors_apart(peer, after):
    """Those that differ by more than a thousandth of their change, and fp32's last bit."""
    expected, initial = peer.tensors()
    apart = {}
    for name, x in (expected | peer.dense_state()).items():
        start = initial.get(name, 0)
        change = np.linalg.norm(x - start)
        if after[name].shape != x.shape:
            apart[name] = after[name].shape, x.shape
        elif (error := np.linalg.norm(after[name] - x)) > 1e-3 * change + 2**-23 * np.linalg.norm(
            start
        ):
            apart[name] = error, change
    return apart


def compare(folder, config, start=start_lively, rank_counts=(1, 3)):
    """Returns the float64 model and the test records. The last run is also scored."""
    train = write_histories(folder / "train.csv")
    test = write_histories(folder / "test.csv", seed=1, items=50)
    before = start(folder, config)
    peer = trained_peer(config, before, train, negatives_of(folder, config, train))
    assert peer.nearest_kink > 3e-7, "fp32 may put a ReLU's input on the other side of 0"
    expected, initial = peer.tensors()
    for name, x in expected.items():
        moved = np.linalg.norm(x - initial[name]) > 1e-4 * np.linalg.norm(x)
        assert moved or ".wide." in name, name  # A table of sequences has an idle twin.

    for ranks in rank_counts:
        result = train_in(folder, f"run{ranks}", config, ranks=ranks)
        assert result["steps"] == 4
        assert tensors_apart(peer, result["tensors"]) == {}, ranks
        assert result["train_loss"] == pytest.approx(peer.train_loss, rel=5e-5)
        for name in peer.counts:
            keys = result["tensors"][f"tables.{name}.keys"][:, 0]
            assert keys.tolist() == list(peer.rows_in_use(name))

    predicted = predict_tasks(folder / f"run{ranks}/last", folder / "test.csv", config["device"])
    assert list(predicted) == list(config["tasks"])
    for name, values in peer.predict(test).items():
        unit = peer.scales[name][1] if name in peer.scales else 1
        assert values.std() > 2e-3 * unit, name
        np.testing.assert_allclose(predicted[name], values, 0, 2e-5 * unit, err_msg=name)
    return peer, test


@pytest.mark.parametrize("model", [name for name in MODELS if name != "mixed"])
def test_a_model(tmp_path, device, model):
    compare(tmp_path, config_of(MODELS[model], device))


def test_all_blocks_and_tasks_together(tmp_path, device):
    peer, test = compare(tmp_path, config_of(MODELS["mixed"], device))
    export(tmp_path / "run1/last", tmp_path / "export")
    served = predict_tasks(tmp_path / "export", tmp_path / "test.csv", device)
    for name, values in peer.predict(test).items():
        np.testing.assert_allclose(served[name], values, 0, 1e-4, err_msg=name)
    for block, ranks in [("normed", 3), ("reranked", 1)]:
        vectors = embed(tmp_path, "run1/last", block, "test.csv", device, ranks=ranks)
        np.testing.assert_allclose(vectors, peer.embed(test, block), 0, 1e-4, err_msg=block)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_model(tmp_path, device, seed):
    compare(tmp_path, config_of(random_model(seed), device), rank_counts=[1 + seed % 2 * 2])


def test_hstu_from_its_own_initial_values(tmp_path, device):
    """Only while attention's output is as small as the norm's eps does its divisor count."""
    config = config_of(MODELS["next_item"], device)
    peer, _ = compare(tmp_path, config, start=untrained, rank_counts=[1])

    class OverOneMore(SequenceModel):
        def attention(self, q, k, max_length):
            return super().attention(q, k, max_length + 1)

    wrong = trained_peer(config, peer.initial, peer.train, peer.negatives, OverOneMore)
    assert tensors_apart(wrong, peer.tensors()[0] | peer.dense_state())


MISTAKES = {
    "truncate": [lambda self, texts, length: texts[-length - 1 :]],
    "attention": [
        lambda self, q, k, n: F.silu(q @ k.T) / n,
        lambda self, q, k, n: F.silu(q @ k.T / math.sqrt(q.shape[1])).tril() / n,
    ],
    "position_numbers": [lambda self, length, count: torch.arange(length) % count],
    "is_left_out": [lambda self, negative, next_item: False],
    "candidate_of": [lambda self, task, record: record["item"]],
    "cut": [("encoder.0", "k"), ("latest", "pairs")],
}


def test_a_mistake_in_the_model_would_show(tmp_path):
    config = config_of(MODELS["mixed"])
    train = write_histories(tmp_path / "train.csv")[: config["train"]["batch"]]
    before, negatives = start_lively(tmp_path, config), negatives_of(tmp_path, config, train)
    peer = trained_peer(config, before, train, negatives)
    right = peer.tensors()[0] | peer.dense_state()
    assert not tensors_apart(peer, right)
    for member, mistakes in MISTAKES.items():
        for mistake in mistakes:
            model = type("Mistaken", (SequenceModel,), {member: mistake})
            wrong = trained_peer(config, before, train, negatives, model, model.cut)
            assert tensors_apart(wrong, right), member


def test_hstu_starts_from_the_published_distributions(tmp_path):
    dim, length = 64, 200
    model = {
        "tables": {"goods": table(dim, "item", sequence("history", length))},
        "blocks": {"encoder": hstu("history", candidate="item")},
        "tasks": {"click": click("encoder")},
    }
    write_histories(tmp_path / "train.csv")
    tensors = untrained(tmp_path, config_of(model))
    assert tensors["dense.encoder.positions"].shape == (length + 1, dim)

    def within(bound):
        return stats.uniform(-bound, 2 * bound)

    distributions = {"positions": within(dim**-0.5)}
    for layer in range(2):
        distributions |= {f"{layer}.{part}.weight": stats.norm(0, 0.02) for part in "uvqk"}
        distributions[f"{layer}.out.weight"] = within(math.sqrt(6 / (dim + dim)))
        for part in [*"uvqk", "out"]:
            assert not tensors[f"dense.encoder.{layer}.{part}.bias"].any()
    samples = [tensors[f"dense.encoder.{name}"].flatten() for name in distributions]
    for (name, distribution), x in zip(distributions.items(), samples, strict=True):
        assert stats.kstest(x, distribution.cdf).pvalue > 1e-4, name
        assert x.std() == pytest.approx(distribution.std(), rel=0.04), name
    correlations = np.corrcoef([x[: dim * dim] for x in samples])
    np.testing.assert_allclose(correlations, np.eye(len(samples)), atol=0.07)


def test_negatives_are_uniform_over_the_rows_in_use_and_new_in_each_step(tmp_path):
    config = config_of(MODELS["next_item"])
    config["tables"]["goods"]["min_count"], config["tasks"]["next"]["negatives"] = 2, 1500
    train = write_histories(tmp_path / "train.csv")
    peer = SequenceModel(config, untrained(tmp_path, config), train)
    steps = negatives_of(tmp_path, config, train)["next"]
    for records, drawn in zip(batches_of(config, train), steps, strict=True):
        peer.counts["goods"].update(peer.ids_of_table("goods", records))
        counts, in_use = Counter(drawn), peer.rows_in_use("goods").keys()
        # The draws are not independent: of two keys that hash alike, a step leaves out either one.
        assert counts.keys() <= in_use and len(counts) > 0.85 * len(in_use)
        assert stats.chisquare(list(counts.values())).pvalue > 1e-4
    assert np.mean(np.array(steps[0], np.uint64) == np.array(steps[1], np.uint64)) < 0.15

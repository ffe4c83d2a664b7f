"""Quality and repeatability on public data: MovieTweetings, and raw Criteo rows."""

import json
import math

import pyarrow.parquet as pq
import pytest
from programs import ROOT, run, train
from typed_files import write_arrow, write_orc

CROSS = {"model.interaction": "cross", "model.cross": {"layers": 2, "rank": 32}}


@pytest.mark.parametrize("overrides", [{}, CROSS], ids=["dot", "cross"])
def test_movietweetings_learns_repeats_and_agrees_over_ranks(tmp_path, movies, overrides):
    alone = train(tmp_path, movies, overrides)
    assert (alone["samples"], alone["steps"], alone["eval"]["samples"]) == (90000, 352, 10000)
    assert alone["eval"]["auc"] >= 0.765
    assert train(tmp_path, movies, overrides)["state_digest"] == alone["state_digest"]
    for ranks in (2, 3) if movies["device"] == "cpu" else (2,):
        spread = train(tmp_path, movies, overrides, ranks=ranks)
        assert spread["eval"]["auc"] == pytest.approx(alone["eval"]["auc"], abs=0.002)


def test_movietweetings_learns_with_keys_in_a_tenth_of_the_rows(tmp_path, movies):
    result = train(tmp_path, movies, {"table_defaults.ids": "key", "table_defaults.rows": 50000})
    assert result["eval"]["auc"] >= 0.765


def test_movietweetings_gives_one_model_in_every_format(tmp_path, movies):
    movies["data"] |= {"numeric_scaling": "auto", "numeric": ["age", {"column": "seen", "bins": 4}]}
    text = train(tmp_path, movies)
    run("convert", tmp_path / "model.yaml", "--out", tmp_path / "fast")
    converted = json.loads(run("train", "fast/config.yaml", "--json", cwd=tmp_path).stdout)
    for key in ("train", "eval"):
        movies["data"][key] = movies["data"][key].replace(".csv.gz", ".parquet")
    others = [converted, train(tmp_path, movies)]
    table = pq.read_table(movies["data"]["train"])
    write_orc(table, tmp_path / "a.orc", "zlib", 20000)
    write_arrow(table, tmp_path / "a.arrow", "lz4", 20000)
    table.to_pandas().to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for name in ("a.orc", "a.arrow", "a.jsonl"):
        others.append(train(tmp_path, movies, {"data.train": name}))
    for other in others:
        assert (other["state_digest"], other["eval"]) == (text["state_digest"], text["eval"])


@pytest.mark.parametrize(
    "overrides, layers",
    [({}, 1), ({**CROSS, "model.cross": {"layers": 2, "rank": 64}}, 6)],
    ids=["dot", "cross"],
)
def test_movietweetings_learns_in_fp8_as_in_bf16(tmp_path, movies, overrides, layers):
    wide = train(tmp_path, movies, {**overrides, "model.precision": "bf16"})
    narrow = train(tmp_path, movies, {**overrides, "model.precision": "fp8"})
    assert narrow["eval"]["auc"] == pytest.approx(wide["eval"]["auc"], abs=0.002)
    tensors = json.loads(run("inspect", narrow["checkpoint"], "--json", cwd=tmp_path).stdout)
    assert sum(tensor["name"].startswith("fp8.") for tensor in tensors["tensors"]) == layers


@pytest.mark.parametrize("sharding", ["table", "row", "column", "replicated"])
def test_movietweetings_agrees_on_three_ranks_under_each_sharding(tmp_path, movies, sharding):
    # Every step sums the whole gradient of a replica, which ranks that share a GPU do slowly.
    overrides = {"table_defaults.sharding": sharding, "table_defaults.rows": 50000}
    alone, spread = (train(tmp_path, movies, overrides, ranks=n)["eval"]["auc"] for n in (1, 3))
    assert alone > 0.75 and spread == pytest.approx(alone, abs=0.002)


@pytest.mark.parametrize(
    "rule, lr, least_auc",
    [
        ("sgd", 30, 0.75),
        ("approx_sgd", 30, 0.75),
        ("rowwise_adagrad", 0.02, 0.75),
        ("approx_rowwise_adagrad", 0.02, 0.75),
        ("rowwise_weighted_adagrad", 0.01, 0.75),
        ("adam", 0.01, 0.75),
        ("partial_rowwise_adam", 0.01, 0.75),
        ("ftrl", 30, 0.75),
        ("lamb", 0.03, 0.68),
        ("partial_rowwise_lamb", 0.03, 0.68),
        ("lars_sgd", 3, 0.68),
    ],
)
def test_every_rule_learns_at_its_documented_rate(tmp_path, movies, rule, lr, least_auc):
    result = train(tmp_path, movies, {"optimizer.sparse": {"name": rule, "lr": lr}})
    assert result["eval"]["auc"] >= least_auc and result["dropped_updates"] == 0


def test_narrow_tables_learn_as_fp32_does_and_frozen_ones_do_not(tmp_path, movies):
    def auc(overrides):
        return train(tmp_path, movies, overrides)["eval"]["auc"]

    wide = auc({})
    for dtype in ("fp16", "bf16", "int8"):
        assert auc({"table_defaults.dtype": dtype}) == pytest.approx(wide, abs=0.003), dtype
    assert auc({"table_defaults.trainable": False}) < 0.65


def test_packed_exports_keep_the_auc(tmp_path, movies):
    trained = train(tmp_path, movies, {"model.precision": "fp32"})

    def loss(tables):
        run("export", trained["checkpoint"], "--out", tables, "--tables", tables, cwd=tmp_path)
        flags = [f"--set=device={movies['device']}", "--json"]
        served = json.loads(run("eval", tmp_path / tables, movies["data"]["eval"], *flags).stdout)
        return trained["eval"]["auc"] - served["auc"]

    assert abs(loss("fp32")) <= 1e-5
    assert loss("int8") <= 0.001
    assert loss("int4") <= 0.005


@pytest.mark.parametrize("overrides", [{}, CROSS], ids=["dot", "cross"])
def test_int4_layers_keep_the_auc_in_training_and_in_their_export(tmp_path, movies, overrides):
    bf16, int4 = (
        train(tmp_path, movies, {**overrides, "model.precision": precision})
        for precision in ("bf16", "int4")
    )
    assert int4["eval"]["auc"] == pytest.approx(bf16["eval"]["auc"], abs=0.005)
    run("export", int4["checkpoint"], "--out=int4", "--dense=int4", cwd=tmp_path)
    flags = [f"--set=device={movies['device']}", "--json"]
    served = json.loads(run("eval", tmp_path / "int4", movies["data"]["eval"], *flags).stdout)
    assert served["auc"] == pytest.approx(int4["eval"]["auc"], abs=0.001)


def test_raw_criteo_trains_as_it_is(tmp_path, real_data, device):
    sample = real_data / "criteo_terabyte" / "day_0_head10k.gz"
    flags = [f"--set=data.train={sample}", f"--set=data.eval={sample}", f"--set=device={device}"]
    done = run("train", ROOT / "configs" / "criteo.yaml", "--json", *flags, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert result["samples"] == result["eval"]["samples"] == 10000
    assert result["train_loss"] < math.log(2)
    assert result["eval"]["auc"] > 0.6  # On the rows that it has seen.

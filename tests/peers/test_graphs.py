"""Graphs that stress the lowering: shared values, residual sums and nested concats."""

import json
import random

import numpy as np
import pytest
import score_onnx
from clicks import click_config, write_clicks
from dumps import dump_run
from exports import export, predict
from model_inputs import read_records
from programs import has_gpu, run
from test_torch_fp8 import FP8_SHARES, Fp8Model
from test_torch_model import compare
from torch_graph import graph_of, node, random_graph, relu_layer, with_graph
from torch_model import TorchModel

FEATURES = [f"feature.{i}" for i in range(4)]
SGD = {key: {"name": "sgd", "lr": 0.1} for key in ("sparse", "dense")}


def random_model(seed, device):
    config = click_config(device)
    config["model"] = {"interaction": "concat", "precision": "fp32"}
    draw = random.Random(-seed)
    user, item, tags = (draw.choice([4, 8, 8, 13, 16]) for _ in range(3))
    for table, dim in zip(config["tables"].values(), (user, item, tags), strict=True):
        table["dim"] = dim
    widths = dict(zip(FEATURES, (user, item, item, tags), strict=True))
    return config, random_graph(seed, {**widths, "numeric": 2})


@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_trains_as_in_pytorch_and_scores_alike_everywhere(tmp_path, device, seed):
    config, graph = random_model(seed, device)
    ranks = 2 if seed % 6 == 5 else 1
    if ranks > 1:
        for table, way in zip(
            config["tables"].values(), ["column", "row", "replicated"], strict=True
        ):
            table["sharding"] = way
    _, peer = compare(tmp_path, config, ranks, graph=graph)

    data, checkpoint = tmp_path / "test.csv", tmp_path / "dump-0" / "run"
    records = write_clicks(data, 333, seed=1)
    export(checkpoint, tmp_path / "out", form="onnx")
    served = predict(tmp_path / "out", data, device)
    by_onnx = score_onnx.Scorer(tmp_path / "out" / "model.onnx").predict(read_records(data))
    assert served.std() > 1e-3
    np.testing.assert_allclose(by_onnx, served, rtol=0, atol=1e-5)
    np.testing.assert_allclose(peer.logits(records).sigmoid().detach(), served, rtol=0, atol=1e-4)


# The product that gives `both` its gradient is as wide as `narrow` with its padding. Fused with
# that layer's backward, it would never write the last feature's columns.
FUSION_TRAP = graph_of(
    [
        node("most", "concat", ["numeric", *FEATURES[:3]]),
        relu_layer("narrow", ["most"], 10),
        node("both", "concat", ["narrow", FEATURES[3]]),
        relu_layer("top", ["both"], 16),
    ]
)


@pytest.mark.parametrize("seed", [None, *range(8)])
def test_fused_products_lose_no_gradient(tmp_path, seed):
    """Only a GPU fuses, and only in bf16. The CPU rounds in the same places."""
    if not has_gpu():
        pytest.skip("needs a GPU")
    config, graph = random_model(seed or 0, "cpu")
    if seed is None:
        config["tables"]["tags"]["dim"], graph = 4, FUSION_TRAP
    config["model"]["precision"] = "bf16"
    config["optimizer"], config["train"]["batch"] = SGD, 1000
    write_clicks(tmp_path / "train.csv", 1000)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    _, before, apart = dump_run(tmp_path, config, graph=graph)
    _, _, fused = dump_run(tmp_path, {**config, "device": "cuda"}, graph=graph)
    for name in before:
        change = np.linalg.norm(apart[name] - before[name])
        assert np.linalg.norm(fused[name] - apart[name]) <= 0.01 * change, name


def test_fp8_codes_serve_every_reader_of_their_value(tmp_path, device):
    graph = graph_of(
        [
            relu_layer("bottom", ["numeric"], 64),
            node("x0", "concat", ["bottom", *FEATURES]),
            node("cross", "cross", ["x0"], layers=1, rank=64),
            relu_layer("left", ["cross"], 72),
            relu_layer("right", ["cross"], 64),
            relu_layer("skip", ["x0"], 64),
            node("all", "concat", ["left", "right", "skip", "cross"]),
        ]
    )
    config = click_config(device)
    config["model"]["precision"] = "fp8"
    config["optimizer"], config["train"]["batch"], config["data"]["shuffle"] = SGD, 150, 0
    records = write_clicks(tmp_path / "train.csv", 150)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    _, before, after = dump_run(tmp_path, config, graph=graph)

    peer = with_graph(Fp8Model, graph)(config, before, on_hopper=device == "cuda")
    wide = with_graph(TorchModel, graph)(config, before)
    peer.step(records, 1)
    wide.step(records, 1)
    for name in peer.weights:
        error, unrounded_error = (
            np.linalg.norm(after[name] - each.weights[name].detach().numpy())
            for each in (peer, wide)
        )
        assert error < FP8_SHARES[device] * unrounded_error, name
    has_codes = [after[f"fp8.{name}.maxima"][0].any() for name in ("left", "right", "skip")]
    assert has_codes == [True, False, False]


def test_inspect_and_the_manifest_hold_the_graph(tmp_path):
    config = click_config("cpu")
    config["tables"]["tags"]["dim"] = 4
    config["model"] = {"interaction": "concat"}
    write_clicks(tmp_path / "train.csv", 100)
    write_clicks(tmp_path / "test.csv", 50, seed=1)
    dump_run(tmp_path, config, graph=FUSION_TRAP)
    shown = json.loads(run("inspect", tmp_path / "dump-0" / "run", "--json").stdout)["graph"]
    widths = [26, 10, 14, 16]
    assert shown["nodes"] == [
        n | {"width": w} for n, w in zip(FUSION_TRAP["nodes"], widths, strict=True)
    ]
    assert shown["tasks"] == [{"name": "logit", "in": "top"}]

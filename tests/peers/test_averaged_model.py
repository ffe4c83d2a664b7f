"""train.average equals a moving average of PyTorch's float64 weights, and is what is evaluated."""

import numpy as np
import pytest
import torch
from clicks import click_config, write_clicks
from dumps import dump_run
from sklearn.metrics import log_loss
from torch_model import TorchModel


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_average_and_its_evaluation(tmp_path, device, ranks):
    train = write_clicks(tmp_path / "train.csv", 400)
    test = write_clicks(tmp_path / "test.csv", 200, seed=1)
    config = click_config(device)
    config["data"]["shuffle"] = 0
    config["optimizer"]["dense"]["lr"] = 0.1
    config["train"].update(average=0.6, eval_every_steps=1)
    result, before, after = dump_run(tmp_path, config, ranks)

    peer = TorchModel(config, before)
    average = {name: before[name] for name in peer.weights if name.startswith("dense.")}
    for step, rate in enumerate([1, 0.5, 0.4, 0.4], 1):
        peer.step(train[100 * (step - 1) : 100 * step], step)
        for name, old in average.items():
            average[name] = old + (peer.weights[name].detach().numpy() - old) * rate
    for name, expected in average.items():
        raw = peer.weights[name].detach().numpy()
        allowed = 1e-3 * np.linalg.norm(raw - before[name])
        assert np.linalg.norm(after[f"{name}.raw_state"] - raw) <= allowed, name
        assert np.linalg.norm(after[name] - expected) <= allowed, name

    def peer_loss():
        labels, weights = ([record[key] for record in test] for key in ("clicked", "importance"))
        return log_loss(labels, peer.logits(test).sigmoid().detach(), sample_weight=weights)

    assert result["log_loss"] != pytest.approx(peer_loss(), rel=5e-4)
    peer.weights.update({name: torch.tensor(value) for name, value in average.items()})
    assert result["log_loss"] == pytest.approx(peer_loss(), rel=5e-5)

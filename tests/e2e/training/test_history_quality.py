"""Models of sequences find planted signals that the mean of a history hides."""

import numpy as np
import pandas as pd
import pytest
from programs import train

TOP = {"op": "mlp", "widths": [32]}
MODELS = {
    "mean": {"top": TOP | {"in": "features"}},
    "din": {
        "events": {"op": "add", "in": ["history", "liked"]},
        "interest": {"op": "target_attention", "in": "events", "query": "item", "widths": [32]},
        "top": TOP | {"in": ["item", "interest"]},
    },
    "hstu": {
        "encoder": {"op": "hstu", "in": ["history", "liked"], "candidate": "item", "layers": 1},
        "top": TOP | {"in": "encoder"},
    },
}


def by_order(liked, place):
    """Whether the user liked the latest item."""
    return liked[-1] == 1


def by_match(liked, place):
    """Whether the user liked the candidate, which is one of the history's items."""
    return liked[place] == 1


def write_log(path, rows, signal, draw):
    def row():
        history, liked = draw.permutation(8)[:4], draw.permutation([0, 0, 1, 1])
        place = draw.integers(4)
        cells = ("|".join(map(str, ids)) for ids in (history, liked))
        return *cells, history[place], signal(liked, place)

    columns = ["history", "liked", "item", "y"]
    pd.DataFrame([row() for _ in range(rows)], columns=columns).to_csv(path, index=False)


@pytest.mark.parametrize(("signal", "finders"), [(by_order, ["hstu"]), (by_match, ["din", "hstu"])])
def test_a_planted_signal_is_found_but_not_by_mean_pooling(tmp_path, device, signal, finders):
    draw = np.random.default_rng(0)
    write_log(tmp_path / "train.csv", 15000, signal, draw)
    write_log(tmp_path / "test.csv", 2000, signal, draw)

    def auc(model):
        keys = {"pooling": "mean"} if model == "mean" else {"pooling": "none", "max_length": 4}
        adam = {"name": "adam", "lr": 0.01}
        config = {
            "seed": 1,
            "device": device,
            "data": {"train": "train.csv", "eval": "test.csv", "label": "y"},
            "table_defaults": {"ids": "index", "rows": 8, "dim": 32, "init_range": 0.1},
            "tables": {
                "items": {"features": ["item", {"column": "history", **keys}]},
                "actions": {"features": [{"column": "liked", **keys}]},
            },
            "model": {"blocks": MODELS[model]},
            "optimizer": {"sparse": adam, "dense": adam},
            "train": {"batch": 64, "epochs": 1},
            "checkpoint": {"enabled": False},
        }
        return train(tmp_path, config)["eval"]["auc"]

    assert auc("mean") < 0.55
    for model in finders:
        assert auc(model) > 0.95, model

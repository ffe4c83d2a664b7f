"""`shoal bench` and `shoal tune` on keyed tables."""

import json

import pytest
from programs import run


@pytest.fixture
def model(tmp_path, device):
    sgd = {"name": "sgd", "lr": 0.1}
    config = {
        "device": device,
        "data": {"format": "synthetic", "synthetic": {"ids": "uniform"}},
        "table_defaults": {"dim": 4, "ids": "key", "rows": 50_000},
        "tables": {"user": {}, "item": {"ids": "hash"}},
        "model": {"interaction": "dot"},
        "optimizer": {"sparse": sgd, "dense": sgd},
        "train": {"batch": 500},
    }
    path = tmp_path / "model.yaml"
    path.write_text(json.dumps(config))
    return path


def bench(model, *flags):
    return json.loads(run("bench", model, "--json", "--rounds=2", *flags).stdout)


def test_tables_start_full_and_a_share_of_the_keys_is_new(model):
    (recurring,) = bench(model)["keyed_tables"].values()
    (fresh,) = bench(model, "--set=data.synthetic.new_ids=0.2")["keyed_tables"].values()
    assert recurring["keys"] > 49_000
    assert recurring["admitted_per_step"] < 5
    assert fresh["keys"] == 50_000
    assert 95 < fresh["admitted_per_step"] < 125  # A fifth of 500, and evicted ones that return.


@pytest.mark.parametrize("flag", ["--profile", "--as-rank=0/2"])
def test_repeated_batches_cannot_bring_new_keys(model, flag):
    assert bench(model, flag)["step_ms"] > 0
    error = run("bench", model, flag, "--set=data.synthetic.new_ids=0.2", status=2).stderr
    assert "repeats its batches" in error


def test_the_profile_names_the_index(model):
    text = run("bench", model, "--profile", "--rounds=1").stdout
    assert all(name in text for name in ("FindKeys", "AdmitKeys", "StartRows"))

"""While nothing is evicted, keyed tables train and score as float64 code with a dictionary."""

from collections import Counter

import numpy as np
import pytest
import torch
from block_model import BlockModel, initial_rows, random_bits
from block_runs import predict_tasks
from clicks import click_config, write_clicks
from keyed_runs import key_of, read_stored, train_in
from torch_model import split

COLUMNS = {"user": ["user"], "item": ["item", "history"], "tags": ["tags"]}


def keyed_config(device):
    config = click_config(device)
    config["data"]["shuffle"] = 0
    config["tasks"] = {"click": {"label": config["data"].pop("label"), "wide": True}}
    config["tables"]["user"] = {"rows": 9000, "ids": "key"}
    config["tables"]["item"] |= {"rows": 20000, "ids": "key", "min_count": 3}
    config["tables"]["tags"] |= {"ids": "key", "features": [{"column": "tags", "pooling": "mean"}]}
    return config


def keys_in(records, table):
    return [key_of(i) for r in records for column in COLUMNS[table] for i in split(r[column])]


class DictionaryModel(BlockModel):
    """Has a row for every key of the training data, which it reads once the key is frequent."""

    def __init__(self, config, dense, train):
        self.counts = {table: Counter() for table in COLUMNS}
        self.rows, initial = {}, dict(dense)
        for table in COLUMNS:
            keys = sorted(set(keys_in(train, table)))
            self.rows[table] = {key: row for row, key in enumerate(keys)}
            name = f"tables.{table}.weight"
            init_range = config["table_defaults"]["init_range"]
            initial[name] = initial_rows(config["seed"], name, keys, 8, init_range)
            initial[f"tables.click.wide.{table}.weight"] = np.zeros((len(keys), 1))
        self.initial = initial
        super().__init__(config, initial, train)

    def held(self, table):
        least = self.config["tables"][table].get("min_count", 1)
        return {
            key: row for key, row in self.rows[table].items() if self.counts[table][key] >= least
        }

    def step(self, records, step):
        for table, counts in self.counts.items():
            counts.update(keys_in(records, table))
        return super().step(records, step)

    def pool(self, name, table, feature, records):
        held, weight = self.held(name.split(".")[-1]), self.weights[f"tables.{name}.weight"]
        shares = torch.zeros(len(records), len(weight), dtype=torch.float64)
        for sample, record in enumerate(records):
            ids = split(record[feature["column"]])
            weights = split(record[feature["weights"]]) if "weights" in feature else [1] * len(ids)
            for text, share in zip(ids, weights, strict=True):
                if (row := held.get(key_of(text))) is not None:
                    divisor = len(ids) if feature.get("pooling") == "mean" else 1
                    shares[sample, row] += float(share) / divisor
        return shares @ weight


@pytest.mark.parametrize("ranks, sharding", [(1, "table"), (3, "row")])
def test_three_steps_and_the_predictions_equal_a_dictionary(tmp_path, device, ranks, sharding):
    train = write_clicks(tmp_path / "train.csv", 250)
    test = write_clicks(tmp_path / "test.csv", 200, seed=1)
    config = keyed_config(device)
    config["table_defaults"]["sharding"] = sharding
    start = train_in(tmp_path, "start", config, {"train.max_steps": 0, "data.eval": None})
    assert start["tensors"]["tables.item.weight"].shape == (0, 8)
    result = train_in(tmp_path, "run", config, ranks=ranks)

    dense = {name: x for name, x in start["tensors"].items() if name.startswith("dense.")}
    peer = DictionaryModel(config, dense, train)
    batches = [train[first : first + 100] for first in (0, 100, 200)]
    loss = sum(len(records) * peer.step(records, t) for t, records in enumerate(batches, 1))
    assert result["train_loss"] == pytest.approx(loss / len(train), rel=5e-5)
    assert 20 < len(peer.held("item")) < len(peer.rows["item"]) - 20
    for name, tensor in (peer.weights | peer.table_state).items():
        expected = tensor.detach().numpy()
        change = np.linalg.norm(expected - peer.initial.get(name, 0))
        if name.startswith("tables."):
            table = name.rpartition(".")[0]
            held = peer.held(table.split(".")[-1])
            assert result["tensors"][f"{table}.keys"][:, 0].tolist() == list(held), name
            expected = expected[list(held.values())]
        assert np.linalg.norm(result["tensors"][name] - expected) <= 1e-3 * change, name

    assert set(keys_in(test, "item")) - peer.rows["item"].keys()
    predicted = predict_tasks(tmp_path / "run/last", tmp_path / "test.csv", device)["click"]
    np.testing.assert_allclose(predicted, peer.predict(test)["click"], atol=1e-5)


def test_the_digest_is_that_of_the_stored_tensors(tmp_path, device):
    write_clicks(tmp_path / "train.csv", 250)
    overrides = {"data.eval": None, "tables.user.dtype": "int8", "tables.item.dtype": "bf16"}
    result = train_in(tmp_path, "run", keyed_config(device), overrides, ranks=2)
    digest = 0
    for name, values in read_stored(tmp_path / "run/last").items():
        bits = values.view(f"u{min(values.itemsize, 4)}")
        digest += int(random_bits(key_of(name), *np.indices(bits.shape), bits).sum())
    assert f"{digest % 2**64:016x}" == result["state_digest"]

"""`shoal embed` gives the values of the float64 model."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from block_model import BlockModel
from block_runs import train_to_tensors
from clicks import click_config, write_records
from exports import export
from programs import run
from random_blocks import blocks_config, random_config, write_labelled_clicks
from test_block_precisions import MODELS


class WatchedModel(BlockModel):
    @torch.no_grad()
    def vectors(self, records):
        """By the names that --block takes."""
        self.seen = {name: torch.cat(x, 1) for name, x in self.inputs(records).items()}
        self.task_logits(records)
        return {name: x.numpy() for name, x in self.seen.items()}

    def block(self, name, block, members):
        output = super().block(name, block, members)
        if isinstance(output, dict):
            self.seen |= {f"{name}.{reader}": mix for reader, mix in output.items()}
        else:
            self.seen[name] = output
        return output

    def mlp(self, name, x):
        self.seen[name] = super().mlp(name, x)
        return self.seen[name]


def trained(folder, config):
    """The checkpoint, the records of test.csv, and their vectors."""
    records = write_labelled_clicks(folder / "train.csv", 200)
    test = write_labelled_clicks(folder / "test.csv", 133, seed=1)
    result, tensors = train_to_tensors(folder, config)
    return result["last"], test, WatchedModel(config, tensors, records).vectors(test)


def embed(folder, model, block, *flags, data="test.csv", device="cpu", **options):
    """The result, with the file that was written under "table"."""
    flags = [*flags, f"--block={block}", "--out=out.parquet", f"--set=device={device}", "--json"]
    result = json.loads(run("embed", model, data, *flags, cwd=folder, **options).stdout)
    return (
        result if "error" in result else result | {"table": pq.read_table(folder / "out.parquet")}
    )


def vectors_of(result):
    return np.array(result["table"]["vector"].to_pylist())


def assert_near(result, expected, share=1e-5):
    assert result["width"] == expected.shape[1] and np.abs(expected).max() > 0
    error = np.abs(vectors_of(result) - expected).max()
    assert error <= share * np.abs(expected).max(), result["block"]


@pytest.mark.parametrize("seed", [0, 1, 2, 5])
def test_every_block_of_a_random_model(tmp_path, device, seed):
    config = random_config(seed, device)
    checkpoint, _, expected = trained(tmp_path, config)
    export(checkpoint, tmp_path / "export")
    names = [name for name in expected if name.split(".")[0] in config["model"]["blocks"]]
    for i, name in enumerate([*names, "history", "goods"]):
        model, ranks = [checkpoint, "export"][i % 2], 3 if i < 2 else 1
        assert_near(embed(tmp_path, model, name, device=device, ranks=ranks), expected[name])


# A value that was fused away, or kept only as FP8 codes, would be off by its whole size.
@pytest.mark.parametrize("precision, share", [("bf16", 0.03), ("fp8", 0.2), ("int4", 0.3)])
@pytest.mark.parametrize(
    "model, names", [("masks", ["mask", "wider", "undropped"]), ("mmoe", ["experts.buy"])]
)
def test_narrow_precisions(tmp_path, device, precision, share, model, names):
    config = blocks_config(device, *MODELS[model])
    config["model"]["precision"] = precision
    checkpoint, _, expected = trained(tmp_path, config)
    for name in names:
        result = embed(tmp_path, checkpoint, name, device=device)
        assert result["precision"] == precision
        assert_near(result, expected[name], share)
    assert_near(embed(tmp_path, checkpoint, "user", device=device), expected["user"], 0)


def test_the_short_form_and_only_the_columns_that_a_vector_needs(tmp_path, device):
    config = click_config(device)
    checkpoint, test, expected = trained(tmp_path, config)
    needs = {
        "user": ["user"],
        "bottom": ["price", "age"],
        "numeric": ["price", "age"],
        "features": ["user", "item", "history", "dwell", "tags"],
        "top": ["price", "age", "user", "item", "history", "dwell", "tags"],
    }
    for name, columns in needs.items():
        write_records(tmp_path / "few.csv", [{c: r[c] for c in columns} for r in test])
        result = embed(tmp_path, checkpoint, name, data="few.csv", device=device)
        assert result["table"].schema == pa.schema({"vector": pa.list_(pa.float32())})
        assert_near(result, expected[name])
    write_records(tmp_path / "few.csv", [{"user": "a", "item": 1}])
    assert "tags" in embed(tmp_path, checkpoint, "tags", data="few.csv", status=2)["error"]


def test_rows_keep_their_order_and_a_skipped_one_has_no_vector(tmp_path, device):
    checkpoint, test, expected = trained(tmp_path, click_config(device))
    test[70]["item"] = "no index"
    for part in range(3):
        write_records(tmp_path / f"part{part}.csv", test[50 * part :][:50])
    options = {"data": "part*.csv", "device": device}
    assert "part1.csv" in embed(tmp_path, checkpoint, "item", **options, status=2)["error"]
    assert not (tmp_path / "out.parquet").exists()

    flags = ["--keep=age", "--set=data.bad_rows=skip", "--set=train.batch=16", "--set=data.lanes=3"]
    result = embed(tmp_path, checkpoint, "item", *flags, **options, ranks=2)
    assert (result["samples"], result["skipped_rows"]) == (132, 1)
    ages, vectors = result["table"].to_pydict().values()
    assert vectors.pop(70) is None
    assert ages[71:] == [str(record["age"]) for record in test[71:]]
    np.testing.assert_array_equal(vectors, np.delete(expected["item"], 70, 0))


def test_the_vectors_of_a_keyed_table_can_start_another(tmp_path, device):
    config = click_config(device)
    config["tables"]["user"]["ids"] = "key"
    write_labelled_clicks(tmp_path / "train.csv", 200)
    write_labelled_clicks(tmp_path / "test.csv", 10, seed=1)
    first, tensors = train_to_tensors(tmp_path, config)
    write_records(tmp_path / "users.csv", [{"user": f"user {i}"} for i in range(41)])
    options = {"data": "users.csv", "device": device}
    result = embed(tmp_path, first["last"], "user", "--keep=user", **options)
    vectors = vectors_of(result)
    assert not vectors[40].any()
    assert {*map(tuple, vectors[vectors.any(1)])} == {*map(tuple, tensors["tables.user.weight"])}

    pq.write_table(result["table"].rename_columns(["id", "vector"]), tmp_path / "users.parquet")
    config["tables"]["user"] |= {"init_from": "users.parquet", "trainable": False}
    second, _ = train_to_tensors(tmp_path, config, {"seed": 4})
    again = embed(tmp_path, second["last"], "user", **options)
    np.testing.assert_array_equal(vectors_of(again), vectors)


def test_names_that_stand_for_no_vector_are_answered_with_those_that_do(tmp_path):
    blocks = {
        "lone": {"op": "experts", "in": "numeric", "count": 2, "widths": [3]},
        "experts": {"op": "experts", "in": ["lone", "features"], "count": 2, "widths": [5]},
    }
    tasks = {"click": {"label": "clicked", "tower": [7], "wide": True}, "like": {"label": "liked"}}
    checkpoint, _, expected = trained(tmp_path, blocks_config("cpu", blocks, tasks))
    assert_near(embed(tmp_path, checkpoint, "lone"), expected["lone.experts"])
    assert embed(tmp_path, checkpoint, "click")["width"] == 7
    for block, flags, cause in [
        ("experts", [], "choose from experts.click, experts.like"),
        ("histroy", [], "did you mean history?"),
        ("z", [], "numeric, user, item, history, tags, goods, features, click"),
        ("user", ["--keep=vector"], "a column 'vector' of its own"),
    ]:
        assert cause in embed(tmp_path, checkpoint, block, *flags, status=2)["error"]
    for out, cause in [("a.csv", "writes Parquet"), (checkpoint / "a.parquet", "checkpoint")]:
        flags = ["--block=user", "--out", out]
        assert cause in run("embed", checkpoint, "test.csv", *flags, cwd=tmp_path, status=2).stderr

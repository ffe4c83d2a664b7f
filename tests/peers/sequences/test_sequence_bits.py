"""No bit of an output depends on later tokens, on other samples, or on a break in the run."""

import json
import random

import numpy as np
import pytest
from block_runs import predict_tasks
from clicks import write_records
from history_models import (
    BATCH,
    MODELS,
    attention,
    click,
    config_of,
    draw_batch,
    hstu,
    mlp,
    sequence,
    table,
    write_histories,
)
from keyed_runs import train_in
from programs import run, set_flags, write_config
from sequence_runs import embed, overwrite, start_lively
from test_sequence_precisions import LENGTHS

PRECISIONS = ["fp32", "bf16"]

# Its shapes are those of a GPU's fast kernels.
LONG = {
    "tables": {"goods": table(64, "item", sequence("history", 150))},
    "blocks": {
        "encoder": hstu("history", layers=1, heads=2, candidate="item"),
        "interest": attention("history", "item", [64, 32]),
    },
    "tasks": {"click": click("encoder", "interest")},
    "batch": 8,
}


def bits(values):
    return np.asarray(values, np.float32).view(np.uint32)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", ["mixed", "long"])
def test_other_samples_change_no_bit(tmp_path, device, model, precision):
    """Each batch has the same odd rows, among other even ones: as before, empty, long or none."""
    config = config_of(LONG if model == "long" else MODELS[model], device, precision)
    batch, draw = config["train"]["batch"], random.Random(0)
    lengths = LENGTHS if model == "long" else [0, 1, 2, 5, 7, 19]
    kept = draw_batch(draw, batch, lengths)
    write_records(tmp_path / "train.csv", kept)
    start_lively(tmp_path, config)
    train_in(tmp_path, "run", config)  # It gives the keys their rows.
    records = []
    for others in (lengths, lengths, [0], [max(lengths)], [1]):
        changed = draw_batch(draw, batch, others)
        records += [(kept if row % 2 else changed)[row] for row in range(batch)]
    write_records(tmp_path / "test.csv", records + kept[:2])

    outputs = predict_tasks(tmp_path / "run/last", tmp_path / "test.csv", device)
    outputs["vector"] = embed(tmp_path, "run/last", "encoder", "test.csv", device)
    for name, values in outputs.items():
        batches = bits(values[:-2]).reshape(5, batch, -1)
        assert (batches[0, ::2] != batches[1, ::2]).any(), name
        assert (batches[:, 1::2] == batches[0, 1::2]).all(), name
        assert (bits(values[-1]) == batches[0, 1]).all(), name


@pytest.mark.parametrize("precision", PRECISIONS)
def test_later_tokens_change_no_bit(tmp_path, device, precision):
    """`picked` is the output at the marked token: a sum of it, with the weight 1, and of zeros."""
    length, places = 140, [0, 5, 63, 64, 130]
    model = {
        "tables": {
            "goods": table(32, "item", sequence("history", length)),
            "marks": table(1, sequence("marks", length), ids="index", rows=2),
        },
        "blocks": {
            "tokens": mlp("history", [32], norm="layer", activation="gelu"),
            "encoder": hstu(["history", "tokens"], dropout=0.5),
            "marked": {"op": "multiply", "in": ["encoder", "marks"]},
            "picked": attention("marked", "item", [1]),
        },
        "tasks": {"click": click("picked")},
        "batch": 4,
    }
    config, draw, records = config_of(model, device, precision), random.Random(0), []
    history, other = ([draw.randrange(40) for _ in range(length)] for _ in range(2))
    for place in places:
        prefix = history[: place + 1]
        rests = [[], history[place + 1 :], other[place + 1 :], other[:1]]
        for ids in (prefix + rest for rest in rests):
            marks = [int(i == place) for i in range(len(ids))]
            cells = {"history": "|".join(map(str, ids)), "marks": "|".join(map(str, marks))}
            records.append({"clicked": place % 2, "importance": 1, "item": 1} | cells)
    write_records(tmp_path / "train.csv", records)
    write_records(tmp_path / "prefixes.csv", records[::4])
    start_lively(tmp_path, config)
    picking = {"dense.picked.score.weight": 0, "dense.picked.score.bias": 1}
    overwrite(tmp_path / "start/last", picking | {"tables.marks.weight": [[0], [1]]})

    flags = device, f"--set=model.precision={precision}"
    picked = embed(tmp_path, "start/last", "picked", "train.csv", *flags)
    lasts = embed(tmp_path, "start/last", "encoder", "prefixes.csv", *flags)
    assert len(np.unique(lasts, axis=0)) == len(places) and lasts.all()
    assert (bits(picked).reshape(len(places), 4, -1) == bits(lasts)[:, None]).all()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_last_action_changes_no_bit_of_the_next_items_prediction(tmp_path, device, precision):
    """That action comes with the item to predict, so the query must not see it."""
    config = config_of(MODELS["next_item_with_actions"], device, precision)
    records = draw_batch(random.Random(0), BATCH, lengths=[2, 3, 6, 7, 8, 19])

    def with_action(record, place):
        actions = record["actions"].split("|")
        actions[place] = "view" if actions[place] != "view" else "buy"
        return record | {"actions": "|".join(actions)}

    changed = [with_action(record, place) for place in (-1, -2) for record in records]
    write_records(tmp_path / "train.csv", records + changed)
    start_lively(tmp_path, config)
    train_in(tmp_path, "run", config)
    predicted = predict_tasks(tmp_path / "run/last", tmp_path / "train.csv", device)["next"]
    original, last_changed, earlier_changed = bits(predicted).reshape(3, BATCH)
    assert (original == last_changed).all() and (original != earlier_changed).all()


@pytest.mark.parametrize("ranks, precision", [(1, "bf16"), (3, "fp32")])
def test_a_run_repeats_and_resumes_bit_for_bit(tmp_path, device, ranks, precision):
    """It has dropout, keys that are being counted, negatives, shuffling and evaluations."""
    config = config_of(MODELS["mixed"], device, precision)
    config["data"] |= {"eval": "test.csv", "shuffle": 30}
    config["train"] |= {"epochs": 2, "eval_every_steps": 3}
    write_histories(tmp_path / "train.csv", items=90)
    write_histories(tmp_path / "test.csv", seed=1, items=90)
    path = write_config(tmp_path, config)

    def resume(overrides):
        flags = ["--resume", "--json", *set_flags(overrides)]
        result = json.loads(run("train", path, *flags, cwd=tmp_path, ranks=ranks).stdout)
        return [result[key] for key in ("steps", "train_loss", "eval", "state_digest")]

    assert resume({"output": "broken", "train.max_steps": 2})[0] == 2
    assert resume({"output": "broken"}) == resume({"output": "unbroken"})

"""checkpoint.init_from, when blocks and tasks are added, dropped or rearranged."""

import types

import pytest
from programs import train
from scoring import export
from task_models import assert_same_tasks, predict_tasks, session_config, train_sessions

BLOCKS = {
    "dense": {"op": "mlp", "in": "numeric", "widths": [8]},
    "fm": {"op": "fm", "in": ["user", "tags"]},
    "experts": {"op": "experts", "in": ["dense", "fm", "item"], "count": 2, "widths": [6]},
}
TASKS = {
    "click": {"label": "clicked", "tower": [4]},
    "watch": {"label": "seconds", "loss": "squared", "wide": True},
    "buy": {"label": "bought", "given": "click"},
}
MODEL = {"model.blocks": BLOCKS, "tasks": TASKS, "data.label": None}
TWO_LEVELS = {"model.blocks.experts.levels": 2, "model.blocks.experts.per_task": 1}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    train_sessions(folder, MODEL)
    export(folder / "run", folder / "export")
    return folder


def start_from(folder, changes, origin="run", device="cpu", **options):
    start = {"checkpoint.init_from": origin, "train.max_steps": 0, "seed": 9}
    result = train(folder, session_config(device, {**MODEL, **start, **changes}), **options)
    lines = (line.strip().split(": ") for line in result["stderr"].splitlines() if line[:2] == "  ")
    return types.SimpleNamespace(
        **{key: set(names.split(", ")) for key, names in lines},
        model=folder / result["checkpoint"],
        warnings=[text for text in result["warnings"] if text.startswith("the loaded")],
    )


@pytest.mark.parametrize("origin, ranks", [("run", 2), ("export", 1)])
def test_new_tasks_blocks_and_wide_parts_leave_the_rest_as_it_was(source, device, origin, ranks):
    changes = {
        "model.blocks": {"side": {"op": "mlp", "in": "visitor", "widths": [3]}, **BLOCKS},
        "tables.visitor": {"rows": 30, "features": ["session"]},
        "tasks": {"back": {"label": "returned", "in": ["side", "experts"]}, **TASKS},
        "tasks.click.wide": True,
    }
    started = start_from(source, changes, origin, device, ranks=ranks)
    assert started.dropped == {"none"} and not started.warnings
    assert started.new > {"dense.side.0.weight", "dense.back.logit.bias", "tables.click.wide.user"}
    assert started.loaded > {"dense.experts.0.for.buy.gate.weight", "tables.watch.wide.user"}
    old, new = (predict_tasks(m, source / "test.csv") for m in (source / "run", started.model))
    assert_same_tasks({name: new[name] for name in old}, old)


def test_4_bit_experts_are_unpacked(source):
    packed = export(source / "run", source / "packed", dense="int4")
    unpacked, data = export(packed, source / "unpacked"), source / "test.csv"
    started = start_from(source, {}, "packed")
    assert_same_tasks(predict_tasks(started.model, data), predict_tasks(unpacked, data))


def test_a_dropped_task_is_listed(source):
    started = start_from(
        source, {"tasks.watch.wide": False, "tasks.buy": None, "tasks.click.wide": True}
    )
    assert started.dropped > {"dense.buy.logit.weight", "tables.watch.wide.tags"}
    assert not started.warnings


@pytest.mark.parametrize(
    "changes, words, tensor",
    [
        ({"model.blocks.experts.in": ["fm", "dense", "item"]}, "other inputs", "experts.0."),
        ({"model.blocks.dense.activation": "gelu"}, "other inputs", "experts.0."),
        ({"data.numeric": ["age", "price"]}, "other inputs", "watch.wide.weight"),
        ({"tasks.buy.given": None}, "something else", "buy.logit.weight"),
        ({"tasks.watch.deviation": 1}, "something else", "watch.logit.weight"),
        ({"tasks.buy": {"label": "seconds", "loss": "huber"}}, "something else", "buy.logit"),
    ],
)
def test_weights_that_kept_their_shape_but_not_their_meaning(source, changes, words, tensor):
    (warning,) = start_from(source, changes).warnings
    assert words in warning and f"dense.{tensor}" in warning


def test_what_changes_no_meaning_gets_no_warning(source):
    changes = {
        "model.blocks": {
            "dense": {**BLOCKS["dense"], "dropout": 0.5},
            "pairs": {"op": "fm", "in": ["tags", "user"]},
            "both": {"op": "concat", "in": ["dense", "pairs"]},
            "experts": {**BLOCKS["experts"], "in": ["both", "item"]},
        },
        "tasks.watch.loss": "huber",
    }
    started = start_from(source, changes)
    assert started.new == {"none"} and not started.warnings
    data = source / "test.csv"
    assert_same_tasks(predict_tasks(started.model, data), predict_tasks(source / "run", data))


def test_reordered_tasks_reorder_the_experts_of_the_shared_gate(tmp_path):
    train_sessions(tmp_path, {**MODEL, **TWO_LEVELS})
    tasks = {name: TASKS[name] for name in ("watch", "click", "buy")}
    warnings = start_from(tmp_path, {**TWO_LEVELS, "tasks": tasks}).warnings
    (of_gates,) = (text for text in warnings if "other experts" in text)
    assert of_gates.endswith("for dense.experts.0.shared.gate.weight")

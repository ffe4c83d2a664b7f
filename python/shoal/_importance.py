"""What a model loses when one column of the data is shuffled."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from shoal import _frames
from shoal._calls import Json
from shoal._metrics import figures_by_task, main_metric, metric_kinds

if TYPE_CHECKING:
    import pyarrow

_KEPT_GROUP = "group before shuffling"
_READ_OTHERWISE = (
    "importance reads only local Parquet, Arrow and plain CSV files with a header, without "
    "settings such as data.columns or data.quote; read these files yourself, and pass the frame"
)


def measure(
    data: _frames.Data,
    model: Json,
    evaluate: Callable[[_frames.Data, Json, bool], Json],
    metric: str | None,
    repeats: int,
    seed: int,
) -> dict[str, float]:
    """`model` is the JSON of `inspect`. `evaluate` takes rows, options and whether to warn."""
    if repeats < 1:
        raise ValueError(f"repeats is {repeats}; it must be at least 1")
    companions = _columns_that_move_together(model)
    inputs = {_loose(column) for column in companions}
    of_files = evaluate(data, {}, True) if _frames.is_paths(data) else None
    try:
        table = _split_structs(_frames.to_table(data), inputs)
        first = evaluate(table, {}, of_files is None)
    except ValueError as cause:
        if of_files is None:
            raise
        raise ValueError(_READ_OTHERWISE) from cause
    task, name = _find_metric(first, metric)
    if any(one["name"] == task and one["loss"] == "next_item" for one in model.get("tasks") or []):
        # Such a sequence holds the answers too, which would move with it.
        answers = {entry["column"] for entry in model["features"] if entry.get("keeps_target")}
        companions = {column: moved for column, moved in companions.items() if not moved & answers}
        if not companions:
            raise ValueError(f"task {task} reads only its own sequence, which cannot be shuffled")

    options = {}
    if name in ("gauc", "ndcg") and (group := _find_column(table, model["group"])) is not None:
        # The group may also be an input, and only the input is to be shuffled.
        table = table.append_column(_KEPT_GROUP, table.column(group))
        options = {"group_by": _KEPT_GROUP}

    def goodness(result: Json) -> float:
        value = float(figures_by_task(result)[task][name])
        best = metric_kinds()[name]["best"]
        return {"highest": value, "lowest": -value, "nearest_to_one": -abs(value - 1)}[best]

    if of_files and not math.isclose(goodness(of_files), goodness(first), rel_tol=1e-5):
        raise ValueError(_READ_OTHERWISE)

    lost = dict.fromkeys(companions, 0.0)
    random = np.random.default_rng(seed)
    for _ in range(repeats):
        order = random.permutation(table.num_rows)
        for column, moved in companions.items():
            shuffled = table
            for index in {_find_column(table, name) for name in moved} - {None}:
                values = table.column(index).take(order)
                shuffled = shuffled.set_column(index, table.field(index), values)
            loss = goodness(first) - goodness(evaluate(shuffled, options, False))
            lost[column] += loss / repeats
    return dict(sorted(lost.items(), key=lambda entry: -entry[1]))


def _columns_that_move_together(model: Json) -> dict[str, set[str]]:
    """Gives each input column the lists that must be as long as it, itself included."""
    features = model["features"]
    companions = {entry["column"]: {entry["column"]} for entry in model["numeric"] + features}
    for feature in features:
        others = [feature["weights"]] if feature["weights"] else []
        if "as_long_as" in feature:
            others.append(features[feature["as_long_as"]]["column"])
        joined = companions[feature["column"]].union(
            *(companions.get(other, {other}) for other in others)
        )
        companions.update({column: joined for column in joined if column in companions})
    return companions


def _loose(name: str) -> str:
    """The readers match a name apart from case, spaces, _ and -."""
    return re.sub("[ _-]", "", name).lower()


def _split_structs(table: "pyarrow.Table", inputs: set[str]) -> "pyarrow.Table":
    """Makes each member of a struct a column, unless the model reads the struct as a whole."""
    import pyarrow

    for index, field in enumerate(table.schema):
        if pyarrow.types.is_struct(field.type) and _loose(field.name) not in inputs:
            members, table = table.select([index]).flatten(), table.remove_column(index)
            for member, values in zip(members.schema, members.columns, strict=True):
                table = table.append_column(member, values)
            return _split_structs(table, inputs)
    return table


def _find_column(table: "pyarrow.Table", name: str) -> int | None:
    """Returns the column that is or holds `name`, or None for an optional one that is absent."""
    if name in table.column_names:
        return int(table.column_names.index(name))
    holders = [
        (len(column), index)
        for index, column in enumerate(map(_loose, table.column_names))
        if f"{_loose(name)}.".startswith(f"{column}.")
    ]
    return max(holders)[1] if holders else None


def _find_metric(result: Json, wanted: str | None) -> tuple[str, str]:
    """Returns the task and the name of a metric that the evaluation has."""
    by_task = figures_by_task(result)
    first = next(iter(by_task))
    main = main_metric(by_task[first])
    task, _, name = (wanted or main).rpartition(".")
    if name in metric_kinds() and by_task.get(task or first, {}).get(name) is not None:
        return task or first, name
    known = [
        f"{task}.{name}" if task else name
        for task, figures in by_task.items()
        for name in metric_kinds()
        if figures.get(name) is not None
    ]
    raise ValueError(f"this data gives no {wanted or main}; it gives {', '.join(known) or 'none'}")

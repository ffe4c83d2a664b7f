"""Reads the metrics in the JSON of an evaluation."""

import functools

from shoal._calls import Calls, Json


@functools.cache
def metric_kinds() -> Json:
    """By name, each metric's `title`, and which value is `best`."""
    with Calls() as calls:
        return calls.run("metrics", {})


def figures_by_task(evaluation: Json) -> Json:
    """The one task of `data.label` has an empty name."""
    return dict(evaluation.get("tasks", {"": evaluation}))


def main_metric(figures: Json) -> str:
    return next(name for name in metric_kinds() if name in figures)

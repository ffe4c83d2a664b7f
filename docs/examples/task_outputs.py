"""What the two scoring programs do with the predictions of a model's tasks."""

import csv
import sys

from model_inputs import Floats


def only_task(predictions: dict[str, Floats]) -> Floats:
    if len(predictions) != 1:
        raise ValueError(f"the model has the tasks {list(predictions)}; call predict_all")
    return next(iter(predictions.values()))


def print_rows(predictions: dict[str, Floats]) -> None:
    """A line for each record. Several tasks get a line of their names first."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if len(predictions) > 1:
        writer.writerow(predictions)
    writer.writerows(zip(*predictions.values(), strict=True))

#!/usr/bin/env python3
"""Writes train.csv and test.csv, a click log with a planted signal.

Prints the AUC that the true click probabilities reach on test.csv, which no model can expect to
beat. Much of the signal is in how a user's taste matches an item, so a model that only adds up the
effects of single columns stays far below it.

The files that start with tasks_ have the same rows with two more labels, for models of several
tasks: `bought`, which is 0 without a click, and the `seconds` watched, which are then missing.
These give the click away, so the other files leave them out.

day1.csv to day3.csv continue the log, for training day after day. Each has a tenth of the rows.

history_train.csv and history_test.csv are for models of sequences, and have a tenth of the rows.
Each has a user's `history`, oldest first, and the item that the user watched `next`. For ranking it
has an `item` on offer, which is `clicked` if it is that one.
"""

import argparse
import csv
import math
import random
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from pathlib import Path

COLUMNS = ("clicked", "user", "item", "site", "tags", "price", "position")
LATER_LABELS = ("bought", "seconds")
TASTE_DIM = 2


@dataclass(frozen=True)
class Entity:
    """One value of an id column, with its hidden effect on the log odds of a click."""

    name: str
    bias: float
    taste: tuple[float, ...]


@dataclass(frozen=True)
class Impression:
    click_probability: float
    clicked: bool
    features: tuple[object, ...]
    later_labels: tuple[object, ...]


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


class ClickModel:
    """The hidden truth behind the log."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._after_click = random.Random(f"after a click {seed}")
        self._users = self._entities("user", count=500, spread=0.5)
        self._items = self._entities("item", count=100, spread=0.5)
        self._sites = self._entities("site", count=10, spread=0.3)
        self._tags = self._entities("tag", count=50, spread=0.7)

    def _entities(self, prefix: str, count: int, spread: float) -> list[Entity]:
        gauss = self._random.gauss
        return [
            Entity(f"{prefix}{i}", gauss(0, spread), tuple(gauss(0, 1) for _ in range(TASTE_DIM)))
            for i in range(count)
        ]

    def _pick(self, entities: list[Entity]) -> Entity:
        """Favours the first few, as real traffic does."""
        return entities[int(len(entities) * self._random.random() ** 2)]

    def _later_labels(self, user: Entity, item: Entity, price: float) -> tuple[int, float]:
        """Whether a click leads to a purchase, and the seconds that it is watched."""
        logit = 1.5 + user.taste[0] + item.bias - 0.8 * math.log1p(price)
        seconds = 60 + 12 * user.taste[1] + 8 * item.taste[0] + self._after_click.gauss(0, 10)
        return int(self._after_click.random() < sigmoid(logit)), round(max(seconds, 0.0), 1)

    def draw(self) -> Impression:
        user, item, site = self._pick(self._users), self._pick(self._items), self._pick(self._sites)
        tags = [self._pick(self._tags) for _ in range(self._random.randrange(4))]
        price = round(self._random.lognormvariate(3, 0.8), 2)
        position = self._random.randint(1, 10)

        logit = user.bias + item.bias + site.bias
        logit += 0.9 * sum(a * b for a, b in zip(user.taste, item.taste, strict=True))
        logit += sum(tag.bias for tag in tags) / max(len(tags), 1)
        logit += 0.8 - 0.4 * math.log1p(price) - 0.6 * math.log(position)
        probability = sigmoid(logit)
        clicked = self._random.random() < probability

        bag = "|".join(tag.name for tag in tags)
        cells = (user.name, item.name, site.name, bag, price, position)
        later = self._later_labels(user, item, price) if clicked else (0, "")
        return Impression(probability, clicked, cells, later)


def write_log(path: Path, model: ClickModel, rows: int) -> list[tuple[float, bool]]:
    """Returns each row's true probability and outcome."""
    outcomes = []
    with (
        path.open("w", newline="", encoding="utf-8") as file,
        path.with_name(f"tasks_{path.name}").open("w", newline="", encoding="utf-8") as tasks_file,
    ):
        clicks, tasks = (csv.writer(each, lineterminator="\n") for each in (file, tasks_file))
        clicks.writerow(COLUMNS)
        tasks.writerow(COLUMNS + LATER_LABELS)
        for _ in range(rows):
            row = model.draw()
            clicks.writerow((int(row.clicked), *row.features))
            tasks.writerow((int(row.clicked), *row.features, *row.later_labels))
            outcomes.append((row.click_probability, row.clicked))
    return outcomes


class ViewerModel:
    """A viewer goes on to an item's sequel half of the time, and else stays within two genres."""

    ITEMS = 100
    GENRES = 10

    def __init__(self, seed: int) -> None:
        self._random = random.Random(f"viewers {seed}")
        self._sequels = self._random.sample(range(self.ITEMS), self.ITEMS)

    def _watch(self, count: int) -> list[int]:
        genres = self._random.sample(range(self.GENRES), 2)
        items: list[int] = []
        for _ in range(count):
            if items and self._random.random() < 0.5:
                items.append(self._sequels[items[-1]])
            else:
                genre = self._random.choice(genres)
                items.append(self._random.randrange(genre, self.ITEMS, self.GENRES))
        return items

    def draw(self) -> tuple[object, ...]:
        *history, following = (f"item{i}" for i in self._watch(self._random.randint(3, 20)))
        offered = following if self._random.random() < 0.5 else f"item{self._watch(2)[-1]}"
        return int(offered == following), offered, "|".join(history), following


def write_histories(path: Path, model: ViewerModel, rows: int) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("clicked", "item", "history", "next"))
        writer.writerows(model.draw() for _ in range(rows))


def auc(outcomes: list[tuple[float, bool]]) -> float:
    """The share of (click, non-click) pairs that the scores order rightly; ties count half."""
    clicks = [score for score, clicked in outcomes if clicked]
    others = sorted(score for score, clicked in outcomes if not clicked)
    ordered_pairs = sum(bisect_left(others, x) + bisect_right(others, x) for x in clicks) / 2
    return ordered_pairs / (len(clicks) * len(others)) if clicks and others else math.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train-rows", type=int, default=400_000)
    parser.add_argument("--test-rows", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    viewers = ViewerModel(args.seed)
    write_histories(args.folder / "history_train.csv", viewers, args.train_rows // 10)
    write_histories(args.folder / "history_test.csv", viewers, args.test_rows // 10)
    model = ClickModel(args.seed)
    write_log(args.folder / "train.csv", model, args.train_rows)
    print(f"{auc(write_log(args.folder / 'test.csv', model, args.test_rows)):.4f}")
    for day in (1, 2, 3):
        write_log(args.folder / f"day{day}.csv", model, args.train_rows // 10)


if __name__ == "__main__":
    main()

"""The flags of `shoal init` that overrule its guesses, and several labels."""

import numpy as np
import pytest
from drafts import draft, init, numeric_entries, small_log, train, uses


def varied_log():
    rng = np.random.default_rng(1)
    return small_log() | {
        "store_id": rng.integers(0, 9, 300),
        "floor": rng.integers(0, 9, 300),
        "size": rng.choice([0.5, 1.5, 2.5], 300),
        "grade": rng.choice(["1", "2", "3", "ungraded"], 300),
        "row": range(300),
        "region": ["eu"] * 300,
        "votes": [rng.integers(0, 9, 3).tolist() for _ in range(300)],
        "tags": [rng.integers(0, 9, 2 + i % 3).tolist() for i in range(300)],
        "gaps": ["", *rng.random(299)],
        "signed": rng.normal(size=300),
        "nothing": [""] * 300,
    }


def test_lists_overrule_guesses(tmp_path):
    guessed = uses(draft(tmp_path, varied_log()))
    flags = ["--ids=floor,size", "--numeric=store_id,Size", "--numeric=grade,votes"]
    result = init(tmp_path, *flags, "--drop=cost", "--use=row,region")
    assert {name: use for name, use in uses(result).items() if use != guessed[name]} == {
        **dict.fromkeys(["store_id", "grade", "votes", "row"], "number"),
        **dict.fromkeys(["floor", "region"], "id"),
        "size": "both",
        "cost": "on request",
    }
    entries = numeric_entries(result)
    assert (entries["grade"]["missing"], entries["votes"]["width"]) == (["ungraded"], 3)
    assert train(tmp_path)["skipped_rows"] == 0

    result = init(tmp_path, "--columns=cost", "--numeric=cost,floor", "--weight=size")
    assert result["numeric"] == ["cost", "floor"] and not {"cost", "floor"} & set(result["tables"])
    assert train(tmp_path)["steps"] > 0


def test_a_weight_weighs_the_rows_and_is_no_feature(tmp_path):
    """The weights turn the signal around, so the rows with a weight near 0 contradict it."""
    log = small_log(1000)
    agrees = [int(shop[1]) % 2 == y for shop, y in zip(log["shop"], log["y"], strict=True)]
    result = draft(tmp_path, log | {"w": [0.001 if a else 5 for a in agrees]}, "--weight=W")
    assert result["parsed"]["data"]["weight"] == "w" and result["warnings"] == []
    assert result["left_out"] == {"w": "the weight of each row"}
    assert train(tmp_path)["eval"]["auc"] > 0.97


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--ids=flor"], "--ids: there is no column 'flor'; did you mean 'floor'"),
        (["--weight=sise"], "did you mean 'size'"),
        (["--drop=floor", "--use=Floor"], "both --drop and --use"),
        (["--numeric=y"], "'y' is a label"),
        (["--weight=y"], "'y' is a label"),
        (["--numeric=shop"], "'shop' is no number in 300 rows, as with 's0'"),
        (["--numeric=tags"], "have one length"),
        (["--use=nothing"], "'nothing' is empty"),
        (["--weight=gaps"], "has no number in 1 row; correct that, or add --skip-bad-rows"),
        (["--weight=signed"], "no weight may be negative"),
        (["--columns=cost", "--drop=cost"], "no column is left"),
        (["--at-least=1", "--positive=1"], "--at-least excludes --positive"),
        (["--label=cots"], "did you mean 'cost'"),
        (["--label=Y"], "'Y' is given twice"),
        (["--label=floor,"], "an item is empty"),
        (["--label=floor"], "the label 'floor' must be from 0 to 1"),
        (["--label=shop", "--positive=s1,s9"], "ever 's9'"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, flags, message):
    assert message in draft(tmp_path, varied_log(), *flags, status=2)["error"]
    assert not (tmp_path / "shoal.yaml").exists()


def feed_log(n=2000):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 8, n)
    click = rng.random(n) < np.where(shop % 2, 0.85, 0.15)
    return {
        "shop": [f"s{i}" for i in shop],
        "click": 1 * click,
        "buy": 1 * (click & (rng.random(n) < 0.5)),
        "liked": np.where(np.arange(n) % 4, np.where(rng.random(n) < shop / 8, "yes", "no"), ""),
        "watch": (20 * shop + rng.exponential(30, n)).round(1),
        "stars": rng.integers(1, 6, n),
        "event": rng.choice(["none", "share", "save"], n),
    }


def test_several_labels_become_tasks(tmp_path):
    log = feed_log()
    log["minutes"] = log["watch"] / 60
    log["receipt"] = np.where(log["buy"], "r", "")
    labels = "click,buy,liked,watch,stars,event"
    result = draft(tmp_path, log, "--at-least=4", "--positive=share", label=labels)
    learnt = {
        name: {key: task[key] for key in ("label", "loss", "given") if key in task}
        for name, task in result["parsed"]["tasks"].items()
    }
    assert learnt == {
        "click": {"label": "click"},
        "buy": {"label": "buy", "given": "click"},
        "liked": {"label": {"column": "liked", "positive": ["yes"]}},
        "watch": {"label": "watch", "loss": "squared"},
        "stars": {"label": {"column": "stars", "at_least": 4}},
        "event": {"label": {"column": "event", "positive": ["share"]}},
    }
    assert uses(result) == {"shop": "id"} | dict.fromkeys(
        ["minutes", "receipt"], "gives the label away"
    )
    shares = {name: task["positive_share"] for name, task in result["tasks"].items()}
    assert shares["liked"] == np.mean(log["liked"][log["liked"] != ""] == "yes")
    assert shares["event"] == np.mean(log["event"] == "share")
    assert shares["stars"] == np.mean(log["stars"] >= 4)
    assert "'watch' holds many different numbers" in result["stderr"]
    assert "'liked' is missing in 500 rows" in result["stderr"]

    trained = train(tmp_path)
    tasks = trained["eval"]["tasks"]
    assert trained["skipped_rows"] == 0 and tasks["watch"]["rmse"] < 0.75 * log["watch"].std()
    assert min(tasks[name]["auc"] for name in ("click", "buy", "liked")) > 0.65


def test_a_rule_that_no_other_label_needs_rounds_the_one_of_many_numbers(tmp_path):
    result = draft(tmp_path, feed_log(), "--at-least=60", "--columns=shop", label="watch,click")
    tasks = result["parsed"]["tasks"]
    assert tasks["watch"]["label"]["at_least"] == 60 and "at_least" not in tasks["click"]["label"]


def test_a_label_that_is_missing_without_another_is_not_given_it(tmp_path):
    """`given` would count those rows as 0."""
    log = feed_log()
    log["buy"] = np.where(log["click"], log["buy"], None)
    assert draft(tmp_path, log, label="click,buy")["tasks"]["buy"]["given"] is None


def test_labels_may_have_any_name(tmp_path):
    names = ["a.b", "a_b", "top", "numeric", "experts", "<<", "x, y", "n" * 300]
    rng = np.random.default_rng(0)
    log = small_log() | {name: rng.integers(0, 2, 300) for name in names}
    assert draft(tmp_path, log, label="x, y")["label"] == "x, y"
    result = init(tmp_path, label=",".join(f'"{name}"' for name in names))
    assert [task["label"] for task in result["tasks"].values()] == names
    assert result["tasks"]["a_b"]["label"] == "a_b"
    assert list(train(tmp_path)["eval"]["tasks"]) == list(result["tasks"])

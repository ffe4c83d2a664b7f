"""libshoal as a C program sees it."""

import json
import os

import pytest
from logs import clicks, command_line, config
from outside import call
from programs import run, write_config


def example(*requests, status=0):
    texts = [text if isinstance(text, str) else json.dumps(text) for text in requests]
    return run(*texts, program="train_and_evaluate", status=status)


def test_the_example_trains_and_evaluates_as_the_commands_do(tmp_path):
    clicks().to_csv("train.csv", index=False)
    path = write_config(tmp_path, config())
    done = example(
        {"config": str(path), "set": ["data.train=train.csv", "output=run"]},
        {"model": "run", "data": ["train.csv"]},
    )
    trained, evaluated = map(json.loads, done.stdout.splitlines())
    expected = command_line("train", path, "--set=data.train=train.csv")
    assert trained["state_digest"] == expected["state_digest"]
    assert evaluated == command_line("eval", "run", "train.csv")
    news = [json.loads(line) for line in done.stderr.splitlines()]
    assert max(item["progress"]["steps"] for item in news if item["progress"]) == trained["steps"]
    assert [text for item in news for text in item["warnings"]] == evaluated["warnings"] != []


@pytest.mark.parametrize(
    ("request_text", "message"),
    [
        ("", "cannot read the request"),
        ("[]", "not a JSON object"),
        ('{"config": ' + "[" * 50_000 + "]" * 50_000 + "}", "nested too deeply"),
        ("{}", "train: config is missing"),
        ('{"config": 3}', "train: config must be text"),
        ('{"config": "a", "set": "seed=1"}', "train: set must be a list of texts"),
        ('{"config": "a", "resumed": true}', "no argument 'resumed'; there are config, text"),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused(request_text, message):
    assert message in example(request_text, "{}", status=2).stderr


def test_only_the_interface_is_exported():
    listed = call("nm", "--dynamic", "--defined-only", os.environ["SHOAL_LIBRARY"]).splitlines()
    names = [line.split()[-1] for line in listed]
    assert "shoal_call_start" in names
    assert [name for name in names if not name.startswith("shoal_")] == []

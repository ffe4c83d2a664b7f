"""`fit` and `train`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from shoal import _frames
from shoal._calls import Calls, Json, assignments, checked_overrides, column_name, names, to_json
from shoal._frames import Data
from shoal._model import Model, PathLike
from shoal._progress import progress_bar

Names = str | Iterable[str]


def fit(
    data: Data,
    label: Names,
    *,
    eval: Data | None = None,
    time: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    ids: Names | None = None,
    numeric: Names | None = None,
    drop: Names | None = None,
    use: Names | None = None,
    no_attention: bool = False,
    columns: Names | None = None,
    at_least: float | None = None,
    positive: Any = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    scan_rows: int | None = None,
    skip_bad_rows: bool = False,
    overrides: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> Model:
    """Looks at the data as `shoal init` does, and trains the model that it chooses.

    `data` and `eval` are frames or paths. The arguments up to `skip_bad_rows` are the flags of
    `shoal init`, and the rest are those of `train`.
    """
    labels = names(label) or []
    if len(set(labels)) < len(labels):
        raise ValueError("label takes the names of different columns of the data, not their values")
    overrides = checked_overrides(overrides)
    lists = {"label": labels, "ids": ids, "numeric": numeric, "drop": drop, "use": use}
    lists |= {"columns": columns, "positive": positive}
    single = {"time": time, "group": group, "weight": weight}
    with Calls() as calls:
        request = {
            "data": calls.addresses(data, "data"),
            "eval": None if eval is None else calls.addresses(eval, "eval"),
            **{key: names(given) for key, given in lists.items()},
            **{key: column_name(name) for key, name in single.items()},
            "no_attention": no_attention,
            "at_least": at_least,
            "encoding": encoding,
            "delimiter": delimiter,
            "scan_rows": scan_rows,
            "skip_bad_rows": skip_bad_rows,
        }
        draft = calls.run("init", request)
        request = {"config": "fit", "text": draft["yaml"], "resume": resume}
        model = _train(calls, request, overrides, output, progress)
    model.init = draft
    return model


def train(
    config: PathLike | Mapping[str, Any],
    train: Data | None = None,
    eval: Data | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    resume: bool = False,
    accept_changed_data: bool = False,
    progress: bool | None = None,
) -> Model:
    """Trains a config, which is the path of a YAML file or a dict, as `shoal train` does.

    `train` and `eval` are frames or paths, and replace the config's. `overrides` is `--set`, as in
    {"train.epochs": 3}. The run is saved in `output`, or else in the config's, or else in a new
    folder under runs/. Ctrl-C saves it, and then raises KeyboardInterrupt.
    """
    request: Json = {"resume": resume, "accept_changed_data": accept_changed_data}
    given = {"train": train, "eval": eval}
    if isinstance(config, Mapping):
        request |= {"config": "config", "text": to_json(_take_frames(config, given))}
    elif isinstance(config, str | os.PathLike):
        request["config"] = os.path.expanduser(config)
    else:
        raise ValueError(f"the config must be a path or a dict, not a {type(config).__name__}")
    with Calls() as calls:
        keys: Json = {
            f"data.{name}": calls.addresses(data, name)
            for name, data in given.items()
            if data is not None
        }
        if eval is not None:
            keys["data.holdout"] = None
        return _train(calls, request, {**keys, **checked_overrides(overrides)}, output, progress)


def _take_frames(config: Mapping[str, Any], given: dict[str, Data | None]) -> Mapping[str, Any]:
    """Moves the frames in the config's `data` to `given`, unless that has its own."""
    if not isinstance(config.get("data"), Mapping):
        return config
    section = dict(config["data"])
    for name in given:
        if section.get(name) is not None and not _frames.is_paths(section[name]):
            frame = section.pop(name)
            given[name] = frame if given[name] is None else given[name]
    return {**config, "data": section}


def _train(
    calls: Calls,
    request: Json,
    overrides: Mapping[str, Any],
    output: PathLike | None,
    progress: bool | None,
) -> Model:
    keys = overrides if output is None else {**overrides, "output": output}
    with progress_bar(progress) as show:
        request = {**request, "set": assignments(keys)}
        result = calls.run("train", request, on_progress=show, describe_stop=_describe_stop)
    # Whoever has kept training off the GPU wants the same of scoring.
    machine = {"device": "cpu"} if result["device"] == "cpu" else {}
    return Model(result["model"], run=result["output"], result=result, overrides=machine)


def _describe_stop(result: Json) -> str:
    run = result["output"]
    if result["checkpoint"] is None:
        return f"training ended at step {result['steps']}"
    return (
        f"saved step {result['steps']}; shoal.load({run!r}) opens the run, and the same call "
        f"with output={run!r}, resume=True goes on"
    )

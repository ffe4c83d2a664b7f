"""A trained model."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shoal import _display, _importance
from shoal._calls import Calls, Json, assignments, checked_overrides, column_name, names
from shoal._frames import Data

if TYPE_CHECKING:
    import pyarrow

PathLike = str | os.PathLike[str]
Floats = NDArray[np.float32]


class Model:
    """A checkpoint or an export on disk. `fit`, `train` and `load` return one.

    Attributes:
        path: Its folder, or None if it was trained with `checkpoint.enabled: false`.
        result: The JSON of `shoal train`, or None if the model is not in a finished run.
        log: The lines of its run's metrics.jsonl.
        init: After `fit`, the JSON of `shoal init`, with the config as `yaml`.
        overrides: The `--set` keys with which it scores, as in {"device": "cpu"}.
    """

    def __init__(
        self,
        path: PathLike | None,
        *,
        run: PathLike | None = None,
        result: Json | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        # With Any for None, a user's type checker asks for no test before each use.
        self.path: Path | Any = None if path is None else Path(path).expanduser().absolute()
        self.result: Json | Any = result
        self.log = [] if run is None else _read_log(Path(run) / "metrics.jsonl")
        self.init: Json | Any = None
        self.overrides = checked_overrides(overrides)

    def predict(self, data: Data) -> Any:
        """Returns an array with a value for each row, or with several tasks a dict of those.

        A value is a probability, or that of a regression. It is NaN for a skipped row.
        """
        rows = self._score_rows("predict", data, {})
        by_task = {task: _to_numpy(rows[task].chunks) for task in rows.column_names}
        return by_task if len(by_task) > 1 else next(iter(by_task.values()))

    def evaluate(
        self, data: Data, *, group_by: str | None = None, slice: str | None = None
    ) -> Json:
        """Returns the JSON of `shoal eval`."""
        return self._evaluate(
            data, {"group_by": column_name(group_by), "slice": column_name(slice)}
        )

    def importance(
        self, data: Data, *, metric: str | None = None, repeats: int = 1, seed: int = 0
    ) -> dict[str, float]:
        """Returns how much the metric loses when a column is shuffled, the largest loss first.

        `metric` is a name such as "log_loss" or "buy.auc", and by default the first task's main
        one. Each column is shuffled `repeats` times.
        """
        return _importance.measure(data, self.inspect(), self._evaluate, metric, repeats, seed)

    def embed(self, data: Data, block: str) -> Floats:
        """Returns a matrix with the vector of that block or feature for each row."""
        vectors = self._score_rows("embed", data, {"block": block})["vector"]
        values = _to_numpy([chunk.values for chunk in vectors.chunks])
        return values.reshape(-1, vectors.type.list_size)

    def recommend(
        self,
        data: Data,
        candidates: Data,
        *,
        top: int = 10,
        keep: str | Iterable[str] | None = None,
        task: str | None = None,
    ) -> "pyarrow.Table":
        """Returns the `top` best candidates for each row, as `shoal recommend` writes them."""
        with Calls() as calls:
            stock, *more = calls.addresses(candidates, "candidates")
            if more:
                raise ValueError("candidates: expected one frame, file, folder or glob")
            options = {"candidates": stock, "top": top, "keep": names(keep), "task": task}
            calls.run("recommend", self._request(calls, data, options))
            return calls.rows()

    def export(
        self,
        out: PathLike,
        *,
        tables: str | None = None,
        dense: str | None = None,
        int4_group: int | None = None,
        format: str | None = None,
        since: PathLike | None = None,
    ) -> Json:
        """Writes the folder that serving needs, and returns the JSON of `shoal export`."""
        request = {"tables": tables, "dense": dense, "int4_group": int4_group, "format": format}
        for key, folder in {"model": self._saved(), "out": out, "since": since}.items():
            request[key] = None if folder is None else os.path.expanduser(folder)
        with Calls() as calls:
            return calls.run("export", request)

    def inspect(self, *, verify: bool = False) -> Json:
        """Returns the JSON of `shoal inspect`."""
        with Calls() as calls:
            return calls.run("inspect", {"model": self._saved(), "verify": verify})

    def __fspath__(self) -> str:
        """Lets a model stand for its folder, as in `checkpoint.init_from`."""
        return str(self._saved())

    def __repr__(self) -> str:
        return _display.as_text(self)

    def _repr_html_(self) -> str:
        return _display.as_html(self)

    def _saved(self) -> Path:
        if self.path is None:
            raise ValueError("this model was not saved, since checkpoint.enabled was false")
        return self.path

    def _request(self, calls: Calls, data: Data, options: Json) -> Json:
        request = {"model": self._saved(), "set": assignments(self.overrides)}
        return {**request, "data": calls.addresses(data, "data"), **options}

    def _evaluate(self, data: Data, options: Json, warns: bool = True) -> Json:
        with Calls() as calls:
            return calls.run("eval", self._request(calls, data, options), warns=warns)

    def _score_rows(self, command: str, data: Data, options: Json) -> "pyarrow.Table":
        with Calls() as calls:
            calls.run(command, self._request(calls, data, options))
            return calls.rows()


def load(path: PathLike, *, overrides: Mapping[str, Any] | None = None) -> Model:
    """Opens a run folder (its best checkpoint), RUN/last, a checkpoint or an export.

    `overrides` has the `--set` keys that `shoal predict` takes, as in {"device": "cpu"}.
    """
    folder = Path(Model(path).inspect()["path"])
    if folder.resolve().parent.name != "checkpoints":
        return Model(folder, overrides=overrides)
    folder = folder.resolve()  # The links `best` and `last` move when the run goes on.
    stored = folder.parent.parent / "result.json"
    result = json.loads(stored.read_bytes()) if stored.exists() else None
    return Model(folder, run=stored.parent, result=result, overrides=overrides)


def _read_log(path: Path) -> list[Json]:
    *whole_lines, _ = path.read_bytes().split(b"\n") if path.exists() else [b""]
    return [json.loads(line) for line in whole_lines]


def _to_numpy(chunks: "list[pyarrow.Array]") -> Floats:
    """Returns one array that its user may write to, with NaN for null."""
    return np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks])

"""An export of keyed tables holds the rows in use, and finds them by key."""

import json

import numpy as np
import pytest
import xxhash
from days import arrays_of, day_config, day_rows, export_to, manifest_of, train_days, write_rows
from programs import run
from scoring import flip_table_byte, predict


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """No tag gets a row. The rows to score have known and unknown users."""
    folder = tmp_path_factory.mktemp("keyed")
    config = day_config()
    config["tables"]["tags"]["min_count"] = 1000
    config["tables"]["user"].update(pooling="mean", rows=5000)
    rows = day_rows(0, 600)
    (model,), _ = train_days(folder, config, [write_rows(folder / "train.csv", rows)])
    scored = day_rows(0, 100, seed=1)
    for row, known in zip(scored[::2], rows, strict=False):
        row["user"] += f"|{known['user']}|stranger"
    write_rows(folder / "score.csv", scored)
    return model, rows, scored


@pytest.mark.parametrize(
    "kind, tolerance",
    [("fp32", 1e-6), ("fp16", 1e-4), ("int8", 1e-3), ("int4", 1e-2), ("int2", 6e-2)],
)
def test_every_type_predicts_as_the_checkpoint(tmp_path, trained, device, kind, tolerance):
    model, rows, _ = trained
    result = export_to(model, tmp_path / "out", "--tables", kind)
    keys = sorted({xxhash.xxh3_64_intdigest(row["user"].encode()) for row in rows})
    arrays = arrays_of(tmp_path / "out")
    assert arrays["tables.user.keys"].ravel().tolist() == keys
    assert len(arrays["tables.user.weight"]) == result["tables"]["user"]["keys"] == len(keys)
    assert len(arrays["tables.tags.weight"]) == result["tables"]["tags"]["keys"] == 0
    assert manifest_of(tmp_path / "out")["requires"] == ["keyed_rows"]
    data = model.parent / "score.csv"
    np.testing.assert_allclose(
        predict(tmp_path / "out", data, device=device), predict(model, data), atol=tolerance, rtol=0
    )


def test_the_predictor_finds_rows_by_key(tmp_path, trained, device):
    model, _, scored = trained
    export_to(model, tmp_path / "out")
    fields = [[[column, str(cell)] for column, cell in row.items()] for row in scored]
    job = {"calls": [[[], fields]], **({"gpu": 0} if device == "cuda" else {})}
    (tmp_path / "job.json").write_text(json.dumps(job))
    done = run(tmp_path / "out", tmp_path / "job.json", program="run_predictor")
    expected = predict(model, model.parent / "score.csv")
    np.testing.assert_allclose(json.loads(done.stdout)[0][0], expected, atol=1e-6, rtol=0)


def test_damaged_keys_are_refused(tmp_path, trained):
    model, _, _ = trained
    export_to(model, tmp_path / "out")
    flip_table_byte(tmp_path / "out", "tables.user.keys")
    assert (
        "damaged" in run("predict", tmp_path / "out", model.parent / "score.csv", status=2).stderr
    )

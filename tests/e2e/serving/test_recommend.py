"""shoal recommend, against NumPy in float64."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from programs import run, set_flags, train
from ranked_items import (
    ADAGRAD,
    ITEMS,
    cosines,
    draw_visits,
    history_of,
    stored_items,
    vectors_of,
    visits_config,
    write_table,
)
from scoring import export, read_rows, train_clicks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    write_table(folder / "train.csv", draw_visits(500, 0))
    write_table(folder / "test.csv", draw_visits(50, 1))
    train(folder, visits_config("cpu"))
    return folder / "run" / "last"


def recommend(model, data, candidates, *flags, device="cpu", **options):
    settings = set_flags({"device": device})
    return run("recommend", model, data, "--candidates", candidates, *flags, *settings, **options)


def best_lines(queries, vectors, top, allowed=None):
    """The query's number, the rank, the candidate's number and the score of each line."""
    lines = []
    for number, query in enumerate(queries):
        scores = cosines(query, vectors)
        order = np.argsort(-scores, kind="stable")
        order = order if allowed is None else order[allowed[number][order]]
        lines += [(number, rank, i, scores[i]) for rank, i in enumerate(order[:top], 1)]
    return lines


def assert_lines(lines, wanted, column, names):
    got = [(int(line["n"]), int(line["rank"]), line[column]) for line in lines]
    assert got == [(number, rank, str(names[i])) for number, rank, i, _ in wanted]
    scores = [float(line["score"]) for line in lines]
    np.testing.assert_allclose(scores, [line[3] for line in wanted], atol=2e-6)


@pytest.mark.parametrize(("kind", "ranks"), [("checkpoint", 1), ("checkpoint", 3), ("export", 3)])
def test_retrieval_lists_the_best_candidates(tmp_path, model, device, kind, ranks):
    if kind == "export":
        model = export(model, tmp_path / "export", tables="int8")
    users = [{"n": n, "user": n % 20} for n in range(70)]
    # The model knows none of the last, so those of one kind tie.
    offers = [
        {"kind": f"k{i % 5}", "item": i, "note": "x"} for i in [*range(ITEMS), *range(199, 99, -1)]
    ]
    listed = [*offers[:90], *offers[3:9], *offers[90:]]
    files = (
        write_table(tmp_path / "users.csv", users),
        write_table(tmp_path / "offers.csv", listed),
    )
    flags = ["--task=pair", "--top=30", "--keep=n"]
    done = recommend(model, *files, *flags, device=device, ranks=ranks)
    assert done.stdout.startswith("n,rank,kind,item,score\n")
    assert "in the candidates, most ids of column 'item' are unknown" in done.stderr
    queries = vectors_of(model, "taste", users, tmp_path, device)
    # A layer's rounding may depend on a row's place in its slice, and that decides these ties.
    vectors = vectors_of(model, "offer", listed, tmp_path, device, ranks)
    wanted = best_lines(queries, np.delete(vectors, range(90, 96), axis=0), 30)
    assert any(i >= ITEMS for _, _, i, _ in wanted)
    assert_lines(read_rows(done.stdout), wanted, "item", [offer["item"] for offer in offers])


@pytest.mark.parametrize(
    ("kind", "ranks", "column"),
    [("checkpoint", 1, "seen"), ("checkpoint", 3, "item"), ("export", 3, "film")],
)
def test_next_item_leaves_out_own_and_unknown_items(tmp_path, model, device, kind, ranks, column):
    items = stored_items(model, range(ITEMS))
    if kind == "export":
        model = export(model, tmp_path / "export")
    rows = [{"n": n, "seen": row["seen"]} for n, row in enumerate(draw_visits(80, 5))]
    ids = list(items)[::-1]
    files = (
        write_table(tmp_path / "rows.csv", rows),
        write_table(tmp_path / "items.csv", [{column: id_} for id_ in [900, *ids, ids[4]]]),
    )
    out = tmp_path / "best.parquet"
    flags = ["--task=next", "--top=7", "--keep=n", "--out", out, "--json"]
    result = json.loads(recommend(model, *files, *flags, device=device, ranks=ranks).stdout)
    counts = [result[f"{kind}candidates"] for kind in ("", "repeated_", "unknown_")]
    assert counts == [len(ids), 1, 1]
    empty = sum(not row["seen"] for row in rows)
    assert f"the query is zero for {empty} rows" in "\n".join(result["warnings"])

    table = pq.read_table(out)
    assert [str(field.type) for field in table.schema] == ["string", "int64", "string", "float"]
    queries = vectors_of(model, "encoder", rows, tmp_path, device)
    allowed = [~np.isin(ids, history_of(row)) for row in rows]
    wanted = best_lines(queries, np.array([items[id_] for id_ in ids]), 7, allowed)
    assert_lines(table.to_pylist(), wanted, column, ids)


def test_candidates_come_in_chunks_and_hashed_ids_stay_apart(tmp_path, device):
    """A chunk has 1,024 of these candidates, and the table only 500 rows."""
    users = [{"n": n, "user": n, "item": n} for n in range(20)]
    offers = [{"item": f"i{i}"} for i in range(2100)]
    data = write_table(tmp_path / "train.csv", users)
    config = {
        "device": device,
        "output": "run",
        "data": {"train": "train.csv"},
        "table_defaults": {"dim": 1024, "rows": 500},
        "tables": {"user": {}, "item": {}},
        "model": {"precision": "fp32", "blocks": {"taste": {"op": "layer_norm", "in": "user"}}},
        "tasks": {"pair": {"loss": "retrieval", "query": "taste", "candidate": "item"}},
        "optimizer": {"sparse": ADAGRAD, "dense": ADAGRAD},
        "train": {"batch": 64},
    }
    train(tmp_path, config)
    model = tmp_path / "run"
    done = recommend(
        model, data, write_table(tmp_path / "offers.csv", offers), "--keep=n", device=device
    )
    queries = vectors_of(model, "taste", users, tmp_path, device)
    wanted = best_lines(queries, vectors_of(model, "item", offers, tmp_path, device), 10)
    assert_lines(read_rows(done.stdout), wanted, "item", [offer["item"] for offer in offers])


def test_short_lists_skipped_rows_and_names_that_clash(tmp_path, model):
    rows = [{"user": user, "seen": seen} for user, seen in [(1, "5"), ("=x", "5"), (2, "6|5|7")]]
    files = (
        write_table(tmp_path / "rows.csv", rows),
        write_table(tmp_path / "items.csv", [{"seen": id_} for id_ in (5, 6, 7)]),
    )
    done = recommend(model, *files, "--task=next", "--top=1000000", "--keep=user,seen")
    lines = [line.split(",") for line in done.stdout.splitlines()]
    assert lines[0] == ["user", "seen", "rank", "candidate_seen", "score"]
    assert [line[:3] for line in lines[1:3]] == [["1", "5", "1"], ["1", "5", "2"]]
    assert lines[3:] == [["'=x", "5", "", "", ""], ["2", "6|5|7", "", "", ""]]
    assert "fewer than 1000000 candidates were left for 2 rows" in done.stderr


def test_what_cannot_be_recommended_is_refused(tmp_path, model):
    data = write_table(tmp_path / "rows.csv", [{"user": 1, "seen": "1|2"}])
    items = write_table(tmp_path / "items.csv", [{"item": 1}, {"item": "2|3"}])
    unknown = write_table(tmp_path / "unknown.csv", [{"item": 900}])
    nameless = write_table(tmp_path / "nameless.csv", [{"title": 1}])
    out = tmp_path / "best.csv"
    for candidates, flags, cause in [
        (items, [], "choose with --task from next, pair"),
        (items, ["--task=click"], "no retrieval or next_item task 'click'"),
        (items, ["--task=next", "--top=0"], "--top"),
        (items, ["--task=next", "--keep=score"], "a column 'score' of its own"),
        (items, ["--task=next", "--out", items], "items.csv"),
        (items, ["--task=next", "--out", out], "items.csv: the column 'item' has 2 items"),
        (items, ["--task=pair"], "kind"),
        (unknown, ["--task=next"], "the model knows none"),
        (nameless, ["--task=next"], "in a column named item or seen or film"),
        (tmp_path / "absent.csv", ["--task=next"], "absent.csv"),
    ]:
        assert cause in recommend(model, data, candidates, *flags, status=2).stderr
    assert "row 2 of" in recommend(model, data, items, "--task=next", ranks=3, status=2).stderr
    assert items.read_text() == "item\n1\n2|3\n"
    assert not out.exists()

    train_clicks(tmp_path)
    assert "the model has none" in recommend(tmp_path / "run", data, items, status=2).stderr

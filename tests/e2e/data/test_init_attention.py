"""`shoal init` finds the lists that hold another column's ids, and offers target attention."""

import numpy as np
from drafts import draft, init, small_log, train


def viewing_log(rows=1500):
    """Users, items and tags are all numbered from 0, so only their frequencies tell them apart."""
    draw = np.random.default_rng(0)
    popularity = draw.permutation(1 / np.arange(1, 101))

    def items(count):
        return draw.choice(100, size=count, p=popularity / popularity.sum())

    return {
        "y": draw.integers(2, size=rows),
        "user_id": draw.integers(100, size=rows),
        "shop_id": draw.integers(100, size=rows),
        "top": [f"t{n}" for n in draw.integers(5, size=rows)],
        "item_id": items(rows),
        "seen": [";".join(map(str, items(draw.integers(1, 8)))) for _ in range(rows)],
        "tags": ["|".join(map(str, draw.integers(8, size=2))) for _ in range(rows)],
        "cost": draw.random(rows).round(3),
    }


def test_a_history_shares_the_table_of_its_query(tmp_path):
    plain = draft(tmp_path, viewing_log(), "--no-attention")
    assert plain["histories"] == {"seen": {"query": "item_id", "target_attention": False}}
    for text in (plain["yaml"], plain["stderr"]):
        assert "target_attention" in text
    assert "blocks" not in plain["parsed"]["model"]

    config = init(tmp_path)["parsed"]
    seen = {"column": "seen", "separator": ";"}
    assert "seen" not in config["tables"] and config["tables"]["item_id"]["features"] == [
        "item_id",
        seen | {"pooling": "mean"},
        seen | {"pooling": "none", "max_length": 7},
    ]
    blocks = config["model"]["blocks"]
    assert blocks["interest"]["op"] == "target_attention" and "top" not in blocks
    assert train(tmp_path, "--set=train.max_steps=3")["steps"] >= 3


def test_data_without_a_history_keeps_the_short_form(tmp_path):
    result = draft(tmp_path, small_log())
    assert result["histories"] == {} and "blocks" not in result["parsed"]["model"]

"""A log with histories, and models of it."""

import copy
import random

from clicks import write_records

BATCH = 17
MAX_LENGTH = 6
# Empty, of one token, around max_length with and without a target, and far too long.
LENGTHS = [0, 1, 2, 3, 5, 6, 7, 8, 19]


def draw_record(draw, length, searches, items):
    """A few items are frequent, so that candidates repeat and negatives hit the next item."""
    item, *history = (int(items * draw.random() ** 2) for _ in range(length + 1))
    return {
        "clicked": draw.randrange(2),
        "seconds": draw.choice(["", round(draw.expovariate(0.2), 2)]),
        "importance": draw.choice([0.5, 1, 2]),
        "price": item % 4,
        "age": item % 3 + draw.randrange(2),
        "user": f"user {draw.randrange(items)}",
        "item": item,
        "kind": item % 7 if draw.random() < 0.8 else 7,
        "history": "|".join(map(str, history)),
        "kinds": "|".join(str(i % 7) for i in history),
        "actions": "|".join(draw.choice(["view", "cart", "buy"]) for _ in history),
        "searches": "|".join(draw.choices("abcdefghijk", k=searches)),
        "tags": "|".join(draw.choices("abcdefg", k=draw.randrange(6))),
    }


def draw_batch(draw, rows, lengths=LENGTHS, items=40):
    first, second = (draw.sample((lengths * rows)[:rows], rows) for _ in range(2))
    return [draw_record(draw, *pair, items) for pair in zip(first, second, strict=True)]


def write_histories(path, seed=0, items=40):
    """Of its four batches, the second has no token, and the last none for the last of 3 ranks."""
    draw = random.Random(seed)
    shapes = [(BATCH, LENGTHS), (BATCH, [0]), (BATCH, LENGTHS), (7, LENGTHS[::-1])]
    records = [record for shape in shapes for record in draw_batch(draw, *shape, items)]
    write_records(path, records)
    return records


def sequence(column, max_length=MAX_LENGTH):
    return {"column": column, "pooling": "none", "max_length": max_length}


def table(dim, *features, **keys):
    return {"rows": 53, "dim": dim, "features": list(features), **keys}


def keyed(dim, *features, **keys):
    return table(dim, *features, ids="key", rows=9000, **keys)


def hstu(names, layers=2, **keys):
    return {"op": "hstu", "in": names, "layers": layers, **keys}


def attention(names, query, widths):
    return {"op": "target_attention", "in": names, "query": query, "widths": widths}


def mlp(names, widths, **keys):
    return {"op": "mlp", "in": names, "widths": widths, **keys}


def linear(names, width, **keys):
    return {"op": "linear", "in": names, "width": width, **keys}


def click(*names, **keys):
    return {"label": "clicked", "in": list(names), **keys}


def next_item(name, **keys):
    return {"loss": "next_item", "in": name, "items": "history", "negatives": 13, **keys}


def retrieval(query, candidate, **keys):
    return {"loss": "retrieval", "query": query, "candidate": candidate, **keys}


ADAM = {"name": "adam", "lr": 0.01, "beta1": 0.9, "beta2": 0.98, "eps": 1e-3}

MODELS = {
    "din": {
        "tables": {"users": table(8, "user"), "goods": table(8, "item", sequence("history"))},
        "blocks": {"interest": attention("history", "item", [12, 5])},
        "tasks": {"click": click("user", "item", "interest", tower=[9])},
    },
    "din_of_pairs": {
        "tables": {
            "goods": keyed(8, "item", sequence("history"), min_count=2, sharding="row"),
            "sorts": table(5, "kind", sequence("kinds"), ids="index", sharding="replicated"),
            "words": table(8, sequence("searches", 3), sharding="column"),
        },
        "blocks": {
            "interest": attention(["history", "kinds"], ["item", "kind"], [16, 8, 3]),
            "intent": attention("searches", "item", [7]),
        },
        "tasks": {"click": click("interest", "item", "intent", "kind")},
    },
    "ranker": {
        "tables": {"goods": table(16, "item", sequence("history"), sharding="column")},
        "blocks": {"encoder": hstu("history", candidate="item")},
        "tasks": {"click": click("encoder", tower=[8])},
    },
    "ranker_with_actions": {
        "tables": {
            "goods": keyed(10, "item", sequence("history"), sharding="table"),
            "deeds": table(10, sequence("actions"), sharding="row"),
        },
        "blocks": {"encoder": hstu(["history", "actions"], heads=2, dropout=0.3, candidate="item")},
        "tasks": {"click": click("encoder", "item")},
    },
    # With one head, the first token's norm is all but the sign of its one score. The seed keeps
    # such scores clear of 0, where fp32's rounding would be amplified a thousandfold.
    "next_item": {
        "seed": 6,
        "tables": {"goods": keyed(16, sequence("history"), sharding="row")},
        "blocks": {"encoder": hstu("history", dropout=0.2)},
        "tasks": {"next": next_item("encoder", temperature=0.05)},
        "optimizer": {"sparse": ADAM, "dense": ADAM},
    },
    "next_item_with_actions": {
        "tables": {
            "goods": table(12, sequence("history"), ids="index", sharding="replicated"),
            "deeds": table(12, sequence("actions"), sharding="table"),
        },
        "blocks": {"encoder": hstu(["history", "actions"], layers=1, heads=3)},
        "tasks": {"next": next_item("encoder", negatives=32, weight=0.5)},
    },
    "two_towers": {
        "tables": {
            "users": table(8, "user", {"column": "history", "pooling": "mean", "max_length": 4}),
            "goods": keyed(8, "item"),
            "sorts": table(3, "kind"),
        },
        "blocks": {
            "who": mlp(["user", "history"], [12, 10], activation="gelu"),
            "what": linear(["item", "kind", "numeric"], 10),
        },
        "tasks": {"find": retrieval("who", "what")},
    },
    # An empty history gives a query of zeros.
    "tower_on_hstu": {
        "tables": {"goods": table(8, "item", sequence("history"), sharding="row")},
        "blocks": {
            "encoder": hstu("history", heads=2, dropout=0.1),
            "who": {"op": "last", "in": "encoder"},
        },
        "tasks": {"find": retrieval("who", "item", temperature=0.2, weight=2)},
    },
    "mixed": {
        "tables": {
            "users": table(8, "user", {"column": "tags", "pooling": "mean", "max_length": 3}),
            "goods": keyed(8, "item", sequence("history"), min_count=2),
            "sorts": table(5, "kind", sequence("kinds")),
            "deeds": table(8, sequence("actions")),
            "words": table(8, sequence("searches", 4)),
        },
        "blocks": {
            "pairs": {"op": "concat", "in": ["history", "kinds"]},
            "tokens": mlp("pairs", [11, 8], norm="layer", activation="silu", dropout=0.1),
            "gate": linear(["actions", "kinds"], 1, activation="sigmoid"),
            "gated": {"op": "multiply", "in": ["tokens", "gate", "actions"]},
            "summed": {"op": "add", "in": ["gated", "history"]},
            "encoder": hstu(["summed", "actions"], heads=2, dropout=0.2),
            "normed": {"op": "layer_norm", "in": "encoder"},
            "thinned": {"op": "dropout", "in": "normed", "rate": 0.25},
            "latest": {"op": "last", "in": ["encoder", "pairs"]},
            "offer": linear(["item", "kind"], 8),
            "interest": attention("thinned", "offer", [9]),
            "plain": attention("pairs", ["item", "kind"], [8, 8]),
            "ranked": hstu("searches", layers=1, candidate="offer"),
            "reranked": hstu("encoder", layers=1, candidate="item"),
            "who": mlp(["latest", "user", "tags"], [8], activation="none"),
            "all": {"op": "concat", "in": ["interest", "plain", "ranked", "reranked", "numeric"]},
        },
        "tasks": {
            "click": click("all", "who", tower=[6], wide=True),
            "next": next_item("normed", weight=0.3),
            "watch": {"label": "seconds", "loss": "huber", "in": ["ranked", "latest"]},
            "find": retrieval("who", "offer", weight=0.2),
        },
    },
}


def config_of(model, device="cpu", precision="fp32"):
    model = copy.deepcopy(model)
    adagrad = {"name": "adagrad", "lr": 0.03, "eps": 1e-3}
    return {
        "seed": model.get("seed", 5),
        "device": device,
        "data": {
            "train": "train.csv",
            "shuffle": 0,
            "weight": "importance",
            "numeric": ["price", "age"] if "'numeric'" in str(model["blocks"]) else [],
            "numeric_scaling": "none",
        },
        "table_defaults": {"init_range": model.get("init_range", 0.4)},
        "tables": model["tables"],
        "model": {"blocks": model["blocks"], "precision": precision},
        "tasks": model["tasks"],
        "optimizer": model.get("optimizer", {"sparse": adagrad, "dense": adagrad | {"lr": 0.01}}),
        "train": {"batch": model.get("batch", BATCH)},
    }


def random_model(seed):
    """Blocks on tokens, of which any may have several readers, and a task of each kind."""
    draw, blocks = random.Random(seed), {}
    dim, length = draw.choice([4, 6, 8, 16]), draw.choice([2, 5, 7])
    make_table, sharding = draw.choice([table, keyed]), draw.choice(["table", "row"])
    tables = {
        "goods": make_table(dim, "item", sequence("history", length), sharding=sharding),
        "deeds": table(dim, sequence("actions", length), sharding=draw.choice(["auto", "column"])),
    }

    def add(block):
        blocks[name := f"{block['op']}{len(blocks)}"] = block
        return name

    def hstu_keys():
        return {"layers": draw.randint(1, 2), "heads": draw.choice([1, 2]), "dropout": rate()}

    def rate():
        return draw.choice([0, 0.2])

    sequences = ["history", "actions"]
    for _ in range(draw.randint(3, 6)):
        x, y = sequences[-1], draw.choice(sequences[:-1])
        choices = [
            hstu(draw.choice([x, [x, y]]), **hstu_keys()),
            mlp([x, y], [draw.choice([5, 16]), dim], activation="gelu", dropout=rate()),
            linear([y, x], dim, activation=draw.choice(["none", "relu"])),
            {"op": draw.choice(["add", "multiply"]), "in": [x, y]},
            draw.choice([{"op": "layer_norm", "in": x}, {"op": "dropout", "in": x, "rate": 0.3}]),
        ]
        sequences.append(add(draw.choice(choices)))
    readers = draw.sample([sequences[-1], "history", draw.choice(sequences)], 3)
    interest = add(attention(readers[0], "item", draw.choices([3, 8, 20], k=draw.randint(1, 2))))
    ranked = add(hstu(readers[1], candidate=draw.choice(["item", interest]), **hstu_keys()))
    latest = add({"op": "last", "in": readers[2]})
    tasks = {"click": click(interest, ranked, latest, wide=draw.random() < 0.5)}
    if draw.random() < 0.5:
        tasks["next"] = next_item(draw.choice(sequences[2:]), negatives=draw.choice([1, 8, 70]))
    if draw.random() < 0.5:
        tasks["find"] = retrieval(add(linear(latest, dim)), "item")
    return {"seed": seed, "tables": tables, "blocks": blocks, "tasks": tasks}

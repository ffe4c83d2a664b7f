"""Seeded random tables and data, with every rule, type and sharding."""

from clicks import write_records

SHARDINGS = ["table", "row", "column", "replicated", "node_row"]
ELEMENTWISE = ["sgd", "adagrad", "adam", "ftrl", "approx_sgd"]
RULES = [
    *ELEMENTWISE,
    *["rowwise_adagrad", "rowwise_weighted_adagrad", "partial_rowwise_adam", "lamb"],
    *["partial_rowwise_lamb", "lars_sgd", "approx_rowwise_adagrad"],
]
DTYPES = ["fp32", "fp16", "bf16", "int8"]
STEPS = 3


def random_table(draw, name, sharding, rule, dtype):
    blocks = draw.choice([1, 1, 2, 3, 4])
    if sharding == "column" and (rule not in ELEMENTWISE or dtype == "int8"):
        blocks = draw.choice([2, 3, 5])
    optimizer = {"name": rule, "lr": 0.5 if "sgd" in rule else 0.05}
    if rule == "ftrl":
        optimizer.update(lr=5, l1=1e-4, l2=0.1)
    elif "sgd" not in rule:
        optimizer["eps"] = 1e-3
    if rule == "lars_sgd":
        optimizer["eta"] = 0.1
    if "rowwise_adagrad" in rule and draw.random() < 0.6:
        optimizer.update(weight_decay=0.1, weight_decay_mode=draw.choice(["l2", "decoupled"]))
    elif rule not in ("sgd", "approx_sgd", "adagrad", "ftrl") and "rowwise_adagrad" not in rule:
        optimizer["weight_decay"] = 0.1  # Moves a row that should have been left alone.
    if draw.random() < 0.3:
        optimizer["max_gradient"] = 3e-4
    features = [
        {"column": f"{name}_{i}", "pooling": draw.choice(["sum", "mean"])}
        | ({"weights": f"{name}_{i}_weights"} if draw.random() < 0.3 else {})
        for i in range(draw.choice([1, 1, 2, 3]))
    ]
    return {
        "rows": draw.choice([1, 3, 10, 57, 400]),
        "dim": blocks * draw.choice([1, 3, 4, 8, 17, 32]),
        "column_blocks": blocks,
        "dtype": dtype,
        "sharding": sharding,
        "features": features,
    } | ({"trainable": False} if draw.random() < 0.1 else {"optimizer": optimizer})


def all_rules_and_types(draw, sharding):
    """A random table for each type and each rule that the sharding allows."""
    return {
        f"{rule}_{dtype}": random_table(draw, f"{rule}_{dtype}", sharding, rule, dtype)
        for rule in RULES
        for dtype in DTYPES
        if is_allowed(sharding, rule)
    }


def random_records(draw, tables, count):
    records = [{"label": draw.randrange(2), "x": draw.random()} for _ in range(count)]
    for table in tables.values():
        for feature in table["features"]:
            lengths = draw.choice([[1], [0, 0, 0, 1], [0, 1, 2, 5], [0, 3, 40]])
            for record in records:
                bag = [int(table["rows"] * draw.random() ** 2) for _ in range(draw.choice(lengths))]
                record[feature["column"]] = "|".join(map(str, bag))
                if "weights" in feature:
                    record[feature["weights"]] = "|".join(f"{draw.random():.2f}" for _ in bag)
    return records


def random_config(draw, folder, device, tables, batch, steps=STEPS):
    count = (steps - 1) * batch + draw.randint(1, batch)
    write_records(folder / "train.csv", random_records(draw, tables, count))
    return {
        "seed": draw.randrange(1000),
        "device": device,
        "data": {
            "train": "train.csv",
            "eval": "train.csv",
            "label": "label",
            "numeric": ["x"],
            "numeric_scaling": "none",
        },
        "table_defaults": {"ids": "index", "init_range": 0.2},
        "tables": tables,
        "model": {"bottom": [draw.choice([5, 8])], "interaction": "concat", "precision": "fp32"},
        "optimizer": {
            "sparse": {"name": "adagrad", "lr": 0.05, "eps": 1e-3},
            "dense": {"name": "adagrad", "lr": 0.02, "eps": 1e-3},
        },
        "train": {"batch": batch},
    }


def is_allowed(sharding, rule):
    return sharding != "replicated" or not rule.startswith("approx_")

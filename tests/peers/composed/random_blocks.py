"""Seeded random configs of blocks and tasks, and a click log with labels for them."""

import random

from clicks import click_config, write_clicks, write_records

OPS = [
    *["mlp", "linear", "concat", "add", "multiply", "dot", "fm", "layer_norm", "dropout"],
    *["cross", "experts"],
]
ACTIVATIONS = ["relu", "gelu", "silu", "sigmoid", "none"]
# Values of whole groups of 8 columns can lie inside a concat, and products of 128 can be fused.
WIDTHS = [[3, 5, 8, 12, 16, 19, 24], [8, 16, 32], [5, 64, 128, 128, 256]]


def write_labelled_clicks(path, rows, seed=0):
    """Each of the added labels is missing in some rows."""
    draw, records = random.Random(f"labels {seed}"), write_clicks(path, rows, seed)
    for record in records:
        seconds = record["age"] / 30 + draw.expovariate(0.5)
        record["liked"] = draw.choice(["", 1, record["clicked"], record["item"] % 2])
        record["bought"] = draw.choice(["", 0, 1, 1] if record["clicked"] else ["", "", 0, 1])
        record["seconds"] = draw.choice(["", round(seconds, 2), round(seconds - 4, 2)])
    write_records(path, records)
    return records


def blocks_config(device, blocks, tasks=None):
    """Its features are user, item, history and tags. The table `goods` has the middle two."""
    config = click_config(device)
    config["data"]["shuffle"] = 0
    user, item, tags = config["tables"].values()
    config["tables"] = {"user": user, "goods": item, "tags": tags}
    config["model"] = {"blocks": blocks, "precision": "fp32"}
    if tasks:
        config["tasks"] = tasks
        del config["data"]["label"]
    return config


class Draft:
    """Blocks under way, of which any may have any number of readers."""

    def __init__(self, draw, widths, user, goods, tags):
        self.draw, self.widths, self.blocks = draw, widths, {}
        # The widths of the members that a name stands for.
        self.members = {"user": [user], "item": [goods], "history": [goods], "tags": [tags]}
        self.unread = [*self.members, "numeric"]
        self.members |= {"numeric": [2], "goods": [goods] * 2}
        self.members["features"] = [user, goods, goods, tags]

    def read(self, names):
        self.unread = [name for name in self.unread if name not in names]
        return names

    def pick(self, most=3):
        names = self.draw.sample(list(self.members), self.draw.randint(1, most))
        if self.unread and self.draw.random() < 0.5:
            names[0] = self.draw.choice(self.unread)
        return list(dict.fromkeys(names))

    def width_of(self, names):
        return sum(sum(self.members[name]) for name in names)

    def add(self, op, names, output_width, **keys):
        name = f"{op}{len(self.blocks)}"
        self.blocks[name] = {"op": op, "in": self.read(names), **keys}
        self.members[name] = [output_width]
        self.unread.append(name)
        return name

    def of_width(self, width):
        alike = [name for name, widths in self.members.items() if set(widths) == {width}]
        if alike and self.draw.random() < 0.7:
            return self.draw.choice(alike)
        return self.add("linear", self.pick(), width, width=width)

    def mlp_keys(self):
        return {
            "widths": self.draw.choices(self.widths, k=self.draw.randint(1, 2)),
            "activation": self.draw.choice(["relu", *ACTIVATIONS]),
            "norm": self.draw.choice(["none", "layer"]),
            "dropout": self.draw.choice([0, 0, 0.1, 0.35]),
        }

    def add_of_members(self, op):
        draw = self.draw
        width = draw.choice([widths[0] for widths in self.members.values()])
        names = [self.of_width(width) for _ in range(draw.randint(2, 3))]
        count = sum(len(self.members[name]) for name in names)
        if op in ("add", "multiply") and draw.random() < 0.5:
            names[draw.randrange(len(names))] = self.of_width(1)
        self.add(op, names, count * (count - 1) // 2 if op == "dot" else width)

    def add_block(self, op):
        if op in ("add", "multiply", "dot", "fm"):
            return self.add_of_members(op)
        draw, names, keys = self.draw, self.pick(), {}
        if op == "layer_norm" and self.width_of(names) < 3:
            names.append("goods")  # One or two normalized values are all but constant.
        width = self.width_of(names)
        if op in ("mlp", "experts"):
            keys = self.mlp_keys()
            width = keys["widths"][-1]
        if op == "experts":
            keys |= {"per_task": draw.choice([0, 1, 2]), "levels": draw.choice([1, 2, 2, 3])}
            keys["count"] = draw.randint(1 if keys["per_task"] else 2, 3)
        elif op == "linear":
            width = draw.choice([1, *self.widths])
            keys = {"width": width, "activation": draw.choice(ACTIVATIONS)}
        elif op == "dropout":
            keys = {"rate": draw.choice([0.05, 0.5])}
        elif op == "cross":
            keys = {"layers": draw.randint(1, 3)}
            keys |= draw.choice([{}, {"rank": draw.choice(self.widths)}])
        return self.add(op, names, width, **keys)


def random_tasks(draft):
    draw, tasks = draft.draw, {}
    experts = [name for name, block in draft.blocks.items() if block["op"] == "experts"]
    usual_tower = draw.choices(draft.widths, k=draw.randint(0, 2))
    for i in range(draw.choice([1, 2, 3, 4, 5])):
        task = {"in": draw.choice([experts, experts, []]) or draft.pick(2)}
        task["tower"] = draw.choice([usual_tower, usual_tower, [], [draw.choice(draft.widths)]])
        task |= {"weight": draw.choice([1, 1, 0.3, 2]), "wide": draw.random() < 0.3}
        if draw.random() < 0.35:
            task |= {"label": "seconds", "loss": draw.choice(["squared", "huber"])}
            task |= draw.choice([{}, {}, {"mean": -1, "deviation": 1.5}])
        else:
            task["label"] = draw.choice(["clicked", "liked", "bought"])
            binary = [name for name, earlier in tasks.items() if "loss" not in earlier]
            if binary and draw.random() < 0.7:
                task["given"] = binary[-1]
        tasks[f"task{i}"] = task
        draft.read(task["in"])
    for name in draft.unread:
        task = draw.choice(list(tasks.values()))
        task["in"] = [*task["in"], name]
    return tasks


def random_optimizers(draw, has_wide_part):
    sparse = draw.choice(["adagrad", "rowwise_adagrad"])
    dense = draw.choice([{"name": "adagrad", "eps": 1e-3}, {"name": "adam", "eps": 1e-3}])
    # Unclipped, SGD diverges on products of products.
    sgd = {"name": "sgd", "lr": 0.05, "momentum": 0.5, "clip_norm": 2}
    dense = draw.choice([dense | {"lr": 0.005}, sgd])
    dense |= draw.choice([{}, {}, {"clip_norm": 0.3}, {"clip_norm": 5}])
    optimizers = {"sparse": {"name": sparse, "lr": 0.05, "eps": 1e-3}, "dense": dense}
    if has_wide_part and draw.random() < 0.6:
        optimizers["wide"] = {"name": "ftrl", "lr": 2, "l1": 0.002, "l2": 0.1}
    return optimizers


def random_config(seed, device):
    draw = random.Random(seed)
    dims = draw.choice([[8] * 3, [5] * 3, draw.choices([1, 4, 8, 13, 16], k=3)])
    draft = Draft(draw, WIDTHS[seed % len(WIDTHS)], *dims)
    ops = draw.sample(OPS, draw.randint(3, 7)) + ["experts"] * (seed % 2)
    for op in draw.sample(ops, len(ops)):
        draft.add_block(op)
    tasks = None
    if seed % 8 == 7:  # The one task of data.label reads the last block.
        draft.add("concat", list(draft.unread), draft.width_of(draft.unread))
    else:
        tasks = random_tasks(draft)

    config = blocks_config(device, draft.blocks, tasks) | {"seed": seed}
    for table, dim in zip(config["tables"].values(), dims, strict=True):
        table["dim"] = dim
        table["sharding"] = draw.choice(["auto", "table", "row", "replicated"])
    drawn = (tasks or {"": {}}).values()
    config["optimizer"] = random_optimizers(draw, any(task.get("wide") for task in drawn))
    if draw.random() < 0.3:
        del config["data"]["weight"]
    if draw.random() < 0.4 and any("loss" not in task for task in drawn):
        config["data"]["negative_rate"] = 0.2
    return config

"""Shoal's model in float64 PyTorch, with its own reading of the records."""

import math

import torch
import torch.nn.functional as F
import xxhash

DENSE_RULES = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def split(cell):
    return [item for item in str(cell).split("|") if item]


def schedule_factor(schedule, step):
    if step <= schedule.get("warmup_steps", 0):
        return step / schedule["warmup_steps"]
    if "decay_steps" not in schedule or step <= schedule["decay_start"]:
        return 1
    done = min(1, (step - schedule["decay_start"]) / schedule["decay_steps"])
    return max(schedule["end_factor"], (1 - done) ** schedule["power"])


class TorchModel:
    def __init__(self, config, initial):
        self.config = config
        self.weights = {
            name: doubles(value).requires_grad_()
            for name, value in initial.items()
            if name.endswith(("weight", "bias", "norm.scale", "positions"))
        }
        self.table_state = {}
        settings = dict(config["optimizer"]["dense"])
        self.clip_norm = settings.pop("clip_norm", None)
        if "beta1" in settings:
            settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
        dense = [value for name, value in self.weights.items() if name.startswith("dense.")]
        self.dense_optimizer = DENSE_RULES[settings.pop("name")](dense, **settings)

    def linear(self, name, x):
        bias = self.weights.get(f"dense.{name}.bias")
        return x @ self.weights[f"dense.{name}.weight"].T + (0 if bias is None else bias)

    def mlp(self, name, x):
        for i in range(len(self.config["model"].get(name, []))):
            x = self.linear(f"{name}.{i}", x).relu()
        return x

    def pool(self, name, table, feature, records):
        def row(text):
            hashed = xxhash.xxh3_64_intdigest(text.encode()) % table["rows"]
            return int(text) if table.get("ids") == "index" else hashed

        counts = torch.zeros(len(records), table["rows"], dtype=torch.float64)
        for sample, record in enumerate(records):
            ids = split(record[feature["column"]])
            weights = split(record[feature["weights"]]) if "weights" in feature else [1] * len(ids)
            for text, weight in zip(ids, weights, strict=True):
                divisor = len(ids) if feature.get("pooling") == "mean" else 1
                counts[sample, row(text)] += float(weight) / divisor
        return counts @ self.weights[f"tables.{name}.weight"]

    def pool_all(self, records):
        return [
            self.pool(name, table, {"column": f} if isinstance(f, str) else f, records)
            for name, table in self.config["tables"].items()
            for f in table.get("features", [name])
        ]

    def cross(self, layer, x0, x, name="cross"):
        return x0 * self.linear(f"{name}.{layer}.u", self.linear(f"{name}.{layer}.v", x)) + x

    def dot(self, bottom, vectors):
        pairs = [(a * b).sum(1, True) for i, a in enumerate(vectors) for b in vectors[i + 1 :]]
        return torch.cat(bottom + pairs, 1)

    def numeric(self, records):
        columns = self.config["data"]["numeric"]
        raw = [[float(record[column] or 0) for column in columns] for record in records]
        return doubles([[math.copysign(math.log1p(abs(x)), x) for x in row] for row in raw])

    def top(self, records):
        model, columns = self.config["model"], self.config["data"]["numeric"]
        bottom = [self.mlp("bottom", self.numeric(records))] if columns else []
        vectors = bottom + self.pool_all(records)
        x = x0 = torch.cat(vectors, 1)
        if model["interaction"] == "dot":
            x = self.dot(bottom, vectors)
        for i in range(model.get("cross", {}).get("layers", 0)):
            x = self.cross(i, x0, x)
        return self.mlp("top", x)

    def logits(self, records):
        return self.linear("logit", self.top(records)).squeeze(1)

    def loss(self, records):
        labels, weights = (doubles([r[key] for r in records]) for key in ("clicked", "importance"))
        return F.binary_cross_entropy_with_logits(self.logits(records), labels, weights)

    def step(self, records, step):
        loss = self.loss(records)
        for value in self.weights.values():
            value.grad = None
        loss.backward()
        optimizer = self.config["optimizer"]
        factor = schedule_factor(optimizer.get("schedule", {}), step)
        self.dense_optimizer.param_groups[0]["lr"] = factor * optimizer["dense"]["lr"]
        if self.clip_norm:
            dense = self.dense_optimizer.param_groups[0]["params"]
            torch.nn.utils.clip_grad_norm_(dense, self.clip_norm)
        self.dense_optimizer.step()
        for name, rule in self.table_rules().items():
            update = self.update_by_ftrl if rule["name"] == "ftrl" else self.update_table
            update(name, rule, factor)
        return loss.item()

    def table_rules(self):
        sparse, tables = self.config["optimizer"]["sparse"], self.config["tables"]
        return {name: table.get("optimizer", sparse) for name, table in tables.items()}

    @torch.no_grad()
    def update_by_ftrl(self, name, rule, factor):
        table, lr, l1 = self.weights[f"tables.{name}.weight"], rule["lr"], rule.get("l1", 0)
        scaled_z, squares = (
            self.table_state.setdefault(f"tables.{name}.state{i}", torch.zeros_like(table))
            for i in (0, 1)
        )
        n = squares + table.grad.square()
        z = scaled_z / lr + factor * table.grad - table * (n.sqrt() - squares.sqrt()) / lr
        solved = -(z - z.sign() * l1) / ((1 + n.sqrt()) / lr + rule.get("l2", 0))
        occurred = table.grad.any(1)
        table[occurred] = solved.where(z.abs() > l1, 0)[occurred]
        scaled_z[:], squares[:] = lr * z, n

    @torch.no_grad()
    def update_table(self, name, rule, factor):
        # These rules leave a row without a gradient alone, so the dense form serves.
        table = self.weights[f"tables.{name}.weight"]
        change = factor * rule["lr"] * table.grad
        if rule["name"] != "sgd":
            rowwise = rule["name"] == "rowwise_adagrad"
            key = f"tables.{name}." + ("row_state" if rowwise else "state0")
            squares = table.grad.square().mean(1, True) if rowwise else table.grad.square()
            self.table_state[key] = self.table_state.get(key, 0) + squares
            change /= self.table_state[key].sqrt() + rule["eps"]
        table -= change

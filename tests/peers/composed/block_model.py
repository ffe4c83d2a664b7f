"""A config's blocks and tasks in float64 PyTorch. It knows the docs, and not Shoal's graph."""

import functools
import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch_model import TorchModel, doubles

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "sigmoid": F.sigmoid,
}


def mix(x):
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def random_bits(key, *parts):
    key = np.array(key, np.uint64, ndmin=1)
    for part in parts:
        key = mix(key) ^ np.asarray(part, np.uint64)
    return mix(key)


def initial_rows(seed, name, keys, dim, init_range):
    """The values with which these keys get their rows in the tensor `name`."""
    key = random_bits(seed, xxhash.xxh3_64_intdigest(name.encode()))
    bits = random_bits(key, np.array(keys, np.uint64)[:, None], np.arange(dim))
    return (2 * (bits >> 40) / 2**24 - 1) * init_range


def dropout_mask(seed, name, step, shape, rate, row_numbers=None):
    rows, cols = np.indices(shape, np.uint64)
    if row_numbers is not None:
        rows = np.array(row_numbers, np.uint64)[:, None]
    key = random_bits(seed, xxhash.xxh3_64_intdigest(name.encode()))
    draws = random_bits(key, step, rows, cols // 4) >> 16 * (cols % 4) & 0xFFFF
    return torch.from_numpy(draws >= round(rate * 65536))


def as_list(names):
    return [names] if isinstance(names, str) else names


def tasks_of(config):
    return config.get("tasks") or {"prediction": {"label": config["data"]["label"]}}


def is_binary(task):
    return task.get("loss", "binary") == "binary"


def column(records, name):
    return doubles([math.nan if r[name] == "" else float(r[name]) for r in records])


class BlockModel(TorchModel):
    """`train` is the training data, by which numbers and the labels of regressions are scaled."""

    training_step = None
    row_numbers = None  # What dropout masks go by, where rows are not the samples of the batch.
    nearest_kink = math.inf  # The least magnitude of a ReLU's input so far.
    cut = None  # A pair of a reader and a name in its `in`, between which no gradient passes.

    def __init__(self, config, initial, train):
        super().__init__(config, initial)
        self.blocks, self.tasks = config["model"].get("blocks", {}), tasks_of(config)
        self.features = [
            (name, {"pooling": table.get("pooling")} | ({"column": f} if isinstance(f, str) else f))
            for name, table in config["tables"].items()
            for f in table.get("features", [name])
        ]
        # The short form is as one block, which has no name.
        last = list(self.blocks)[-1] if self.blocks else None
        readers = self.blocks | self.tasks
        self.reads = {name: as_list(each.get("in", [last])) for name, each in readers.items()}
        self.train, self.scales = train, {}
        for name, task in self.tasks.items():
            if task.get("loss") in ("squared", "huber"):
                labels = column(train, task["label"]).numpy()
                mean, deviation = np.nanmean(labels), np.nanstd(labels)
                self.scales[name] = task.get("mean", mean), task.get("deviation", deviation)

    def numeric(self, records):
        values = super().numeric(records)
        if self.config["data"].get("numeric_scaling") == "none":
            return values
        seen = super().numeric(self.train)
        return (values - seen.mean(0)) / seen.std(0, correction=0)

    def table_rules(self):
        own = super().table_rules()
        return own | {
            f"{name}.wide.{table}": self.config["optimizer"].get("wide", rule)
            for name, task in self.tasks.items()
            if task.get("wide")
            for table, rule in own.items()
        }

    def dense_state(self):
        """By the names that a checkpoint has."""
        keys = {
            "sgd": ["momentum_buffer"],
            "adagrad": ["sum"],
            "adam": ["exp_avg", "exp_avg_sq"],
        }[self.config["optimizer"]["dense"]["name"]]
        return {
            f"{name}.state{i}": self.dense_optimizer.state[weight][key].numpy()
            for name, weight in self.weights.items()
            if name.startswith("dense.")
            for i, key in enumerate(keys)
        }

    def pooled(self, records, prefix=""):
        tables = self.config["tables"]
        return [self.pool(prefix + name, tables[name], f, records) for name, f in self.features]

    def layer_norm(self, name, x):
        scale, bias = (self.weights[f"dense.{name}.norm.{part}"][0] for part in ("scale", "bias"))
        return F.layer_norm(x, scale.shape, scale, bias, eps=1e-5)

    def dropout(self, name, x, rate):
        if self.training_step is None or rate == 0:
            return x
        seed, step = self.config["seed"], self.training_step
        return x * dropout_mask(seed, name, step, x.shape, rate, self.row_numbers) / (1 - rate)

    def activate(self, x, activation):
        if activation == "relu" and len(x) > 0:
            self.nearest_kink = min(self.nearest_kink, x.abs().min().item())
        return ACTIVATIONS[activation](x)

    def layers(self, name, x, keys):
        for i, width in enumerate(keys["widths"]):
            x = self.linear(f"{name}.{i}", x)
            assert x.shape[1] == width, name
            if keys.get("norm") == "layer":
                x = self.layer_norm(f"{name}.{i}", x)
            x = self.activate(x, keys.get("activation", "relu"))
            x = self.dropout(f"{name}.{i}", x, keys.get("dropout", 0))
        return x

    def gated(self, name, x, experts):
        return torch.einsum("se,esw->sw", self.linear(name, x).softmax(1), torch.stack(experts))

    def experts(self, name, x, block):
        """The mix of each reader."""
        readers = [reader for reader, names in self.reads.items() if name in names]
        levels, shared_input, mixes = block.get("levels", 1), x, dict.fromkeys(readers, x)
        for level in range(levels):
            at = f"{name}.{level}"
            shared = [
                self.layers(f"{at}.shared.{e}", shared_input, block) for e in range(block["count"])
            ]
            everyone = list(shared)
            for reader in readers:
                own = [
                    self.layers(f"{at}.for.{reader}.{e}", mixes[reader], block)
                    for e in range(block.get("per_task", 0))
                ]
                mixes[reader] = self.gated(f"{at}.for.{reader}.gate", mixes[reader], shared + own)
                everyone += own
            if level + 1 < levels:
                shared_input = self.gated(f"{at}.shared.gate", shared_input, everyone)
        return mixes

    def block(self, name, block, members):
        x = x0 = torch.cat(members, 1)
        match block["op"]:
            case "concat":
                return x
            case "mlp":
                return self.layers(name, x, block)
            case "linear":
                return self.activate(self.linear(name, x), block.get("activation", "none"))
            case "add":
                return sum(members)
            case "multiply":
                return functools.reduce(torch.mul, members)
            case "dot":
                return self.dot([], members)
            case "fm":
                return sum(a * b for a, b in itertools.combinations(members, 2))
            case "layer_norm":
                return self.layer_norm(name, x)
            case "dropout":
                return self.dropout(name, x, block["rate"])
            case "experts":
                return self.experts(name, x, block)
            case "cross":
                for i in range(block["layers"]):
                    inner = self.linear(f"{name}.{i}.v", x) if "rank" in block else x
                    x = x0 * self.linear(f"{name}.{i}.u", inner) + x
                return x
        raise ValueError(block["op"])

    def inputs(self, records):
        """The members that each name of an input stands for. A column goes before a table."""
        pooled = self.pooled(records)
        tables, columns = {}, {}
        for (table, feature), x in zip(self.features, pooled, strict=True):
            tables.setdefault(table, []).append(x)
            columns.setdefault(feature["column"], []).append(x)
        return tables | columns | {"features": pooled, "numeric": [self.numeric(records)]}

    def members(self, values, reader):
        members = []
        for name in self.reads[reader]:
            value = values[name]
            for x in [value[reader]] if isinstance(value, dict) else value:
                members.append(x.detach() + 0 * x if (reader, name) == self.cut else x)
        return members

    def values(self, records):
        """The members that each name stands for."""
        values = self.inputs(records) if self.blocks else {None: [self.top(records)]}
        for name, block in self.blocks.items():
            output = self.block(name, block, self.members(values, name))
            values[name] = output if block["op"] == "experts" else [output]
        return values

    def task_logits(self, records):
        values, logits = self.values(records), {}
        for name, task in self.tasks.items():
            x = torch.cat(self.members(values, name), 1)
            x = self.layers(name, x, {"widths": task.get("tower", [])})
            z = self.linear(f"{name}.logit" if "tasks" in self.config else "logit", x)
            if task.get("wide"):
                z = z + sum(self.pooled(records, f"{name}.wide."))
                if self.config["data"]["numeric"]:
                    z = z + self.linear(f"{name}.wide", self.numeric(records))
            logits[name] = z.squeeze(1)
        return logits

    def outputs(self, records, negative_rate=1):
        """Each task's probability, or its prediction in the label's unit."""
        outputs = {}
        for name, z in self.task_logits(records).items():
            if name in self.scales:
                mean, deviation = self.scales[name]
                outputs[name] = mean + deviation * z
            elif given := self.tasks[name].get("given"):
                outputs[name] = outputs[given] * z.sigmoid()
            else:
                outputs[name] = (z + math.log(negative_rate)).sigmoid()
        return outputs

    def labels(self, records):
        """What each task is trained and judged against, or NaN."""
        labels = {}
        for name, task in self.tasks.items():
            labels[name] = column(records, task["label"])
            if given := task.get("given"):
                labels[name] = (labels[name] * labels[given]).where(labels[given] != 0, 0)
        return labels

    def sample_weights(self, records):
        name = self.config["data"].get("weight")
        return column(records, name) if name else doubles([1] * len(records))

    def loss(self, records):
        outputs, weights, total = self.outputs(records), self.sample_weights(records), 0
        for name, labels in self.labels(records).items():
            task, known = self.tasks[name], ~labels.isnan()
            output, label = outputs[name][known], labels[known]
            if is_binary(task):
                each = F.binary_cross_entropy(output, label, reduction="none")
            else:
                d = (output - label) / self.scales[name][1]
                each = d * d / 2
                if task["loss"] == "huber":
                    each = each.where(d.abs() <= 1, d.abs() - 0.5)
            total = total + task.get("weight", 1) * (weights[known] * each).sum()
        return total / len(records)

    def step(self, records, step):
        self.training_step = step
        loss = super().step(records, step)
        self.training_step = None
        return loss

    @torch.no_grad()
    def predict(self, records):
        outputs = self.outputs(records, self.config["data"].get("negative_rate", 1))
        return {name: values.numpy() for name, values in outputs.items()}

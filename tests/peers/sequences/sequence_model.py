"""Models of sequences in float64 PyTorch, sample by sample. They know no graph and no kernel."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from block_model import BlockModel, as_list, initial_rows
from keyed_runs import key_of
from torch_model import split


@dataclass
class Tokens:
    """A sequence's value in a batch."""

    samples: list  # A matrix for each sample, with a row for each token.
    max_length: int


def token_numbers(sample, length):
    """What a token's dropout mask goes by."""
    return [sample + (position << 32) for position in range(length)]


def unit(x):
    """A vector of zeros has a cosine of 0 with any other, and no gradient."""
    norm = x.norm(dim=-1, keepdim=True)
    return x / norm.where(norm > 0, math.inf)


def plain_norm(x):
    return F.layer_norm(x, x.shape[1:], eps=1e-6)


def is_sequence(feature):
    return feature["pooling"] == "none"


def is_matching(task):
    return task.get("loss") in ("retrieval", "next_item")


class SequenceModel(BlockModel):
    """`negatives` has the ids that each next_item task drew in each step.

    A keyed table has a row for every key of `train`, which it reads once the key is admitted.
    """

    keeps_targets = True  # `embed` takes a whole row as the history.

    def __init__(self, config, initial, train, negatives=None):
        super().__init__(config, initial, train)
        self.negatives, self.initial = negatives, dict(initial)
        self.matching = {name: task for name, task in self.tasks.items() if is_matching(task)}
        self.tasks = {name: task for name, task in self.tasks.items() if not is_matching(task)}
        self.tables = {  # With the twins of wide tasks, which count their own keys.
            name: config["table_defaults"] | config["tables"][name.split(".")[-1]]
            for name in self.table_rules()
        }
        self.with_targets = self.columns_with_targets()
        self.counts = {name: Counter() for name, t in self.tables.items() if t.get("ids") == "key"}
        self.key_rows = {}
        for table in self.counts:
            self.make_keyed_rows(table)

    # The tables.

    def make_keyed_rows(self, table):
        keys, settings = sorted(set(self.ids_of_table(table, self.train))), self.tables[table]
        self.key_rows[table] = {key: row for row, key in enumerate(keys)}
        name, shape = f"tables.{table}.weight", (settings["dim"], settings["init_range"])
        shape = (1, 0) if ".wide." in table else shape
        self.initial[name] = initial_rows(self.config["seed"], name, keys, *shape)
        self.weights[name] = torch.tensor(self.initial[name], requires_grad=True)

    def ids(self, table, feature, record):
        """The keys, or else the rows, that a feature keeps of a record."""
        texts, settings = split(record[feature["column"]]), self.tables[table]
        if "max_length" in feature:
            has_target = self.keeps_targets and feature["column"] in self.with_targets
            texts = self.truncate(
                texts, feature["max_length"] + (has_target and is_sequence(feature))
            )
        if settings.get("ids") == "index":
            return [int(text) for text in texts]
        keys = [key_of(text) for text in texts]
        return keys if table in self.counts else [key % settings["rows"] for key in keys]

    def truncate(self, texts, length):
        return texts[-length:]

    def ids_of_table(self, table, records):
        features = [
            feature
            for name, feature in self.features
            if name == table or (table.endswith(f".wide.{name}") and not is_sequence(feature))
        ]
        return [i for record in records for f in features for i in self.ids(table, f, record)]

    def rows_in_use(self, table):
        """By id."""
        if table not in self.counts:
            return {row: row for row in range(self.tables[table]["rows"])}
        counts, least = self.counts[table], self.tables[table].get("min_count", 1)
        return {key: row for key, row in self.key_rows[table].items() if counts[key] >= least}

    def lookup(self, name, ids):
        """`name` is a table or its wide twin. An id without a row reads as zeros."""
        weight, in_use = self.weights[f"tables.{name}.weight"], self.in_use[name]
        rows = torch.tensor([in_use.get(i, -1) for i in ids], dtype=torch.long)
        self.looked_up.setdefault(name, set()).update(rows[rows >= 0].tolist())
        return weight[rows] * (rows >= 0)[:, None]

    def pool(self, name, table, feature, records):
        bags = [self.lookup(name, self.ids(name, feature, r)) for r in records]
        if is_sequence(feature):
            return Tokens(bags, feature["max_length"])
        mean = feature["pooling"] == "mean"
        return torch.stack([bag.sum(0) / (max(len(bag), 1) if mean else 1) for bag in bags])

    def pooled(self, records, prefix=""):
        """A wide part has no weights for sequences."""
        features = [(name, f) for name, f in self.features if not (prefix and is_sequence(f))]
        return [self.pool(prefix + name, None, f, records) for name, f in features]

    def inputs(self, records):
        self.in_use, self.looked_up = {name: self.rows_in_use(name) for name in self.tables}, {}
        inputs = super().inputs(records)
        return inputs | {"features": [x for x in inputs["features"] if torch.is_tensor(x)]}

    @torch.no_grad()
    def update_table(self, name, rule, factor):
        if rule["name"] != "adam":
            return super().update_table(name, rule, factor)
        table, rows = self.weights[f"tables.{name}.weight"], sorted(self.looked_up[name])
        moments = []
        for i, beta in enumerate([rule.get("beta1", 0.9), rule.get("beta2", 0.999)]):
            state = self.table_state.setdefault(f"tables.{name}.state{i}", torch.zeros_like(table))
            state[rows] = beta * state[rows] + (1 - beta) * table.grad[rows] ** (i + 1)
            moments.append(state[rows] / (1 - beta**self.training_step))
        table[rows] -= factor * rule["lr"] * moments[0] / (moments[1].sqrt() + rule["eps"])

    # What depends on which columns.

    def sources(self, names, only_tokens=False):
        """The columns behind these blocks and columns; or the sequences whose tokens they have."""
        columns = set()
        for name in as_list(names):
            block = self.blocks.get(name)
            if block is None:
                columns.add(name)
                continue
            targets = as_list(block.get("query", block.get("candidate", [])))
            if not (only_tokens and (targets or block["op"] == "last")):
                columns |= self.sources(as_list(block["in"]) + targets, only_tokens)
        sequences = {f["column"] for _, f in self.features if is_sequence(f)}
        return columns & sequences if only_tokens else columns

    def columns_with_targets(self):
        """The items of next_item tasks, and the sequences that are joined with them."""
        columns = set()
        for name, task in self.matching.items():
            if task["loss"] == "next_item":
                columns |= self.sources([task["items"], *self.reads[name]], only_tokens=True)
        for block in list(self.blocks.values()) * len(self.blocks):
            joined = self.sources(block["in"], only_tokens=True)
            columns |= joined if joined & columns else set()
        return columns

    def feature_of(self, column):
        return next((table, f) for table, f in self.features if f["column"] == column)

    # The blocks.

    def branch(self, reader, name, x):
        """Passes no gradient if `cut` names it."""
        if (reader, name) != self.cut:
            return x
        if isinstance(x, Tokens):
            return Tokens([self.branch(reader, name, h) for h in x.samples], x.max_length)
        return x.detach() + 0 * x

    def joined(self, values, reader, names):
        return torch.cat([self.branch(reader, n, x) for n in as_list(names) for x in values[n]], 1)

    def token_wise(self, name, block, members):
        samples = []
        for sample, parts in enumerate(zip(*(x.samples for x in members), strict=True)):
            self.row_numbers = token_numbers(sample, len(parts[0]))
            samples.append(self.block(name, block, list(parts)))
        self.row_numbers = None
        return Tokens(samples, members[0].max_length)

    def target_attention(self, name, block, history, query):
        q, h = query.expand_as(history), history
        parts = {"q": q, "h": h, "q - h": q - h, "q * h": q * h}
        x = torch.cat([self.branch(name, part, x) for part, x in parts.items()], 1)
        scores = self.linear(f"{name}.score", self.layers(name, x, block))
        return (scores * self.branch(name, "values", h)).sum(0)

    def attention(self, q, k, max_length):
        return F.silu(q @ k.T).tril() / max_length

    def position_numbers(self, length, count):
        """A target, and a candidate after it, take the last position's vector."""
        return torch.arange(length).clamp(max=count - 1)

    def hstu(self, name, block, tokens, max_length):
        (length, dim), rate = tokens.shape, block.get("dropout", 0)
        positions = self.weights[f"dense.{name}.positions"]
        assert len(positions) == max_length + ("candidate" in block)
        x = math.sqrt(dim) * tokens + positions[self.position_numbers(length, len(positions))]
        x = self.dropout(name, x, rate)
        for layer in (f"{name}.{i}" for i in range(block["layers"])):
            normed = plain_norm(x)
            u, v, q, k = (
                self.branch(layer, part, F.silu(self.linear(f"{layer}.{part}", normed)))
                for part in "uvqk"
            )
            heads = zip(*(each.chunk(block.get("heads", 1), 1) for each in (q, k, v)), strict=True)
            mixed = torch.cat([self.attention(q, k, max_length) @ v for q, k, v in heads], 1)
            gated = self.dropout(f"{layer}.out", u * plain_norm(mixed), rate)
            x = self.branch(layer, "residual", x) + self.linear(f"{layer}.out", gated)
        return x

    def sequence_block(self, name, block, members, values):
        op = block["op"]
        if op not in ("target_attention", "hstu", "last"):
            return self.token_wise(name, block, members)
        x = self.token_wise(name, {"op": "add" if op == "hstu" else "concat"}, members)
        if op == "last":
            return torch.stack([h[-1:].sum(0) for h in x.samples])
        if op == "target_attention":
            pairs = zip(x.samples, self.joined(values, name, block["query"]), strict=True)
            return torch.stack([self.target_attention(name, block, h, q) for h, q in pairs])
        samples, outputs = x.samples, []
        if ranks := "candidate" in block:
            pairs = zip(samples, self.joined(values, name, block["candidate"]), strict=True)
            samples = [torch.cat([h, candidate[None]]) for h, candidate in pairs]
        for sample, tokens in enumerate(samples):
            self.row_numbers = token_numbers(sample, len(tokens))
            outputs.append(self.hstu(name, block, tokens, x.max_length))
        self.row_numbers = None
        return torch.stack([y[-1] for y in outputs]) if ranks else Tokens(outputs, x.max_length)

    def members(self, values, reader):
        return [self.branch(reader, name, x) for name in self.reads[reader] for x in values[name]]

    def values(self, records):
        values = self.latest = self.inputs(records)
        for name, block in self.blocks.items():
            members = self.members(values, name)
            if isinstance(members[0], Tokens):
                values[name] = [self.sequence_block(name, block, members, values)]
            else:
                values[name] = [self.block(name, block, members)]
        return values

    # The tasks without a label. They read the values of the latest forward pass.

    def towers(self, name, task):
        return (unit(self.joined(self.latest, name, task[key])) for key in ("query", "candidate"))

    def queries_and_items(self, name, task):
        queries = self.token_wise(name, {"op": "concat"}, self.members(self.latest, name))
        items = self.branch(name, "items", self.latest[task["items"]][0])
        return zip(map(unit, queries.samples), map(unit, items.samples), strict=True)

    def candidate_of(self, task, record):
        inputs = []
        for column in sorted(self.sources(task["candidate"])):
            numeric = column == "numeric"
            inputs.append(
                self.numeric([record])[0].tolist()
                if numeric
                else self.ids(*self.feature_of(column), record)
            )
        return str(inputs)

    def retrieval_loss(self, name, task, records):
        queries, candidates = self.towers(name, task)
        which = [self.candidate_of(task, record) for record in records]
        corrections, total = torch.tensor([which.count(c) for c in which]).double().log(), 0
        for i, weight in enumerate(self.sample_weights(records)):
            logits = candidates @ queries[i] / task.get("temperature", 0.1)
            others = torch.tensor([other != which[i] for other in which])
            rivals = torch.cat([logits[i : i + 1], (logits - corrections)[others]])
            total = total + weight * (rivals.logsumexp(0) - logits[i])
        return total / len(records)

    def is_left_out(self, negative, next_item):
        return negative == next_item

    def next_item_loss(self, name, task, records):
        table, feature = self.feature_of(task["items"])
        drawn = self.negatives[name][self.training_step - 1]
        assert len(drawn) == task["negatives"]
        assert set(drawn) <= self.in_use[table].keys(), "a negative is no row in use"
        negatives = unit(self.branch(name, "negatives", self.lookup(table, drawn)))
        total, count = 0, 0
        rows = zip(records, self.sample_weights(records), strict=True)
        for (record, weight), (queries, items) in zip(
            rows, self.queries_and_items(name, task), strict=True
        ):
            nexts = self.ids(table, feature, record)[1:]
            left_out = [[self.is_left_out(negative, i) for negative in drawn] for i in nexts]
            if nexts:
                own = (queries[:-1] * items[1:]).sum(1, True)
                rivals = (queries[:-1] @ negatives.T).masked_fill(torch.tensor(left_out), -math.inf)
                logits = torch.cat([own, rivals], 1) / task.get("temperature", 0.1)
                total = total + weight * (logits.logsumexp(1) - logits[:, 0]).sum()
            count += len(nexts)
        return total / max(count, 1)

    def loss(self, records):
        # Every tensor gets a gradient, if only of zeros, as in a batch without tokens.
        total = super().loss(records) + 0 * sum(x.sum() for x in self.weights.values())
        for name, task in self.matching.items():
            loss = self.retrieval_loss if task["loss"] == "retrieval" else self.next_item_loss
            total = total + task.get("weight", 1) * loss(name, task, records)
        return total

    def step(self, records, step):
        for table, counts in self.counts.items():
            counts.update(self.ids_of_table(table, records))
        return super().step(records, step)

    @torch.no_grad()
    def predict(self, records):
        predictions = super().predict(records)
        for name, task in self.matching.items():
            if task["loss"] == "retrieval":
                pairs = zip(*self.towers(name, task), strict=True)
                cosines = [query @ candidate for query, candidate in pairs]
            else:
                pairs = self.queries_and_items(name, task)
                cosines = [q[-2] @ items[-1] if len(items) > 1 else 0 for q, items in pairs]
            predictions[name] = np.array([float(cosine) for cosine in cosines])
        return predictions

    @torch.no_grad()
    def embed(self, records, block):
        """A sequence gives its last token."""
        self.keeps_targets = False
        (x,) = self.values(records)[block]
        self.keeps_targets = True
        if isinstance(x, Tokens):
            x = torch.stack([h[-1:].sum(0) for h in x.samples])
        return x.numpy()

    def tensors(self):
        """The weights and the tables' state, as a checkpoint has them; and their initial values."""
        tensors, initial = {}, {}
        for name, tensor in (self.weights | self.table_state).items():
            values = tensor.detach().numpy()
            start = self.initial[name] if name in self.weights else np.zeros_like(values)
            kept = slice(None)
            if name.startswith("tables."):
                kept = list(
                    self.rows_in_use(name.removeprefix("tables.").rpartition(".")[0]).values()
                )
            tensors[name], initial[name] = values[kept], start[kept]
        return tensors, initial

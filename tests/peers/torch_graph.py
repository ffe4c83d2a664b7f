"""Random model graphs, in the form that a manifest holds, and their forward pass in PyTorch."""

import random

import torch
from bf16_model import Bf16Model, bf16, rounded

# Whole column groups let values lie inside a concat, and the others force copies.
WIDTHS = [5, 8, 12, 16, 19, 24]
RELU = {"norm": False, "activation": "relu", "dropout": 0}


def node(name, op, inputs, **settings):
    return {"name": name, "op": op, "in": inputs, **settings}


def relu_layer(name, inputs, width):
    return node(name, "linear", inputs, width=width, **RELU)


def graph_of(nodes):
    return {"nodes": nodes, "tasks": [{"name": "logit", "in": nodes[-1]["name"]}]}


def random_graph(seed, input_widths):
    """Any value may have any number of readers, and all reach the task."""
    draw, widths, nodes = random.Random(seed), dict(input_widths), []

    def add(op, inputs, output_width, **settings):
        name = f"{op}{len(nodes)}"
        nodes.append(node(name, op, inputs, **settings))
        widths[name] = output_width
        return name

    def linear(x, width):
        return add("linear", [x], width, width=width, **RELU)

    def concat(inputs):
        return add("concat", inputs, sum(widths[x] for x in inputs))

    for _ in range(draw.randint(5, 12)):
        x = draw.choice(list(widths))
        width = widths[x]
        dims = [dim for dim in (1, 2, 4, 8) if width % dim == 0 and 2 <= width // dim <= 8]
        kind = draw.choice(["linear", "concat", "concat", "residual", "add", "dot", "cross"])
        if kind == "concat":
            concat(draw.choices(list(widths), k=draw.randint(1, 3)))
        elif kind == "residual":
            add("add", draw.sample([x, linear(x, width)], 2), width)
        elif kind == "add":
            alike = [name for name in widths if widths[name] == width]
            add("add", draw.choices(alike, k=draw.randint(2, 3)), width)
        elif kind == "dot" and dims:
            dim = draw.choice(dims)
            kept, count = draw.choice([0, dim]), width // dim
            add("dot", [x], kept + count * (count - 1) // 2, dim=dim, kept=kept)
        elif kind == "cross":
            add("cross", [x], width, layers=draw.randint(1, 2), rank=draw.choice([3, 8]))
        else:
            linear(x, draw.choice(WIDTHS))
    unread = [name for name in widths if not any(name in each["in"] for each in nodes)]
    last = concat(draw.sample(unread, len(unread)))
    if draw.random() < 0.7:
        linear(last, draw.choice(WIDTHS))
    return graph_of(nodes)


def with_graph(model_class, graph):
    """That class of model, with `graph` in the place of the config's layers."""

    class GraphModel(model_class):
        def logits(self, records):
            values = {f"feature.{i}": x for i, x in enumerate(self.pool_all(records))}
            values["numeric"] = self.numeric(records)
            sums = {}
            for each in graph["nodes"]:
                # A concat has a gradient of its own. Other readers add to that of the later ones.
                chain = {} if each["op"] == "concat" else sums
                for name in each["in"]:
                    chain[name] = self.with_stored_gradient(chain.get(name, values[name]))
                values[each["name"]] = self.run(each, [chain[name] for name in each["in"]])
                if each["op"] == "cross" and isinstance(self, Bf16Model):
                    sums[each["in"][0]] = self.x0  # Its last layer adds to the later readers' sum.
            return self.linear("logit", values[graph["tasks"][0]["in"]]).squeeze(1)

        def with_stored_gradient(self, x):
            return rounded(x, gradient=bf16) if isinstance(self, Bf16Model) else x

        def run(self, each, inputs):
            x = inputs[0]
            match each["op"]:
                case "linear":
                    return self.linear(each["name"], x).relu()
                case "concat":
                    return torch.cat(inputs, 1)
                case "add":
                    return sum(inputs)
                case "dot":
                    return self.dot([x[:, : each["kept"]]], x.split(each["dim"], 1))
            for layer in range(each["layers"]):
                x = self.cross(layer, inputs[0], x, each["name"])
            return x

    return GraphModel

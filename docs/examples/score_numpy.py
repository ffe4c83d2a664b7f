"""Scores a CSV file with an export, without Shoal: python score_numpy.py EXPORT DATA.csv"""

import json
import math
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import sequence_layers
from model_inputs import (
    NO_ROW,
    Bags,
    Floats,
    Json,
    Record,
    feature_bags,
    last_ids,
    raw_numeric,
    read_records,
)
from numpy.typing import NDArray
from sequence_layers import Lengths
from task_outputs import only_task, print_rows

TRANSFORMS: dict[str, Any] = {
    "signed_log1p": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "log_clamped": lambda x: np.log1p(np.maximum(x, 0)),
    "log_plus_3": lambda x: np.log(np.maximum(x + 3, 1)),
    "none": lambda x: x,
}
ACTIVATIONS: dict[str, Any] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, [np.float32])(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": lambda x: sigmoid(x),
}


def sigmoid(x: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def cosine(a: Floats, b: Floats) -> Floats:
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return np.asarray((a * b).sum(1) / np.where(norms == 0, 1, norms))


def encode(column: Json, raw: Floats) -> NDArray[Any]:
    """[records, 1 + bins]: one numeric input as the model reads it. A missing value is NaN."""
    steps, missing = column.get("encoding", column), np.isnan(raw)[:, None]
    if steps["transform"] == "is_missing":
        return missing
    # Scaling magnifies the last bit, so the transform is rounded to fp32 once, as in Shoal.
    exact = TRANSFORMS[steps["transform"]](np.nan_to_num(raw).astype(np.float64))
    x = exact.astype(np.float32).astype(np.float64)[:, None]
    value, bins = x, np.zeros((len(x), steps.get("bins", 0)))
    if "mean" in steps:
        scaled = np.clip((x - steps["mean"]) / steps["deviation"], -steps["limit"], steps["limit"])
        value = np.where(missing, 0, scaled)
    if "bins" in steps:
        edges = np.array(steps["edges"])
        filled = np.clip((x - edges[:-1]) / np.diff(edges), 0, 1) - steps["bin_means"]
        bins[:, : len(edges) - 1] = np.where(missing, 0, filled)
    return np.hstack([value, bins])


def to_array(tensor: Json) -> NDArray[Any]:
    stored = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1", "U64": "<u8"}[tensor["dtype"]]
    array: NDArray[Any] = np.frombuffer(tensor["data"], stored).reshape(tensor["shape"])
    if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of an fp32.
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array


def unpack(rows: NDArray[Any], table_type: str, dim: int) -> Floats:
    """A packed row is its codes, the first in the lowest bits, then a scale and a bias."""
    if not table_type.startswith("int"):
        return rows.astype(np.float32)
    bits = int(table_type[3:])
    ends = rows[:, -8:].copy().view("<f4") if bits == 8 else rows[:, -4:].copy().view("<f2")
    first_bit = np.arange(dim) * bits
    codes = (rows[:, first_bit // 8] >> first_bit % 8) & (2**bits - 1)
    return np.asarray(codes * ends[:, :1].astype(np.float64) + ends[:, 1:], np.float32)


def short_form_graph(model: Json) -> Json:
    """The graph that the keys bottom, interaction and top stand for."""
    nodes: list[Json] = []

    def add(name: str, op: str, inputs: list[str], **settings: Any) -> str:
        nodes.append({"name": name, "op": op, "in": inputs, **settings})
        return name

    def mlp(name: str, x: str) -> str:
        for layer in range(len(model[name])):
            x = add(f"{name}.{layer}", "linear", [x], norm=False, activation="relu")
        return x

    features = [f"feature.{i}" for i in range(len(model["features"]))]
    x = add("all_vectors", "concat", [mlp("bottom", "numeric"), *features])
    if model["interaction"] == "dot":
        dim = model["features"][0]["dim"]
        x = add("dot", "dot", [x], dim=dim, kept=dim if model["numeric"] else 0)
    elif model["interaction"] == "cross":
        x = add("cross", "cross", [x], layers=model["cross_layers"])
    return {"tasks": [{"in": mlp("top", x)}], "nodes": nodes}


class Scorer:
    def __init__(self, export: Path) -> None:
        manifest = json.loads((export / "manifest.json").read_bytes())
        if manifest.get("base"):
            raise ValueError(f"{export} is a delta; make it whole with `shoal export` first")
        self.model: Json = manifest["model"]
        if "tasks" not in self.model:  # An export of Shoal 0.1.0 has only the short form.
            self.model["graph"] = short_form_graph(self.model)
            self.model["tasks"] = [{"name": "prediction", "loss": "binary", "layer": "logit"}]
        self.table_type: str = manifest["table_type"]
        data = (export / "model.safetensors").read_bytes()
        tensors = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
        self.tensors = {name: to_array(tensor) for name, tensor in tensors}
        for tensor in manifest["tensors"]:
            if tensor["shape"][0] == 0:  # The file lacks a keyed table that has no keys.
                self.tensors[tensor["name"]] = to_array(tensor | {"data": b""})

    def bags(self, feature: Json, records: list[Record]) -> Bags:
        name = f"tables.{feature['table']}"
        keys = self.tensors[f"{name}.keys"][:, 0] if feature["ids"] == "key" else None
        return feature_bags(self.model, feature, records, keys)

    def look_up(self, feature: Json, bags: Bags) -> Floats:
        """A vector for each bag, or for each token of a sequence."""
        ids, lengths, weights = bags
        vectors, known = np.zeros((len(ids), feature["dim"]), np.float32), ids != NO_ROW
        rows = self.tensors[f"tables.{feature['table']}.weight"][ids[known]]
        vectors[known] = unpack(rows, self.table_type, feature["dim"])
        if feature["pooling"] == "none":
            return vectors
        if weights is not None:
            vectors *= weights[:, None]
        pooled = np.zeros((len(lengths), feature["dim"]), np.float32)
        np.add.at(pooled, np.repeat(np.arange(len(lengths)), lengths), vectors)
        if feature["pooling"] == "mean":
            pooled /= np.maximum(lengths, 1)[:, None]
        return pooled

    def pool(self, feature: Json, records: list[Record]) -> Floats:
        return self.look_up(feature, last_ids(feature, self.bags(feature, records)))

    def linear(self, name: str, x: Floats) -> Floats:
        weight = self.tensors[f"dense.{name}.weight"]
        if weight.dtype == np.uint8:  # Each group of inputs is a 4-bit packed row.
            group = self.model["int4_group"]
            groups = unpack(weight.reshape(-1, group // 2 + 4), "int4", group)
            weight = groups.reshape(len(weight), -1)[:, : x.shape[1]]
        bias = self.tensors.get(f"dense.{name}.bias", 0)  # Some layers have none.
        return np.asarray(x @ weight.T + bias)

    def activate(self, node: Json, x: Floats) -> Floats:
        """Dropout does nothing outside training."""
        if node["norm"]:
            scale, bias = (
                self.tensors[f"dense.{node['name']}.norm.{k}"] for k in ("scale", "bias")
            )
            x = x - x.mean(1, keepdims=True)
            x = x / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias
        return np.asarray(ACTIVATIONS[node["activation"]](x))

    def cross(self, node: Json, x0: Floats) -> Floats:
        x = x0
        for layer in (f"{node['name']}.{i}" for i in range(node["layers"])):
            low = x if node.get("rank") == 0 else self.linear(f"{layer}.v", x)
            x = x0 * self.linear(f"{layer}.u", low) + x
        return x

    def run(self, node: Json, inputs: list[Floats]) -> Any:
        x = inputs[0]
        vectors = x.reshape(len(x), x.shape[1] // node.get("dim", 1), node.get("dim", 1))
        match node["op"]:
            case "linear":
                return self.activate(node, self.linear(node["name"], x))
            case "activate":
                return self.activate(node, x)
            case "concat":
                return np.hstack(inputs)
            case "add":
                return reduce(np.add, inputs)
            case "multiply":
                return reduce(np.multiply, inputs)
            case "dot":
                first, second = np.triu_indices(vectors.shape[1], k=1)
                dots = (vectors @ vectors.swapaxes(1, 2))[:, first, second]
                return np.hstack([x[:, : node["kept"]], dots])
            case "fm":
                return (vectors.sum(1) ** 2 - (vectors**2).sum(1)) / 2
            case "cross":
                return self.cross(node, x)
            case "mix":
                shares = np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True))
                return np.einsum("se,esw->sw", shares, np.stack(inputs[1:]))
        raise ValueError(f"the operation {node['op']!r} is unknown")

    def run_on_sequence(self, node: Json, inputs: list[Floats], lengths: Lengths) -> Floats:
        match node["op"]:
            case "last":
                return sequence_layers.token_from_end(inputs[0], lengths)
            case "target_attention":
                return sequence_layers.target_attention(node, self.linear, lengths, *inputs)
            case "hstu":
                positions = self.tensors[f"dense.{node['name']}.positions"]
                return sequence_layers.hstu(node, self.linear, positions, lengths, *inputs)
        return np.asarray(self.run(node, inputs))  # It treats a token as it does a sample.

    def forward(self, records: list[Record]) -> tuple[dict[str, Floats], dict[str, Lengths]]:
        """The graph's inputs and each node's output by name, and the lengths of the sequences."""
        raw = raw_numeric(self.model, records)
        encoded = map(encode, self.model["numeric"], raw.T)
        values = {"numeric": np.hstack([raw[:, :0], *encoded], dtype=np.float32)}
        lengths = {}
        whole = [self.bags(feature, records) for feature in self.model["features"]]
        for i, feature in enumerate(self.model["features"]):
            if any(whole[i].lengths != whole[feature.get("as_long_as", i)].lengths):
                raise ValueError(f"{feature['column']} is not as long as a sequence that it joins")
            bags = last_ids(feature, whole[i])
            values[f"feature.{i}"] = self.look_up(feature, bags)
            if feature["pooling"] == "none":
                lengths[f"feature.{i}"] = bags.lengths
        for node in self.model["graph"]["nodes"]:
            name, first, inputs = node["name"], node["in"][0], [values[x] for x in node["in"]]
            if first not in lengths:
                values[name] = self.run(node, inputs)
                continue
            values[name] = self.run_on_sequence(node, inputs, lengths[first])
            if node["op"] != "last" and node["in"][-1] in lengths:
                lengths[name] = lengths[first]
        return values, lengths

    def values(self, records: list[Record]) -> dict[str, Floats]:
        return self.forward(records)[0]

    def predict_all(self, records: list[Record]) -> dict[str, Floats]:
        values, lengths = self.forward(records)
        predictions: dict[str, Floats] = {}
        for task, head in zip(self.model["tasks"], self.model["graph"]["tasks"], strict=True):
            if "query" in head:
                query, candidate = values[head["query"]], values[head["candidate"]]
                if task["loss"] == "next_item":
                    query = sequence_layers.token_from_end(query, lengths[head["query"]], 1)
                    candidate = sequence_layers.token_from_end(candidate, lengths[head["query"]])
                predictions[task["name"]] = cosine(query, candidate)
                continue
            name, z = task["name"], self.linear(task["layer"], values[head["in"]])[:, 0]
            if "wide_ids" in head:
                z = z + values[head["wide_ids"]].sum(1)
                if self.model["numeric"]:
                    z = z + self.linear(f"{name}.wide", values["numeric"])[:, 0]
            if task["loss"] != "binary":
                predictions[name] = task["mean"] + task["deviation"] * z
            elif "given" in task:
                predictions[name] = predictions[task["given"]] * sigmoid(z)
            else:
                predictions[name] = sigmoid(z + math.log(self.model.get("negative_rate", 1)))
        return predictions

    def predict(self, records: list[Record]) -> Floats:
        return only_task(self.predict_all(records))


if __name__ == "__main__":
    scorer = Scorer(Path(sys.argv[1]))
    print_rows(scorer.predict_all(read_records(sys.argv[2], scorer.model)))

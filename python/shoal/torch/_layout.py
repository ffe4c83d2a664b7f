"""The tables and features of a collection, as the library has read them from its config."""

import dataclasses
import re
from collections import Counter
from typing import Any


@dataclasses.dataclass(frozen=True)
class EmbeddingBagConfig:
    """What TorchRec's models ask of a table, under TorchRec's names."""

    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: list[str]

    def num_features(self) -> int:
        return len(self.feature_names)


@dataclasses.dataclass(frozen=True)
class Feature:
    column: str
    table: str
    weights: str  # The column with its ids' weights, or "".
    max_length: int  # 0 for none.
    missing: list[int]
    optional: bool


class Layout:
    def __init__(self, description: dict[str, Any]) -> None:
        tables = description["tables"]
        self.features = [
            Feature(**{**entry, "missing": _integers(entry["missing"])})
            for entry in description["features"]
        ]
        self.columns = [feature.column for feature in self.features]
        self.dims: list[int] = [tables[feature.table]["dim"] for feature in self.features]
        self.width = sum(self.dims)
        self.trains = any(table["trainable"] for table in tables.values())
        self.trims = any(feature.max_length or feature.missing for feature in self.features)
        self.parts: dict[str, list[str]] = {name: table["parts"] for name, table in tables.items()}
        self.configs = [
            EmbeddingBagConfig(
                name,
                table["rows"],
                table["dim"],
                [feature.column for feature in self.features if feature.table == name],
            )
            for name, table in tables.items()
        ]
        readers = Counter(self.columns)
        self.names = [
            f"{feature.column}@{feature.table}" if readers[feature.column] > 1 else feature.column
            for feature in self.features
        ]
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"two features would have the name {name}; give each its own column")


def _integers(tokens: list[str]) -> list[int]:
    """Other tokens can match no id of a tensor."""
    numbers = (int(token) for token in tokens if re.fullmatch("-?[1-9][0-9]*|0", token))
    return [number for number in numbers if -(2**63) <= number < 2**63]

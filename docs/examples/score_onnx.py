"""Scores a CSV file with onnxruntime: python score_onnx.py EXPORT/model.onnx DATA.csv"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from model_inputs import Floats, Record, feature_bags, raw_numeric, read_records
from task_outputs import only_task, print_rows


class Scorer:
    def __init__(self, path: Path) -> None:
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.model = json.loads(metadata["shoal.model"])
        self.input_names = json.loads(metadata["shoal.feature_inputs"])
        # An export of Shoal 0.1.0 lists no tasks.
        self.tasks = [task["name"] for task in self.model.get("tasks", [{"name": "prediction"}])]
        self.output_names = json.loads(metadata.get("shoal.task_outputs", '["prediction"]'))
        self.vector_names = json.loads(metadata.get("shoal.task_vectors", "{}"))
        self.keys = {
            table: np.fromfile(
                Path(path).with_name(keys["file"]), "<u8", keys["count"], offset=keys["offset"]
            )
            for table, keys in json.loads(metadata.get("shoal.keyed_tables", "{}")).items()
        }

    def inputs(self, records: list[Record]) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        if self.model["numeric"]:
            inputs["numeric"] = raw_numeric(self.model, records)
        for feature, names in zip(self.model["features"], self.input_names, strict=True):
            if names is None:  # The model does not read this feature.
                continue
            bags = feature_bags(self.model, feature, records, self.keys.get(feature["table"]))
            inputs[names["ids"]], inputs[names["lengths"]] = bags.ids, bags.lengths
            if bags.weights is not None:
                inputs[names["weights"]] = bags.weights
        return inputs

    def predict_all(self, records: list[Record]) -> dict[str, Floats]:
        outputs = self.session.run(self.output_names, self.inputs(records))
        return dict(zip(self.tasks, outputs, strict=True))

    def predict(self, records: list[Record]) -> Floats:
        return only_task(self.predict_all(records))

    def vectors(self, task: str, role: str, records: list[Record]) -> Floats:
        """A matching task's "query" or "candidate" for each record."""
        (vectors,) = self.session.run([self.vector_names[task][role]], self.inputs(records))
        return np.asarray(vectors)


if __name__ == "__main__":
    scorer = Scorer(Path(sys.argv[1]))
    print_rows(scorer.predict_all(read_records(sys.argv[2], scorer.model)))

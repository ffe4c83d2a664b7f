"""`shoal serve` gives NVIDIA's own client the values of `shoal predict`."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from clicks import write_records
from programs import ROOT, run, train
from scoring import export
from scraping import prometheus_program
from servers import INFER, Server, assert_same_values, json_request, read_columns, some_rows, tensor
from task_models import EXPERTS, predict_tasks, train_sessions
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

SEQUENCES = Path(__file__).parents[1] / "sequences_v1"
both_forms = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


class Served(Server):
    def __init__(self, folder, model, *flags):
        super().__init__(folder, model, *flags)
        self.folder, self.model = folder, model
        self.triton = triton.InferenceServerClient(f"127.0.0.1:{self.port}")

    def predict(self, columns):
        """`shoal predict` on the whole rows that these columns stand for."""
        count = max(map(len, columns.values()))
        rows = [{name: c[i % len(c)] for name, c in columns.items()} for i in range(count)]
        write_records(self.folder / "rows.csv", rows)
        return predict_tasks(self.model, self.folder / "rows.csv")

    def score(self, columns, binary, **options):
        """`columns` is a dict, or a list of pairs."""
        inputs = []
        for name, cells in columns.items() if isinstance(columns, dict) else columns:
            array = cells if isinstance(cells, np.ndarray) else np.array(cells, dtype=object)
            inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array, binary_data=binary)
        names = [output["name"] for output in self.triton.get_model_metadata("model")["outputs"]]
        wanted = None if binary else [triton.InferRequestedOutput(n, False) for n in names]
        result = self.triton.infer("model", inputs, outputs=wanted, **options)
        assert all(("data" in output) != binary for output in result.get_response()["outputs"])
        assert all(result.as_numpy(name).dtype == np.float32 for name in names)
        return {name: result.as_numpy(name) for name in names}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    train_sessions(folder, EXPERTS | {"tables.user.ids": "key", "tables.user.rows": 500})
    with Served(folder, export(folder / "run", folder / "first", "int8")) as server:
        server.columns = read_columns(folder / "test.csv")
        server.expected = server.predict(server.columns)
        yield server


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("sequences"), SEQUENCES / "export") as server:
        yield server


def test_health_and_metadata(tasks):
    client = tasks.triton
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("model") and client.is_model_ready("model", "first")
    assert not client.is_model_ready("other") and not client.is_model_ready("model", "second")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    model = client.get_model_metadata("model", "first")
    assert (model["name"], model["versions"]) == ("model", ["first"])
    names = {"price", "age", "user", "item", "history", "dwell", "tags"}
    assert {each["name"] for each in model["inputs"]} == names
    assert model["outputs"] == [
        {"name": name, "datatype": "FP32", "shape": [-1]} for name in tasks.expected
    ]


@both_forms
@pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
def test_several_tasks(tasks, binary, packing):
    packed = {f"{side}_compression_algorithm": packing for side in ("request", "response")}
    assert_same_values(tasks.score(tasks.columns, binary, **packed), tasks.expected)


@both_forms
def test_more_candidates_than_one_pass_takes_and_none(tasks, binary):
    many = tasks.score({name: cells * 5 for name, cells in tasks.columns.items()}, binary)
    assert_same_values(many, {name: np.tile(v, 5) for name, v in tasks.expected.items()})
    none = tasks.infer(some_rows(tasks.columns, slice(0)))
    assert [len(values) for values in none.values()] == [0] * 4


@both_forms
def test_numbers_of_any_type_and_lists_mean_what_their_cells_do(tasks, binary):
    def padded(name):
        lists = [cell.split("|") for cell in tasks.columns[name]]
        return np.array(
            [[float(x or "nan") for x in each + [""] * (5 - len(each))] for each in lists]
        )

    typed = {
        "price": np.array([float(cell or "nan") for cell in tasks.columns["price"]]),
        "history": padded("history"),
        "dwell": padded("dwell").astype(np.float32),
    }
    kinds = ["int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float16"]
    for kind in kinds:
        for name, shape in [("item", [-1]), ("age", [-1, 1])]:
            typed[name] = np.array(tasks.columns[name]).astype(int).astype(kind).reshape(shape)
        assert_same_values(tasks.score(tasks.columns | typed, binary), tasks.expected)


@both_forms
@pytest.mark.parametrize("kind, first", [(np.int64, -(2**63)), (np.uint64, 2**64 - 30)])
def test_ids_of_64_bits_stay_exact(tasks, binary, kind, first):
    ids = list(range(first, first + 30))
    row = some_rows(tasks.columns, slice(1))
    expected = tasks.predict(row | {"tags": ids})
    assert_same_values(tasks.score(row | {"tags": np.array(ids, kind)}, binary), expected)


@both_forms
def test_shared_columns_count_for_each_candidate(tasks, binary):
    visit = {"user": ["user 3"], "age": ["40"], "history": ["5|7"], "dwell": ["1|0.5"]}
    own_weights = {"dwell": [f"1|{i}" for i in range(150)]}
    for columns in (tasks.columns | visit, tasks.columns | visit | own_weights):
        assert_same_values(tasks.score(columns, binary), tasks.predict(columns))


@both_forms
def test_a_sequence_model(sequences, binary):
    columns = read_columns(SEQUENCES / "score.csv")
    assert_same_values(sequences.score(columns, binary), sequences.predict(columns))

    visit = {"history": ["1|2|3|4|5|6|7"], "actions": ["a|b|c|a|b|c|a"], "tags": ["a"]}
    items = [str(i % 12) for i in range(600)]
    expected = sequences.predict(visit | {"item": items})
    before = sequences.metric("batches_total")
    actual = sequences.score(visit | {"item": items, "history": np.array([range(1, 8)])}, binary)
    assert sequences.metric("batches_total") == before + 1
    np.testing.assert_allclose(actual.pop("next"), expected.pop("next"), rtol=0, atol=1e-6)
    assert_same_values(actual, expected)


@both_forms
def test_candidates_for_the_next_item_follow_a_shared_history(sequences, binary):
    items = [str(i % 12) for i in range(300)]
    rest = {"item": items, "tags": ["a"]}
    whole = {"history": [f"1|2|3|{item}" for item in items], "actions": ["a|b|c|a"]}
    twice = [("history", ["1|2|3"]), ("actions", ["a|b|c"]), ("history", items), ("actions", ["a"])]
    actual = sequences.score([*twice, *rest.items()], binary)
    assert_same_values(actual, sequences.predict(whole | rest))
    uneven = json_request(rest | {"history": ["1|2"], "actions": ["a|b"] * 299 + ["a"]})
    assert "column 'actions', candidate 299: the sequence has 1 id" in sequences.refusal(uneven)


def test_vectors_optional_columns_missing_tokens_and_an_odd_name(tmp_path):
    draw = np.random.default_rng(0)
    vectors = draw.integers(-1, 9, (40, 3)) / 4
    columns = {
        "vec": [" ".join(map(str, vector)) for vector in vectors],
        "Unit Price": draw.choice(["?", "2.5", "-1"], 40).tolist(),
        "seen": [f"k{i % 5}:0.5 k{i % 3}:2" for i in range(40)],
        "new": draw.choice(["True", "False"], 40).tolist(),
        "y": draw.integers(0, 2, 40).tolist(),
    }
    rows = zip(*columns.values(), strict=True)
    write_records(tmp_path / "train.csv", [dict(zip(columns, r, strict=True)) for r in rows])
    numeric = [
        {"column": "vec", "width": 3, "missing_flag": True},
        {"column": "unit_price", "optional": True, "missing": ["?"], "bins": 2},
    ]
    seen = {"column": "seen", "separator": " ", "weights": "inline", "optional": True}
    rule = {"name": "adagrad", "lr": 0.1}
    config = {
        "device": "cpu",
        "output": "run",
        "data": {"train": "train.csv", "label": "y", "numeric": numeric},
        "table_defaults": {"rows": 97, "dim": 4, "init_range": 0.5},
        "tables": {"seen": {"features": [seen]}, "new": {}},
        "model": {"interaction": "concat", "top": [8]},
        "optimizer": {"sparse": rule, "dense": rule},
        "train": {"batch": 20},
    }
    train(tmp_path, config)
    with Served(tmp_path, export(tmp_path / "run", tmp_path / 'the "1st" 100%')) as server:
        del columns["y"]
        typed = {"vec": vectors.astype(np.float32), "new": np.array(columns["new"]) == "True"}
        for given in (columns, {name: columns[name] for name in ("vec", "new")}):
            expected = server.predict(given)
            for binary in (True, False):
                assert_same_values(server.score(given, binary), expected)
                assert_same_values(server.score(given | typed, binary), expected)
        assert server.ask("/v2/models/model/versions/the%20%221st%22%20100%25/ready")[0] == 200
        assert r'version="the \"1st\" 100%"' in server.ask("/metrics")[1]


def test_the_id_the_outputs_and_the_version_of_a_request(tasks):
    inputs = [triton.InferInput(name, [150], "BYTES") for name in tasks.columns]
    for each in inputs:
        each.set_data_from_numpy(np.array(tasks.columns[each.name()], dtype=object))
    wanted = [triton.InferRequestedOutput(n, n != "watch") for n in ("buy", "watch", "click")]
    result = tasks.triton.infer("model", inputs, "first", wanted, request_id='a "b"')
    answer = result.get_response()
    assert (answer["id"], answer["model_name"], answer["model_version"]) == (
        'a "b"',
        "model",
        "first",
    )
    actual = {output["name"]: result.as_numpy(output["name"]) for output in answer["outputs"]}
    assert_same_values(actual, {name: tasks.expected[name] for name in ("buy", "watch", "click")})

    with pytest.raises(InferenceServerException, match="only the version 'first'"):
        tasks.triton.infer("model", inputs, "second")
    with pytest.raises(InferenceServerException, match="no output 'clik'; the model has click, "):
        tasks.triton.infer("model", inputs, outputs=[triton.InferRequestedOutput("clik")])


def test_json_may_be_nested_have_nulls_and_come_in_any_order(tasks):
    three = some_rows(tasks.columns, slice(3)) | {"dwell": ["1|2", "1", ""]}
    expected = tasks.predict(three | {"history": ["4|5", "6", ""], "age": ["7", "", "9"]})
    history = tensor("history", [[4, 5], [6, None], [None, None]], "INT64", [3, 2])
    weights = tensor("dwell", [1, 2, 1, None, None, None], "FP32", [3, 2])
    age = dict(sorted(tensor("age", [[7.0], [None], [9]], "UINT8", [3, 1]).items()))
    assert_same_values(tasks.infer(three, history, weights, age), expected)


@pytest.mark.parametrize(
    "bad, cause",
    [
        (
            tensor("price", ["1", "2", "dear"]),
            "column 'price', candidate 2: 'dear' is not a number",
        ),
        (tensor("price", ["dear"]), "column 'price': 'dear' is not a number"),
        (tensor("price", [1, 2, "3"], "FP32"), "'price': candidate 2: the text '3' is not a value"),
        (tensor("price", [1, 2, 1e39], "FP32"), "'price': candidate 2: 1e+39 is not a value of"),
        (tensor("price", [float("inf")], "FP64"), "column 'price': the JSON is not valid at byte"),
        (tensor("item", [1, 200, 3], "INT32"), "'item', candidate 1: id '200' is outside table"),
        (tensor("item", [1, 2, 128], "INT8"), "'item': candidate 2: 128 is not a value of INT8"),
        (tensor("item", [-1], "UINT64"), "column 'item': -1 is not a value of UINT64"),
        (
            tensor("user", [2**24], "FP32"),
            "column 'user': id 16777216 of table 'user' is stored as",
        ),
        (tensor("user", [2**64], "UINT64"), "is not a value of UINT64"),
        (tensor("user", ["a", "b"]), "column 'user' has 2 candidates, but column"),
        (tensor("user", ["a", "b"], shape=[3]), "'user': the shape has 3 values, but `data` has 2"),
        (tensor("user", [["a"], ["b", "c"]], shape=[3]), "'user': each inner list of `data` must"),
        (tensor("user", ["a"], shape=[-1]), "column 'user': `shape` must be"),
        (tensor("user", ["a"], shape=[1, 1, 1]), "column 'user': `shape` must be"),
        (tensor("user", ["a"], "STRING"), "column 'user': the datatype 'STRING' is none of BYTES"),
        (tensor("dwell", ["1|1|1|1|1|1"]), "column 'dwell', candidate 0: the number of weights"),
    ],
)
def test_a_bad_input_is_named(tasks, bad, cause):
    assert cause in tasks.refusal(json_request(some_rows(tasks.columns, slice(3)), bad))


def test_a_column_that_is_missing_or_given_twice_is_named(tasks):
    row = some_rows(tasks.columns, slice(1))
    twice = tasks.refusal(json_request(row, tensor("age", ["1"]), tensor("age", ["2"])))
    assert "both named 'age'" in twice
    row["usr"] = row.pop("user")
    assert tasks.refusal(json_request(row)) == "there is no column 'user'; did you mean 'usr'?"


def test_no_request_reaches_a_file_and_no_answer_or_label_has_its_text(tasks):
    paths = ["/", "/v2/models/../first", "/v2/models/model/versions/..%2Frun", "/v2/models/secret"]
    paths += ["/v2/repository/models/model/load", f"/v2/models/model/versions/{tasks.model}"]
    answers = [tasks.ask(path, body) for path in paths for body in (None, b"{}")]
    assert {status for status, _ in answers} == {404}
    assert tasks.ask(INFER)[0] == tasks.ask("/v2/health/live", b"")[0] == 405
    answers += [tasks.ask(path) for path in ("/v2", "/v2/models/model", "/metrics")]
    answers.append(tasks.ask(INFER, json_request(tasks.columns)))
    for _, text in answers:
        assert tasks.folder.name not in text and "secret" not in text


def test_the_metrics_count_and_are_those_of_the_docs(tasks):
    names = ["candidates_total", "infer_duration_seconds_count", 'requests_total{code="400"}']
    before = [tasks.metric(name) for name in names]
    tasks.infer(tasks.columns)
    tasks.refusal(b"{")
    assert [tasks.metric(n) - old for n, old in zip(names, before, strict=True)] == [150, 1, 1]
    page = tasks.ask("/metrics")[1]
    documented = re.findall(
        r"\b(?:shoal|process)_\w+", (ROOT / "docs/reference/serving.md").read_text()
    )
    assert set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE)) == set(documented)
    command = [prometheus_program("promtool"), "check", "metrics"]
    subprocess.run(command, input=page, text=True, check=True)


def test_the_name_of_a_model_is_its_path(tasks, tmp_path):
    with Server(tmp_path, tasks.model, "--name=für uns") as server:
        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        with contextlib.closing(client):
            assert client.get_model_metadata("für uns")["name"] == "für uns"
            assert not client.is_model_ready("model")


def test_what_cannot_be_served_is_refused_at_the_start(tasks, tmp_path):
    free = "--listen=127.0.0.1:0"
    for arguments, cause in [
        ([tasks.model, f"--listen=127.0.0.1:{tasks.port}"], "the port is already in use"),
        ([tasks.model, "--listen=8000"], "--listen: expected HOST:PORT"),
        ([tasks.folder / "run", free], "is not an export; shoal export makes one"),
        ([free], "name an export"),
        ([free, "--watch", tmp_path], "has no export that can be served"),
        ([tasks.model, free, "--watch", tmp_path / "typo"], "cannot list"),
        ([tasks.model, free, "--watch", tasks.model], "--watch takes the folder that holds"),
        ([tasks.model, free, "--name=a/b"], "--name"),
        ([tasks.model, free, "--set=devise=cpu"], "did you mean device?"),
        ([tasks.model, free, "--idle-timeout=nan"], "--idle-timeout: is not a number"),
        ([tasks.model, free, "--max-body=1GB"], "--max-buffered must be at least"),
    ]:
        done = run("serve", *arguments, "--set=device=cpu", "--json", status=2)
        assert cause in json.loads(done.stdout)["error"]
    assert "127.0.0.1:8000" in run("serve", "--help").stdout

"""shoal inspect, and that the code of docs/reference/formats.md reads checkpoints."""

import json
import re
import shutil
import struct
import types

import pytest
import torch
import xxhash
from clicks import click_config, write_clicks
from programs import ROOT, run, train
from safetensors.torch import load_file

ODD_NAME = '../"é"/__metadata__'


@pytest.fixture(scope="module")
def docs():
    module = types.ModuleType("formats")
    page = (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, module.__dict__)
    return module


def train_small(folder, ranks=1, **shardings):
    write_clicks(folder / "train.csv", 450)
    write_clicks(folder / "test.csv", 100, seed=1)
    config = {**click_config("cpu"), "output": "run"}
    tables = config["tables"]
    tables["user"].update(rows=200_000, dtype="fp16")  # Several chunks.
    tables["item"].update(column_blocks=2, dtype="int8")
    tables["tags"].update(features=["tags"], dtype="bf16")
    tables["tags"]["optimizer"] = {"name": "rowwise_adagrad", "lr": 0.05}
    for name, sharding in shardings.items():
        tables[name]["sharding"] = sharding
    tables[ODD_NAME] = tables.pop("tags")
    result = train(folder, config, ranks=ranks)
    return folder / result["checkpoint"], result


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_small(tmp_path_factory.mktemp("sharded"), ranks=2, user="row", item="column")


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "copy")


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def inspect(path, *flags, **options):
    return json.loads(run("inspect", path, "--json", *flags, **options).stdout)


def test_safetensors_opens_every_file_and_the_checksums_are_as_documented(trained, docs):
    folder, _ = trained
    manifest = manifest_of(folder)
    assert manifest["checksum"] == docs.manifest_checksum(manifest)
    assert {f.name for f in folder.iterdir()} == {
        "manifest.json",
        *(file["name"] for file in manifest["files"]),
    }
    assert max(len(file["checksums"]) for file in manifest["files"]) > 1
    for file in manifest["files"]:
        data, size = (folder / file["name"]).read_bytes(), file["chunk_bytes"]
        assert file["bytes"] == len(data)
        assert file["checksums"] == [
            xxhash.xxh3_64_hexdigest(data[i : i + size]) for i in range(0, len(data), size)
        ]
        pieces = load_file(folder / file["name"])
        assert {name: (piece.dtype, list(piece.shape)) for name, piece in pieces.items()} == {
            tensor["name"]: (docs.TYPES[tensor["dtype"]], piece["shape"])
            for tensor in manifest["tensors"]
            for piece in tensor["pieces"]
            if piece["file"] == file["name"]
        }


def test_pieces_by_row_and_column_make_the_tensors_of_one_rank(trained, docs, tmp_path):
    sharded, _ = trained
    whole = load_file(train_small(tmp_path)[0] / "rank-00000.safetensors")
    pieces = {tensor["name"]: tensor["pieces"] for tensor in manifest_of(sharded)["tensors"]}
    assert pieces.keys() == whole.keys()
    assert pieces["tables.user.weight"][1]["start"] == [100_000, 0]
    assert sorted(piece["start"] for piece in pieces["tables.item.weight"]) == [[0, 0], [0, 4]]
    for name, expected in whole.items():
        # Ranks add in another order, which may move a value to the next one of its type.
        slack = 1 if expected.dtype == torch.uint8 else 5e-3
        torch.testing.assert_close(docs.read_tensor(sharded, name), expected, atol=slack, rtol=0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_inspect_reports_what_was_trained(trained, ranks):
    folder, result = trained
    report = inspect(folder.parent.parent, "--verify", ranks=ranks)
    assert (report["path"], report["kind"], report["version"]) == (str(folder), "checkpoint", 1)
    assert report["shoal_version"] == json.loads(run("version", "--json").stdout)["version"]
    for key in ("steps", "samples", "train_loss", "state_digest"):
        assert report[key] == result[key]
    assert report["auc"] == result["eval"]["auc"]
    assert report["verified"]
    assert report["bytes"] == sum(f.stat().st_size for f in folder.glob("*.safetensors"))
    assert {table["name"]: table["type"] for table in report["tables"]} == {
        "user": "fp16",
        "item": "int8",
        ODD_NAME: "bf16",
    }
    weights = {"dtype": "F16", "shape": [200_000, 8], "bytes": 3_200_000, "pieces": 2}
    assert {"name": "tables.user.weight", **weights} in report["tensors"]


def test_inspect_reports_an_export(trained, tmp_path, docs):
    folder, result = trained
    out = tmp_path / "export"
    run("export", folder, "--out", out, "--tables", "int4")
    report = inspect(out, "--verify")
    assert (report["kind"], report["state_digest"]) == ("export", result["state_digest"])
    assert {table["type"] for table in report["tables"]} == {"int4"}
    packed = {"dtype": "U8", "shape": [200_000, 8 // 2 + 4], "bytes": 1_600_000, "pieces": 1}
    assert {"name": "tables.user.weight", **packed} in report["tensors"]
    assert manifest_of(out)["checksum"] == docs.manifest_checksum(manifest_of(out))


def test_inspect_speaks_to_people(trained):
    folder, result = trained
    text = run("inspect", folder).stdout
    assert "450 samples in 5 steps" in text and result["state_digest"] in text
    assert re.search(r"^tables\.user\.weight +F16 +200000 x 8 +3\.2 MB +2$", text, re.MULTILINE)
    assert "not checked" in text


def test_verify_finds_a_flipped_value(copy):
    damaged = max(copy.iterdir(), key=lambda file: file.stat().st_size)
    data = bytearray(damaged.read_bytes())
    data[-1] ^= 1
    damaged.write_bytes(data)
    assert not inspect(copy)["verified"]
    assert (
        f"{damaged}: it is damaged: bytes 4194304" in inspect(copy, "--verify", status=2)["error"]
    )


@pytest.mark.parametrize("name", ["manifest.json", "rank-00001.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-5], lambda data: (10**10).to_bytes(8, "little") + data[8:]],
    ids=["cut", "huge header"],
)
def test_other_damage_shows_without_verify(copy, name, damage):
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    assert str(copy / name) in inspect(copy, status=2)["error"]


def test_a_manifest_that_another_tool_rewrote_opens(copy, docs):
    manifest, before = manifest_of(copy), inspect(copy)

    def write():
        text = json.dumps(manifest, indent="\t", sort_keys=True)
        (copy / "manifest.json").write_text(text, newline="\r\n")

    write()
    assert inspect(copy) == before
    manifest["note"] = ["é", -0.0, {"b": True, "a": False}]
    write()
    assert "damaged or edited" in inspect(copy, status=2)["error"]
    manifest["checksum"] = docs.manifest_checksum(manifest)
    write()
    assert inspect(copy) == before
    manifest["requires"] = ["later_feature"]
    manifest["checksum"] = docs.manifest_checksum(manifest)
    write()
    assert "'later_feature', which this build lacks" in inspect(copy, status=2)["error"]


def test_int4_refuses_a_weight_beyond_fp16_by_name(copy, docs, tmp_path):
    manifest = manifest_of(copy)
    file = manifest["files"][0]
    data, size = bytearray((copy / file["name"]).read_bytes()), file["chunk_bytes"]
    end = 8 + int.from_bytes(data[:8], "little")
    offset = json.loads(data[8:end])["dense.top.0.weight"]["data_offsets"][0]
    struct.pack_into("<f", data, end + offset, 1e7)
    (copy / file["name"]).write_bytes(data)
    chunks = (data[i : i + size] for i in range(0, len(data), size))
    file["checksums"] = list(map(xxhash.xxh3_64_hexdigest, chunks))
    manifest["checksum"] = docs.manifest_checksum(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))

    done = run("export", copy, "--out", tmp_path / "out", "--dense=int4", status=2)
    assert re.search(r"row 0 of dense\.top\.0\S* holds \S+, which int4 cannot hold", done.stderr)
    assert not (tmp_path / "out").exists()


def test_a_folder_without_a_model_is_bad_input(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        assert str(path) in inspect(path, status=2)["error"]


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: {"config": re.sub(r"rows: \d+", "rows: 1e11", manifest["config"])},
        lambda _: {"tensors": [], "files": []},
        lambda _: {"kind": "export", "table_type": "fp32", "dense_type": "fp8"},
    ],
)
def test_a_manifest_that_contradicts_its_config_is_refused_at_once(copy, docs, change):
    manifest = manifest_of(copy)
    manifest.update(change(manifest))
    manifest["checksum"] = docs.manifest_checksum(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    for command in (["inspect", copy], ["predict", copy, copy / "manifest.json"]):
        error = run(*command, status=2).stderr
        assert "does not match its own config" in error or "unknown type" in error

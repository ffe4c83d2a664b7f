"""PyTorch packs an export's tables to the same bytes, and reads them."""

import pytest
import torch
from exports import export, read_tensors, train_clicks

QUANTIZED = torch.ops.quantized
TABLES = ["tables.user.weight", "tables.item.weight", "tables.tags.weight"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    dims = {"tables.user.dim": 4, "tables.tags.dim": 132, "model.interaction": "concat"}
    export(train_clicks(folder, dims), folder / "out")
    return folder / "out"


@pytest.mark.parametrize("bits, word", [(8, "byte"), (4, "4bit"), (2, "2bit")])
def test_packed_tables_are_pytorchs(tmp_path, wide, bits, word):
    export(wide, tmp_path / "packed", f"int{bits}")
    export(tmp_path / "packed", tmp_path / "unpacked")
    exact, packed, unpacked = map(read_tensors, [wide, tmp_path / "packed", tmp_path / "unpacked"])
    prepack = getattr(QUANTIZED, f"embedding_bag_{word}_prepack")
    bag = getattr(QUANTIZED, f"embedding_bag_{word}_rowwise_offsets")
    ids, offsets = torch.tensor([3, 10, 0, 3, 7]), torch.tensor([0, 2, 2])
    for name in TABLES:
        assert torch.equal(packed[name], prepack(exact[name]))
        expected = torch.nn.functional.embedding_bag(ids, unpacked[name], offsets, mode="sum")
        torch.testing.assert_close(bag(packed[name], ids, offsets), expected, rtol=0, atol=1e-6)


def test_narrow_floats_are_rounded_as_pytorch_rounds(tmp_path, wide):
    export(wide, tmp_path / "narrow", "fp16", "bf16")
    narrow = read_tensors(tmp_path / "narrow")
    for name, values in read_tensors(wide).items():
        expected = values.half() if name in TABLES else values.bfloat16()
        assert narrow[name].dtype == expected.dtype and torch.equal(narrow[name], expected)

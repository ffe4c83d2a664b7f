import os
from pathlib import Path

import pytest
from programs import ROOT, has_gpu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        assert "SHOAL_REQUIRE_GPU" not in os.environ, "no GPU was found"
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def real_data():
    """Public data sets, which the repository may not hold."""
    folder = Path(os.environ.get("SHOAL_DATA_DIR", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the data sets in SHOAL_DATA_DIR")
    return folder.resolve()

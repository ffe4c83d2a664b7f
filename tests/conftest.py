import os
from pathlib import Path

import pytest
from programs import BIN, ROOT, has_gpu

# The package in the checkout loads the library beside the programs under test.
os.environ.setdefault("SHOAL_LIBRARY", str(BIN.parent / "lib" / "libshoal.so"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        assert "SHOAL_REQUIRE_GPU" not in os.environ, "no GPU was found"
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(params=["system_mpi", "open_mpi_5"])
def each_mpi(request, monkeypatch):
    """Versions 4 and 5 are both libmpi.so.40, so one build runs on either."""
    if request.param == "open_mpi_5":
        folder = Path(os.environ.get("SHOAL_OPEN_MPI_5", BIN.parent / "openmpi5"))
        if not (folder / "mpi_lib").is_dir():
            pytest.skip("needs tests/install_open_mpi5.sh")
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder / "mpi_lib"), prepend=os.pathsep)


@pytest.fixture
def real_data():
    """Public data sets, which the repository may not hold."""
    folder = Path(os.environ.get("SHOAL_DATA_DIR", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the data sets in SHOAL_DATA_DIR")
    return folder.resolve()


@pytest.fixture
def movies(real_data, device):
    folder = real_data / "movietweetings"
    adagrad = {"name": "adagrad", "lr": 0.02}
    return {
        "seed": 1,
        "device": device,
        "data": {
            "train": str(folder / "train.csv.gz"),
            "eval": str(folder / "test.csv.gz"),
            "label": "label",
            "numeric": ["age", "seen"],
            "numeric_scaling": "none",  # As in configs/bench/movietweetings.yaml.
        },
        "table_defaults": {"rows": 500000, "dim": 16, "pooling": "mean", "init_range": 0.01},
        "tables": {"user": {}, "movie": {}, "genres": {"rows": 5000}, "history": {}},
        "model": {"bottom": [64, 16], "interaction": "dot", "top": [128, 64]},
        "optimizer": {"sparse": adagrad, "dense": adagrad},
        "train": {"batch": 256},
    }

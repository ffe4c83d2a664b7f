import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """A run without `output` goes to runs/ in the working folder."""
    monkeypatch.chdir(tmp_path)

"""The package as pip builds it from a git URL, in a new virtual environment."""

import json
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from logs import clicks
from outside import call, commit_working_tree
from programs import ROOT

OTHER_PYARROW = "26.0.1"  # Not the version that Shoal is built with.
ENV = {key: value for key, value in os.environ.items() if not key.startswith(("SHOAL_", "PYTHON"))}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Its `bin`. It has only the wheel, and what that depends on."""
    folder = tmp_path_factory.mktemp("wheel")
    url = f"git+{commit_working_tree(folder / 'repository').as_uri()}"
    call(sys.executable, "-m", "venv", folder / "new venv")
    programs = folder / "new venv" / "bin"
    quickly = "--config-settings=cmake.build-type=None"  # Only the kernels are optimized.
    call(
        programs / "pip", "wheel", "--no-deps", "--no-cache-dir", quickly, url, cwd=folder, env=ENV
    )
    (wheel,) = folder.glob("shoal-*-py3-none-linux_*.whl")
    call(programs / "pip", "install", wheel, f"pyarrow=={OTHER_PYARROW}", env=ENV)
    return programs


def python(environment, script):
    return call(environment / "python", "-c", script, env=ENV)


def test_the_wheel_needs_only_what_it_depends_on(environment):
    script = """
import importlib.metadata, importlib.resources, sys, shoal
assert not {"torch", "pyarrow", "duckdb"} & set(sys.modules)
assert shoal.__version__ == importlib.metadata.version("shoal")
assert (importlib.resources.files("shoal") / "py.typed").is_file()
events = {"user": [f"u{n % 9}" for n in range(900)], "item": [f"i{n % 7}" for n in range(900)]}
events |= {"ts": range(900), "clicked": [n % 7 < 3 and n % 5 > 0 for n in range(900)]}
rows = shoal.histories(events, user="user", item="item", time="ts", length=5)
print(len(shoal.fit(rows, "clicked", time="ts", progress=True).predict(rows)))
print(open("/proc/self/maps").read())
"""
    count, maps = python(environment, script).split("\n", 1)
    assert count == "900"
    arrows = {Path(path).parent.name for path in re.findall(r"/.*lib\w*arrow\.so.*", maps)}
    assert arrows == {"lib", "pyarrow"} and str(ROOT) not in maps
    (info,) = environment.parent.glob("lib/*/site-packages/shoal-*.dist-info")
    assert "Apache Arrow" in (info / "licenses" / "arrow" / "NOTICE.txt").read_text()


def check_digests(environment, path, label):
    """The peers come from the tests' own environment, after the new one's packages."""
    call(environment / "shoal", "init", path, f"--label={label}", env=ENV)
    expected = json.loads(call(environment / "shoal", "train", "--json", env=ENV))["state_digest"]
    peers = "import pandas, polars, pyarrow.csv, torch; torch.ones(99, 99).mm(torch.ones(99, 99))"
    for imports in (f"{peers}\nimport shoal", f"import shoal\n{peers}"):
        script = f"""
import sys; sys.path.append({sysconfig.get_path("purelib")!r})
{imports}
assert pyarrow.__version__ == {OTHER_PYARROW!r}
for read in (pandas.read_csv, polars.read_csv, pyarrow.csv.read_csv):
    print(shoal.fit(read({str(path)!r}), label={label!r}).result["state_digest"])
"""
        assert python(environment, script).split() == [expected] * 3


def test_fit_gives_the_programs_digest_beside_pytorch_and_another_arrow(environment):
    clicks().drop(columns="seconds").to_csv("clicks.csv", index=False)
    check_digests(environment, "clicks.csv", "clicked")


def test_fit_gives_the_programs_digest_on_movietweetings(real_data, environment):
    check_digests(environment, real_data / "movietweetings" / "train.csv.gz", "label")

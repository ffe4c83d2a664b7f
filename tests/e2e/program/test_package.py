"""The Debian package of this build, unpacked in a folder, and Shoal inside another project."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from launchers import launch
from outside import call, commit_working_tree
from programs import BIN, ROOT, run, set_flags

BUILD = BIN.resolve().parent

pytestmark = pytest.mark.skipif(
    not (BUILD / "CPackConfig.cmake").exists()
    or not all(map(shutil.which, ["cpack", "ninja", "dpkg-shlibdeps", "file", "git"])),
    reason="needs the build folder, CMake, Ninja, dpkg-dev, file and git",
)


def packages_in(deb, field):
    return {entry.split()[0] for entry in call("dpkg-deb", "--field", deb, field).split(",")}


def configure(project, build, *options):
    return call("cmake", "-G", "Ninja", "-S", project, "-B", build, *options)


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (path,) = folder.glob("shoal_*.deb")
    return path


@pytest.fixture(scope="module")
def prefix(deb):
    """Not where the package would put it."""
    call("dpkg-deb", "--extract", deb, deb.parent / "root")
    return (deb.parent / "root" / "usr").rename(deb.parent / "moved prefix")


@pytest.fixture(scope="module")
def quick_start(prefix, tmp_path_factory):
    """The arguments that train the installed config on what the installed script generates."""
    folder = tmp_path_factory.mktemp("clicks")
    home = prefix / "share" / "shoal"
    sizes = ["--train-rows=2000", "--test-rows=500"]
    call(sys.executable, home / "launch" / "make_click_log.py", folder, *sizes)
    files = {"data.train": str(folder / "train.csv"), "data.eval": str(folder / "test.csv")}
    settings = set_flags({**files, "device": "cpu", "output": "run"})
    return ["train", home / "configs" / "quickstart.yaml", "--json", *settings]


def test_the_package_depends_on_what_the_program_loads_and_on_nothing_of_nvidia(deb, prefix):
    program = prefix / "bin" / "shoal"
    loaded = dict(re.findall(r"(\S+) => (.+) \(0x", call("ldd", program)))
    needed = re.findall(r"NEEDED.*\[(lib.+)\]", call("readelf", "--dynamic", program))
    outside = [name for name in needed if prefix not in Path(loaded[name]).parents]
    found = call("dpkg-query", "--search", *(f"*-linux-gnu/{name}" for name in outside))
    owners = {line.split(":")[0] for line in found.splitlines()}
    assert packages_in(deb, "Depends") == owners | {"openmpi-bin", "python3"}
    assert not [name for name in needed if re.search("cuda|cublas|nccl", name)]
    call("dpkg-query", "--status", *packages_in(deb, "Recommends"))


def test_nothing_installed_points_at_the_checkout_or_the_build(prefix):
    search_path = re.findall(r"PATH.*\[(.*)\]", call("readelf", "-d", prefix / "bin" / "shoal"))
    assert re.fullmatch(r"\$ORIGIN/[^:]+", *search_path)
    for path in prefix.rglob("*"):
        assert prefix in path.resolve(strict=True).parents
        # The checks of a build with tests name their source files in full.
        if path.is_file() and b"\0" not in (text := path.read_bytes()):
            for folder in (ROOT, BUILD):
                assert not re.search(rb"(?<![\w/.])" + re.escape(os.fsencode(folder)) + b"/", text)


def test_the_headers_and_arrow_stay_in_shoals_own_folders(prefix):
    assert [path.name for path in (prefix / "include").iterdir()] == ["shoal"]
    for library in prefix.rglob("libarrow.so*"):
        assert library.parent.name == "shoal"
        assert "Apache Arrow" in (prefix / "share/doc/shoal/arrow/NOTICE.txt").read_text()
        assert "Apache License" in (prefix / "share/doc/shoal/arrow/LICENSE.txt").read_text()


def test_the_installed_program_trains_as_the_built_one_does(prefix, quick_start, tmp_path_factory):
    built, installed = (
        json.loads(run(*quick_start, program=path, cwd=tmp_path_factory.mktemp("run")).stdout)
        for path in (BIN / "shoal", prefix / "bin" / "shoal")
    )
    assert installed["samples"] == 8000
    assert installed["state_digest"] == built["state_digest"]


def test_the_installed_launcher_finds_the_installed_program(prefix, quick_start, tmp_path):
    for name in ("python3", "mpirun"):
        (tmp_path / name).symlink_to(sys.executable if name == "python3" else shutil.which(name))
    command = [prefix / "bin" / "shoal-run-node", "-n", 2, "shoal", *quick_start]
    done = launch(tmp_path, *command, env={"PATH": str(tmp_path)})
    assert json.loads(done.stdout)["ranks"] == 2
    for other in ("hosts", "slurm"):
        assert "shoal COMMAND" in call(prefix / "bin" / f"shoal-run-{other}", "--help")


def test_an_outside_project_links_the_installed_library(prefix, quick_start, tmp_path):
    examples = prefix / "share" / "doc" / "shoal" / "docs" / "examples"
    configure(examples, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build", "--parallel", 1)
    assert float(call(tmp_path / "build" / "embed_tables").split()[-1]) < 0.01

    run(*quick_start, cwd=tmp_path)
    run("export", "run", "--out=model", cwd=tmp_path)
    ranking = call(tmp_path / "build" / "rank_items", tmp_path / "model")
    assert ranking == run(tmp_path / "model", program="rank_items").stdout
    assert len(ranking.splitlines()) == 3

    request = json.dumps({"config": "run/config.yaml", "resume": True})
    scored = json.dumps({"model": "absent", "data": ["absent.csv"]})
    done = run(
        request, scored, program=tmp_path / "build/train_and_evaluate", cwd=tmp_path, status=2
    )
    assert json.loads(done.stdout)["samples"] == 8000


def test_a_missing_dependency_leaves_an_optional_shoal_not_found(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(Other CXX)\nfind_package(Shoal QUIET)\n"
        'message(STATUS "found: ${Shoal_FOUND}, ${Shoal_NOT_FOUND_MESSAGE}")\n'
    )
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON"]
    assert "found: 0," in configure(tmp_path, tmp_path / "build", *options)


def test_an_outside_project_fetches_shoal_from_git(tmp_path):
    """Building all of Shoal again would take minutes, so only the project's own file compiles."""
    repository = commit_working_tree(tmp_path / "repository")
    build = tmp_path / "build"
    options = [f"-DSHOAL_URL={repository.as_uri()}", "-DSHOAL_CUDA=OFF"]
    options += [f"-DSHOAL_ARROW_DIR={folder}" for folder in BUILD.glob("pyarrow-*/pyarrow")]
    configure(ROOT / "docs" / "examples", build, *options)
    call("ninja", "-C", build, "CMakeFiles/embed_tables.dir/embed_tables.cc.o")
    assert "libshoal_engine.a" in call("ninja", "-C", build, "-t", "inputs", "rank_items")
    # The project's own settings and installation stay its own.
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    call("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()

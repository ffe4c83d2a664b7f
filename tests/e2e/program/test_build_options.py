"""What the build and its scripts compile by default."""

import json
import os
import re
import shutil
import subprocess

import pytest
from programs import BIN, ROOT, run


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def configure_calls(tmp_path):
    """Runs a copy of a script until it builds, and returns how it has called CMake."""
    for script in ("launch/quickstart.sh", "launch/gpu_architectures.sh", "tests/run.sh"):
        (tmp_path / script).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / script, tmp_path / script)
    for installer in ("install_deps.sh", "make_venv.sh"):
        write_program(tmp_path / "launch" / installer, "")
    cmake = 'test "$1" = --build && kill $PPID || echo "$@" >>calls; mkdir -p build; cd build'
    write_program(
        tmp_path / "bin/cmake", f'{cmake}; test "$1" = --build || touch CMakeCache.txt build.ninja'
    )

    def call(script, *cards):
        listing = "".join(f"echo {card}\n" for card in cards) or "echo no driver; exit 9"
        write_program(tmp_path / "bin/nvidia-smi", listing)
        (tmp_path / "calls").write_text("")
        env = {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
        subprocess.run([tmp_path / script], env=env, capture_output=True, timeout=60)
        return (tmp_path / "calls").read_text().split()

    return call


def test_the_quick_start_builds_for_this_machine_alone(configure_calls):
    assert "-DSHOAL_CUDA=OFF" in configure_calls("launch/quickstart.sh")
    assert "-DSHOAL_CUDA=OFF" in configure_calls("launch/quickstart.sh", "7.5")
    options = configure_calls("launch/quickstart.sh", "12.0", "9.0", "7.0", "8.9", "9.0", "8.6")
    assert "-DSHOAL_CUDA_ARCHS=86;89;90a;120" in options and "-DSHOAL_CUDA=OFF" not in options


def test_the_tests_build_for_this_machine_or_for_hopper_and_the_quick_start_keeps_that(
    configure_calls,
):
    assert configure_calls("tests/run.sh") == ["--preset", "test", "-DSHOAL_CUDA_ARCHS=90a"]
    assert configure_calls("tests/run.sh", "8.0")[-1] == "-DSHOAL_CUDA_ARCHS=80"
    assert configure_calls("launch/quickstart.sh") == []


def test_a_default_build_has_machine_code_for_ada_and_the_cpu_preset_joins_no_files(tmp_path):
    if not json.loads(run("version", "--json").stdout)["gpu_architectures"]:
        pytest.skip("needs a build with CUDA")
    if not (BIN.parent / "CMakeCache.txt").exists():
        pytest.skip("needs the build folder")
    arrow = [f"-DSHOAL_ARROW_DIR={folder}" for folder in BIN.parent.glob("pyarrow-*/pyarrow")]

    def commands(preset):
        configure = ["cmake", "--preset", preset, "-B", tmp_path / preset, *arrow]
        subprocess.run(configure, cwd=ROOT, check=True, capture_output=True)
        return (tmp_path / preset / "compile_commands.json").read_text()

    assert set(re.findall(r"code=sm_(\w+)", commands("test"))) == {"80", "89", "90a", "100", "120"}
    assert "unity_" not in commands("cpu")  # That would hide a missing include.


def test_no_constant_of_a_source_has_the_name_of_one_in_a_header():
    """A library is compiled as one file, where it would silently hide that from later sources."""

    def constants(paths):
        pattern = re.compile(r"^(?:inline )?const(?:expr)? .*? (k[A-Z]\w*)(?:\[.*?\])? =", re.M)
        return {name for path in paths for name in pattern.findall(path.read_text())}

    shared = set()
    for layer in ("kernels", "optim", "io", "sharding", "engine", "launch"):
        shared |= constants((ROOT / layer).rglob("*.h"))
        assert constants((ROOT / layer).rglob("*.cc")) & shared == set()
    assert "kMaxJsonDepth" in shared

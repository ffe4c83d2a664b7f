"""Runs the manual's examples, and checks the links, files and flags that it names.

A block of `sh` or `python` is run, and one of `yaml` that starts with `# NAME` is saved as NAME.
The word after `sh` marks the blocks that need a `gpu` or a `cluster`, or are part of the `setup`.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest
from programs import BIN, MPI_ENV, ROOT, run

README = ROOT / "README.md"
*GUIDE, NOTEBOOK = sorted((ROOT / "docs/guide").glob("*.md"))  # test_guide.py runs the last.
REFERENCE = sorted((ROOT / "docs/reference").glob("*.md"))
PAGES = [README, *GUIDE, NOTEBOOK, *REFERENCE]
BLOCK = re.compile(r"^```(\w*) ?(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# Set-up commands build Shoal once more, so they run in these files instead.
SETUP = {
    "launch/quickstart.sh": ".ci/run",
    "tests/run.sh": ".ci/run",
    "launch/install_deps.sh": "tests/run.sh",
    "pip": "tests/python/test_wheel.py",
    "cmake": "tests/e2e/program/test_package.py",
    "cpack": "tests/e2e/program/test_package.py",
}
OTHER_PROGRAMS = ("cmake", "cpack", "compute-sanitizer", "curl", "sbatch", "mpirun", "srun")


def text_of(page):
    return page.read_text(encoding="utf-8")


def commands_of(code):
    lines = re.sub(r"\\\n|#.*", "", code)
    return [command.split() for command in re.split(r"\n|&&", lines) if command.strip()]


@pytest.fixture
def checkout(tmp_path):
    """A folder that looks like Shoal's after the quick start."""
    for name in ("configs", "docs", "launch"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(BIN)
    return tmp_path


def run_examples(page, folder):
    """Returns what they print."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | MPI_ENV | {"PATH": path, "no_proxy": "127.0.0.1"}
    env |= {"PYTHONPATH": str(ROOT / "python"), "PYTHONDONTWRITEBYTECODE": "1"}
    interpreters = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    printed = ""
    for language, need, code in BLOCK.findall(text_of(page).replace("127.0.0.1:8000", address)):
        if language == "yaml":
            (folder / re.match(r"# (\S+)\n", code)[1]).write_text(code)
        elif language in interpreters and not need:
            log = folder / ".printed"
            with log.open("w") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                command = [*interpreters[language], code]
                job = subprocess.Popen(command, cwd=folder, env=env, process_group=0, **streams)
            try:
                assert job.wait(timeout=300) == 0, f"{page.name}:\n{code}\n{log.read_text()}"
            finally:
                with contextlib.suppress(ProcessLookupError):  # A server may still be running.
                    os.killpg(job.pid, signal.SIGKILL)
            printed += log.read_text()
    return printed


def test_the_readme_trains_on_a_parquet_file(checkout):
    sizes = "--train-rows=5000", "--test-rows=10"
    subprocess.run([ROOT / "launch/make_click_log.py", checkout, *sizes], check=True)
    rows = pyarrow.csv.read_csv(checkout / "train.csv")
    pyarrow.parquet.write_table(rows, checkout / "clicks.parquet")
    run_examples(README, checkout)
    assert len(list(checkout.glob("runs/*/result.json"))) == 1


def test_the_guide_runs_from_start_to_end_without_a_warning(checkout):
    printed = "".join(run_examples(page, checkout) for page in GUIDE)
    assert re.findall(".*warning.*", printed) == []
    assert all(f'"name":"{task}"' in printed for task in ("click", "buy", "watch"))
    for name in ("scores.csv", "numpy.csv", "onnx.csv"):
        assert len((checkout / name).read_text().splitlines()) == 5001


@pytest.mark.parametrize(
    "page",
    [page for page in REFERENCE if re.search("```(sh|python)\n", text_of(page))],
    ids=lambda page: page.stem,
)
def test_the_references_examples_run(page, checkout):
    assert run_examples(page, checkout) == ""


def test_what_is_not_run_here_is_marked_and_set_up_runs_elsewhere():
    marked = [block[1:] for page in PAGES for block in BLOCK.findall(text_of(page)) if block[1]]
    assert {need for need, _ in marked} == {"gpu", "cluster", "setup"}
    for code in (code for need, code in marked if need == "setup"):
        for program, *_ in commands_of(code):
            assert program in text_of(ROOT / SETUP[program])


def test_every_flag_is_one_of_a_program():
    commands = re.findall(r"^  (\w+)  ", run("--help").stdout, re.MULTILINE)
    usage = "".join(run(command, "--help").stdout for command in commands)
    for script in ("run_hosts.py", "run_slurm.py", "scaling.py", "make_click_log.py"):
        usage += subprocess.check_output([ROOT / "launch" / script, "--help"], text=True)
    for script in (ROOT / "launch/netns_hosts.sh", *ROOT.glob("tests/benchmarks/*.py")):
        usage += text_of(script)
    flag = re.compile(r"(?<![\w-])--[a-z][\w-]*")
    foreign = re.compile(rf"\b({'|'.join(OTHER_PROGRAMS)}) [^`\n]*")
    for page in PAGES:
        assert set(flag.findall(foreign.sub("", text_of(page)))) <= set(flag.findall(usage)), page


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_and_paths_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), (target, anchor)
    tops = "configs|docs|engine|io|kernels|launch|optim|python|sharding|tests"
    for path in re.findall(rf"[`\s]((?:{tops})/[a-z0-9_./]+)[`\s]", text_of(page)):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert all(f"({page.relative_to(ROOT)})" in text_of(README) for page in PAGES[1:])

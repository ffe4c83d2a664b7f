"""Runs the built programs, alone or under mpirun."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("SHOAL_BIN_DIR", ROOT / "build" / "bin"))

# Settings for more ranks than cores, all on this host, under Open MPI 4 or 5.
MPI_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_orte_execute_quiet": "1",  # Open MPI 5 has no --quiet.
    "OMPI_MCA_plm": "^slurm",
    "OMPI_MCA_plm_rsh_agent": "false",  # Never run, but ssh may be missing.
    "OMPI_MCA_pml": "ob1",
    "HWLOC_COMPONENTS": "-gl",
    "OMP_WAIT_POLICY": "passive",
}


@functools.cache
def mpirun_on(path):
    """Unless it is told not to, Open MPI 5 mixes pieces of standard output and error."""
    version = subprocess.check_output([shutil.which("mpirun", path=path), "--version"], text=True)
    return ["mpirun"] if ") 4." in version else ["mpirun", "--output", ":raw"]


def mpirun(*flags):
    return [*mpirun_on(os.environ["PATH"]), *flags]


def on_nodes(nodes):
    """Words before a program that put rank r on the node nodes[r], one letter each."""
    pick = f"$(echo {nodes} | cut -c $((OMPI_COMM_WORLD_RANK + 1)))"
    return ["sh", "-c", f'SHOAL_NODE={pick} exec "$@"', "sh"]


def run(*args, ranks=1, program="shoal", cwd=None, env=None, status=0):
    """`ranks` is their number, or a letter for each one's node, as in "aabb"."""
    wrapper = []
    if isinstance(ranks, str):
        wrapper, ranks = on_nodes(ranks), len(ranks)
    flags = ["--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    done = subprocess.run(
        [*(mpirun(*flags) if ranks > 1 else []), *wrapper, BIN / program, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **MPI_ENV, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == status, done.stderr
    return done


def preload(folder, source, *flags, compiler="c++"):
    """The environment in which the functions of this C++ source replace those of the libraries."""
    command = [compiler, *flags, "-shared", "-fPIC", "-o", folder / "shim.so", "-xc++", "-"]
    env = {**os.environ, "OMPI_CXX": "c++"}  # conda's mpicxx would look for conda's compiler.
    subprocess.run(command, input=source, text=True, check=True, env=env)
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(folder / "shim.so"), "ASAN_OPTIONS": options}


def preload_mpi(folder, source, *flags):
    """The same for functions of MPI, which still answers to their names with a P in front."""
    source = f"#include <mpi.h>\n{source}"
    return preload(folder, source, "-DOMPI_SKIP_MPICXX", *flags, compiler="mpicxx")


def write_config(folder, config):
    path = folder / "model.yaml"
    path.write_text(json.dumps(config, indent=1))
    return path


def set_flags(overrides):
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def train(folder, config, overrides=None, **options):
    """Trains in `folder` and returns the JSON, with standard error under "stderr"."""
    path = write_config(folder, config)
    done = run("train", path, "--json", *set_flags(overrides or {}), cwd=folder, **options)
    return {**json.loads(done.stdout), "stderr": done.stderr}


@functools.cache
def has_gpu():
    return bool(json.loads(run("version", "--json").stdout)["gpus"])

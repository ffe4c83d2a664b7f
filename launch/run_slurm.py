#!/usr/bin/env python3
"""Runs shoal on the nodes of a Slurm job, from its batch script or from salloc's shell.

A node runs as many ranks as the job has tasks on it. If the job names no tasks, it runs one for
each GPU; the nodes are asked for those, also in a dry run. Fewer ranks fill the first nodes.

Examples:
  salloc --nodes=2 --gpus-per-node=8 --exclusive launch/run_slurm.py shoal train clicks.yaml
  sbatch --nodes=2 --gpus-per-node=8 launch/job.sbatch shoal train clicks.yaml
"""

import argparse
import math
import os
import subprocess
import sys

from launcher import UsageError
from launcher.command_line import launch, make_parser, rank_command
from launcher.messages import RUN_RANK, find_gpu_counts
from launcher.supervisor import Job

SECONDS_TO_ANSWER = 120

# With these, srun shows a task only its own GPU, and NCCL cannot use the links to the others.
# --gpu-bind=none is no cure: on Slurm 22.05 it unsets CUDA_VISIBLE_DEVICES, and so shows other
# jobs' GPUs too.
GPU_BINDING = (
    *("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND"),
    *("SLURM_TRES_PER_TASK", "SLURM_TRES_BIND"),
)


def srun(nodes: int, tasks: int) -> list[str]:
    """Gives each task all the cores and GPUs that the job has on its node."""
    command = ["srun", f"--nodes={nodes}", f"--ntasks={tasks}", "--distribution=block,NoPack"]
    command += [f"--ntasks-per-node={tasks // nodes}"] if tasks % nodes == 0 else []
    command += ["--whole", "--overcommit", "--cpu-bind=none"]
    return [*command, "--export=ALL", "--kill-on-bad-exit=1"]


def ranks_per_node(nodes: int) -> int:
    if tasks := os.environ.get("SLURM_NTASKS"):
        return math.ceil(int(tasks) / nodes)
    question = [*srun(nodes, nodes), "--mpi=none", *RUN_RANK, "--count-gpus"]
    try:
        answer = subprocess.run(
            question,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            errors="replace",
            timeout=SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"cannot count the job's GPUs: {error}") from None
    counts = find_gpu_counts(answer.stdout)
    if len(counts) != nodes:
        raise UsageError(
            f"{len(counts)} of {nodes} nodes told their GPUs; each needs Python and Shoal under"
            " the same paths as here"
        )
    if len(set(counts)) > 1:
        raise UsageError(
            f"the nodes have from {min(counts)} to {max(counts)} GPUs; ask Slurm for"
            " --gpus-per-node, or give the job --ntasks-per-node"
        )
    return max(1, counts[0])


def plan(args: argparse.Namespace) -> Job:
    command = rank_command(args, "srun")
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        raise UsageError("this is not a Slurm job; use salloc, or sbatch launch/job.sbatch")
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    per_node = ranks_per_node(nodes)
    ranks = args.ranks or int(os.environ.get("SLURM_NTASKS") or nodes * per_node)
    used = min(nodes, math.ceil(ranks / per_node))
    environment = {"HWLOC_COMPONENTS": os.environ.get("HWLOC_COMPONENTS", "-gl")}
    unset = [name for name in GPU_BINDING if name in os.environ]
    return Job([*srun(used, ranks), f"--mpi={args.mpi}", *command], environment, unset)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--mpi",
        default=os.environ.get("SLURM_MPI_TYPE", "pmix"),
        metavar="TYPE",
        help="one of `srun --mpi=list` (default: $SLURM_MPI_TYPE, or else pmix)",
    )
    sys.exit(launch(parser, plan))

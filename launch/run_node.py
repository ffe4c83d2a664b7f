#!/usr/bin/env python3
"""Runs shoal on this host, with one rank for each GPU, or one rank if there is none.

Examples:
  launch/run_node.py shoal train clicks.yaml
  launch/run_node.py -n 4 --show-binding shoal bench configs/bench/dlrm.yaml --json
"""

import argparse
import sys

from launcher.command_line import launch, make_parser, rank_command
from launcher.gpus import count_gpus
from launcher.mpirun import mpirun_job
from launcher.supervisor import Job


def plan(args: argparse.Namespace) -> Job:
    command = rank_command(args, "mpirun")
    return mpirun_job({"localhost": args.ranks or max(1, count_gpus())}, command, rsh=None)


if __name__ == "__main__":
    sys.exit(launch(make_parser(__doc__), plan))

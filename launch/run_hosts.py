#!/usr/bin/env python3
"""Runs shoal on the hosts of a file, with one rank for each GPU.

A line of the file is HOST or HOST slots=N. Hosts without slots are asked for their GPUs, also in
a dry run. With fewer ranks than slots, the first hosts are filled. All hosts need Open MPI, and
Python, Shoal, the data and the working folder under the same paths.

Example:
  NCCL_DEBUG=WARN launch/run_hosts.py --hostfile hosts.txt shoal train clicks.yaml
"""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from launcher import UsageError
from launcher.command_line import launch, make_parser, rank_command
from launcher.hosts import fill_in_slots, place_ranks, read_host_file
from launcher.mpirun import mpirun_job
from launcher.supervisor import Job

SSH = "ssh -x -o BatchMode=yes -o ConnectTimeout=30"


def plan(args: argparse.Namespace) -> Job:
    command = rank_command(args, "mpirun")
    if args.hostfile is None:
        raise UsageError("there is no host file; give --hostfile FILE or set SHOAL_HOSTFILE")
    if not args.rsh or shutil.which(args.rsh[0]) is None:
        raise UsageError(f"cannot run '{shlex.join(args.rsh)}'; install it, or give another --rsh")
    slots = fill_in_slots(read_host_file(args.hostfile), args.rsh)
    return mpirun_job(place_ranks(slots, args.ranks or sum(slots.values())), command, args.rsh)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--hostfile",
        type=Path,
        default=os.environ.get("SHOAL_HOSTFILE"),
        metavar="FILE",
        help="the hosts (default: $SHOAL_HOSTFILE)",
    )
    parser.add_argument(
        "--rsh",
        type=shlex.split,
        default=os.environ.get("SHOAL_RSH", SSH),
        metavar="COMMAND",
        help="what reaches a host (default: $SHOAL_RSH, or else ssh)",
    )
    sys.exit(launch(parser, plan))

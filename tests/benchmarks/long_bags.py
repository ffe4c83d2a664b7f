"""Times a model with long bags on two namespace hosts of two CPU ranks, over a limited link.

It needs root. The link's bytes are the kernel's own count, with TCP's headers and acknowledgements.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from harness import BIN, ROOT, print_header, print_row, shoal

CONFIG = [ROOT / "configs" / "bench" / "long_bags.yaml", "--set=device=cpu"]
COUNTERS = "/sys/class/net/eth0/statistics/[rt]x_bytes"
STEPS_IN_A_ROUND = 16


def bench(rate, rounds, flags):
    """Returns the result, and the bytes that crossed the link in both directions."""
    hosts = [ROOT / "launch" / "netns_hosts.sh", "--slots", "2", "--rate", rate]
    then_count = ["sh", "-c", f'"$@" && cat {COUNTERS} >counted', "sh"]
    command = [ROOT / "launch" / "run_hosts.py", BIN / "shoal", "bench", *CONFIG, *flags]
    with tempfile.TemporaryDirectory() as folder:
        words = [*hosts, *then_count, *command, f"--rounds={rounds}", "--json"]
        result = json.loads(subprocess.check_output(words, cwd=folder))
        return result, sum(map(int, (Path(folder) / "counted").read_text().split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to shoal bench.")
    parser.add_argument("--rate", default="200mbit")
    options, flags = parser.parse_known_args()
    (_, fewer), (result, more) = (bench(options.rate, rounds, flags) for rounds in (1, 3))
    # Each round is run twice: with overlap, and with each exchange alone.
    on_link = (more - fewer) / (2 * 2 * STEPS_IN_A_ROUND)
    plan = shoal("plan", *CONFIG, *flags, "--ranks=4", "--ranks-per-node=2")
    planned = sum(rank["bytes_between_nodes"] for rank in plan["ranks"])
    counted = result["bytes_between_nodes"] * result["ranks"]
    print_header("Link", "Step, ms", "Planned, MB", "Counted, MB", "On the link, MB")
    print_row(options.rate, result["step_ms"], planned / 1e6, counted / 1e6, on_link / 1e6)


if __name__ == "__main__":
    main()

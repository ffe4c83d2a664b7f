"""Starts the package's `shoal` program. It stands apart so that no command waits for an import."""

import os
import sys


def main() -> None:
    packages = os.path.dirname(os.path.dirname(__file__))
    os.execv(os.path.join(packages, "shoal", "_native", "bin", "shoal"), ["shoal", *sys.argv[1:]])

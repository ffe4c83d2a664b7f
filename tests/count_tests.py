"""Adds up JUnit reports from GoogleTest and pytest, and exits 1 if anything failed."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

Outcome = Literal["passed", "failed", "skipped"]


def outcome_of(case: ElementTree.Element) -> Outcome:
    children = {child.tag for child in case}
    if children & {"failure", "error"}:
        return "failed"
    if "skipped" in children or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def read_suite(report: Path, exit_status: int) -> Iterator[tuple[str, Outcome]]:
    """Yields each test's name and outcome. A failure that no test accounts for counts as one."""
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        cases = []
    for case in cases:
        yield f"{report.stem}: {case.get('classname')}.{case.get('name')}", outcome_of(case)
    if not cases:
        yield f"{report.stem}: exit status {exit_status}, and no test reported", "failed"
    elif exit_status != 0 and "failed" not in map(outcome_of, cases):
        yield f"{report.stem}: exit status {exit_status} outside any test", "failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.xml for each suite")
    parser.add_argument("suites", nargs="+", metavar="NAME=EXIT_STATUS")
    args = parser.parse_args()

    counts: dict[Outcome, int] = {"passed": 0, "failed": 0, "skipped": 0}
    for suite in args.suites:
        name, _, exit_status = suite.rpartition("=")
        for test, outcome in read_suite(args.folder / f"{name}.xml", int(exit_status)):
            counts[outcome] += 1
            if outcome == "failed":
                print(f"FAILED {test}")
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

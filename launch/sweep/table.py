"""A sweep as Markdown that also reads well as plain text."""

from sweep.results import MODES, Point, Sweep

HEADER = (
    *("Ranks", "Batch", "Step ms", "Samples/s", "Efficiency"),
    *("Compute ms", "Exchange ms", "Waiting ms", "Sent MB"),
)
LEGEND = """\
Efficiency is samples/s for each rank, over that of the fewest ranks that ran. Compute, exchange and
waiting are means over ranks, timed with nothing overlapping, so their sum may exceed the step.
Sent is what a rank sends to the others in a step."""


def cells(sweep: Sweep, point: Point) -> list[str]:
    bench = point.bench
    if bench is None:
        return [str(point.ranks), "", "failed"] + [""] * (len(HEADER) - 3)
    return [
        str(point.ranks),
        str(bench.batch),
        f"{bench.step_ms:.2f}",
        f"{bench.samples_per_s:,.0f}",
        f"{sweep.efficiency(point):.0%}",
        *(f"{part:.2f}" for part in bench.parts_ms()),
        f"{bench.exchanged_bytes / 1e6:.2f}",
    ]


def grid(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.rjust, row, widths)) + " |" for row in [rows[0], rule, *rows[1:]]
    )


def format_table(sweep: Sweep) -> str:
    blocks = [f"# Scaling of {sweep.config}", f"On {sweep.where}, from {sweep.started}."]
    hardware = dict.fromkeys(point.bench.hardware for point in sweep.points if point.bench)
    if hardware:
        blocks.append(f"Each rank: {' or '.join(hardware)}.")
    if len(hardware) > 1:
        blocks.append(
            "The ranks differ between points, which distorts the efficiency. On CPUs,"
            " --cores-per-rank makes them alike."
        )
    if not sweep.complete:
        blocks.append("The sweep was stopped before its end.")
    for mode in sweep.modes():
        points = [point for point in sweep.points if point.mode == mode]
        blocks.append(f"## {mode.capitalize()} scaling: {MODES[mode]}")
        blocks.append(grid([list(HEADER), *(cells(sweep, point) for point in points)]))
        blocks += [f"Failed on {point.ranks}: {point.error}" for point in points if point.error]
    return "\n\n".join([*blocks, LEGEND]) + "\n"

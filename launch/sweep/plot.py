"""A sweep as a picture: a row for each mode, with throughput, efficiency and the step's parts."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter

from sweep.results import MODES, PARTS, Bench, Sweep

COLOURS = ("#0072b2", "#e69f00", "#bbbbbb")


def rank_axis(axes: Axes, ranks: list[int]) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(ranks) / 1.2, max(ranks) * 1.2)
    axes.set_xticks(ranks, map(str, ranks))
    axes.xaxis.set_minor_locator(NullLocator())


def draw_throughput(axes: Axes, measured: dict[int, Bench]) -> None:
    fewest, base = next(iter(measured.items()))
    ideal = [base.samples_per_s * ranks / fewest for ranks in measured]
    rates = [bench.samples_per_s for bench in measured.values()]
    axes.plot(list(measured), ideal, "--", color="grey", label="ideal")
    axes.plot(list(measured), rates, "o-", color=COLOURS[0], label="measured")
    axes.set_ylim(bottom=0)
    axes.set_ylabel("samples/s")
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.legend()


def draw_efficiency(axes: Axes, efficiency: dict[int, float]) -> None:
    axes.axhline(1, linestyle="--", color="grey")
    axes.plot(list(efficiency), list(efficiency.values()), "o-", color=COLOURS[0])
    axes.set_ylim(0, 1.1 * max(efficiency.values()))
    axes.set_ylabel("efficiency")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_parts(axes: Axes, ranks: list[int], measured: dict[int, Bench]) -> None:
    places = [ranks.index(count) for count in measured]
    benches = list(measured.values())
    for i, (part, colour) in enumerate(zip(PARTS, COLOURS, strict=True)):
        heights = [bench.parts_ms()[i] for bench in benches]
        below = [sum(bench.parts_ms()[:i]) for bench in benches]
        axes.bar(places, heights, 0.6, below, color=colour, label=part)
    axes.plot(places, [bench.step_ms for bench in benches], "kD", label="step, with overlap")
    axes.set_xlim(-0.6, len(ranks) - 0.4)
    axes.set_xticks(range(len(ranks)), [f"{n}" if n in measured else f"{n}\nfailed" for n in ranks])
    axes.set_ylim(0, 1.1 * max(max(bench.serial_step_ms, bench.step_ms) for bench in benches))
    axes.set_ylabel("ms a step")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def draw(sweep: Sweep) -> Figure:
    """Needs at least one point that was measured."""
    modes = [mode for mode in sweep.modes() if sweep.measured(mode)]
    figure = Figure(figsize=(13, 3.6 * len(modes) + 0.4), layout="constrained")
    figure.suptitle(f"{Path(sweep.config).name} on {sweep.where}", parse_math=False)
    for mode, row in zip(modes, figure.subplots(len(modes), 3, squeeze=False), strict=True):
        points = [point for point in sweep.points if point.mode == mode]
        ranks = [point.ranks for point in points]
        draw_throughput(row[0], sweep.measured(mode))
        draw_efficiency(row[1], {p.ranks: value for p in points if (value := sweep.efficiency(p))})
        draw_parts(row[2], ranks, sweep.measured(mode))
        row[1].set_title(f"{mode.capitalize()} scaling: {MODES[mode]}")
        for axes in row[:2]:
            rank_axis(axes, ranks)
        for axes in row:
            axes.set_xlabel("ranks")
    return figure

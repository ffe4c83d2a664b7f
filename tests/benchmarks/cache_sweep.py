#!/usr/bin/env python3
"""Times the step with every table cached, for several cache sizes and both kinds of synthetic ids.

Tables on the device, and in host memory without a cache, are timed beside them.
The JSON holds what `shoal bench` printed for each point. With --plot, an existing JSON is drawn.
"""

import argparse
import json
from pathlib import Path

from harness import ROOT, print_header, print_row, shoal

COLOURS = {"zipf": "#0072b2", "uniform": "#e69f00"}
UNCACHED = {"device": "--", "host": ":"}  # Each placement with the style of its line.


def bench(args, ids, placement, fraction=None):
    keys = {"data.synthetic.ids": ids, "table_defaults.placement": placement}
    if fraction is not None:
        keys["table_defaults.cache_fraction"] = fraction
    flags = [f"--set={key}={value}" for key, value in keys.items()]
    result = shoal("bench", args.config, f"--rounds={args.rounds}", *flags)
    return {"ids": ids, "placement": placement, "cache_fraction": fraction, **result}


def traffic_cells(result):
    """Hits, megabytes on the bus and waiting, as far as the placement has them."""
    traffic = result["host_tables"]
    if not traffic:
        return "", "", ""
    megabytes = (traffic["bus_read_bytes"] + traffic["bus_written_bytes"]) / 1e6
    hits = "" if traffic["hit_rate"] is None else f"{traffic['hit_rate']:.1%}"
    return hits, megabytes, traffic["wait_ms"]


def plot(points, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, ScalarFormatter

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shoal"})
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for ids, colour in COLOURS.items():
        own = [p for p in points if p["ids"] == ids]
        steps = {p["cache_fraction"]: p["step_ms"] for p in own if p["placement"] == "cached"}
        axes.plot(list(steps), list(steps.values()), "o-", color=colour, label=f"{ids}, cached")
        for placement, style in UNCACHED.items():
            [step] = (p["step_ms"] for p in own if p["placement"] == placement)
            axes.axhline(step, linestyle=style, color=colour, label=f"{ids}, on the {placement}")
    axes.set(xscale="log", yscale="log", xlabel="cache_fraction", ylabel="ms a step")
    axes.set_title(points[0]["hardware"])
    axes.set_xticks(list(steps), [f"{fraction:g}" for fraction in steps])
    axes.set_yticks([tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick < axes.get_ylim()[1]])
    axes.yaxis.set_major_formatter(ScalarFormatter())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--plot", type=Path, help="an .svg or .png file to draw")
    parser.add_argument("--config", default=ROOT / "configs/bench/dcnv2.yaml")
    parser.add_argument("--fractions", default="0.01,0.03,0.1,0.3,0.6")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.plot:
        plot(json.loads(args.json.read_text()), args.plot)
        return
    print_header("Ids", "Cache", "Step, ms", "Hits", "Bus, MB", "Waiting, ms")
    points = []
    for ids in COLOURS:
        caches = [("cached", float(fraction)) for fraction in args.fractions.split(",")]
        for placement, fraction in [*((each, None) for each in UNCACHED), *caches]:
            point = bench(args, ids, placement, fraction)
            points.append(point)
            print_row(ids, fraction or placement, point["step_ms"], *traffic_cells(point))
            args.json.write_text(json.dumps(points, indent=1))


if __name__ == "__main__":
    main()

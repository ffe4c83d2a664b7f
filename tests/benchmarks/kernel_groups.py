"""Profiles the step, and prints each group of kernels beside its bound, in µs."""

import argparse
import re
from collections import Counter

from harness import ROOT, print_header, print_row, shoal

COLUMNS = {
    "`dcnv2`": ("dcnv2", "bf16"),
    "`dcnv2` in FP8": ("dcnv2", "fp8"),
    "`dlrm`": ("dlrm", "bf16"),
}
# A kernel joins the first group whose pattern is found in "PHASE: NAME".
GROUPS = {
    "Copying the batch, and the id check": ": (Copy|ResolveIds)",
    "Sort": "GroupByRow",
    "Lookup": "Lookup",
    "Products with `CrossForward`": r"\+ CrossForward",
    "Products with `CrossBackward`": r"\+ CrossBackward",
    "Dot interaction, both ways": ": Dot",
    "Products with `ReluBackward`": r"\+ ReluBackward",
    "Weight gradients": "^weight gradients: .*Gemm",
    "Other products": "Gemm",
    "Separate FP8 casts": ": Cast|to FP8",
    "Row update, with the sums of hot rows": "UpdateRows|SumLongRuns",
    "Dense update": "UpdateDense",
    "Loss, bias sums and the rest": "",
}
ALL = "All kernels"


def cells_by_group(profile):
    times, bounds = Counter(), Counter()
    for phase in profile["phases"]:
        for kernel in phase["kernels"]:
            label = f"{phase['name']}: {kernel['name']}"
            group = next(name for name, pattern in GROUPS.items() if re.search(pattern, label))
            for name in (group, ALL):
                times[name] += 1000 * kernel["ms"]
                bounds[name] += 1000 * kernel["bound_ms"]
    return {name: f"{times[name]:,.0f} / {bounds[name]:,.0f}" for name in times}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    profiles = []
    for model, precision in COLUMNS.values():
        config = ROOT / "configs" / "bench" / f"{model}.yaml"
        result = shoal("bench", config, "--profile", f"--set=model.precision={precision}")
        profiles.append(result["profile"])
    columns = [cells_by_group(profile) for profile in profiles]
    print_header("Kernels", *COLUMNS)
    for name in (*GROUPS, ALL):
        print_row(name, *(column.get(name, "") for column in columns))
    rates = {}
    for profile in profiles:
        rates |= profile["flops_per_s"]
    products = ", ".join(f"{rate / 1e12:,.0f} in {kind}" for kind, rate in rates.items())
    print(f"\nIt copied {profiles[0]['bytes_per_s'] / 1e12:.2f} TB/s. TFLOP/s: {products}.")


if __name__ == "__main__":
    main()

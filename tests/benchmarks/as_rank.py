"""Times the slowest rank of MLPerf's model on one device, for 8 and for 128 ranks."""

import argparse

from harness import ROOT, print_header, print_row, shoal

CONFIG = ROOT / "configs" / "bench" / "mlperf.yaml"
BATCHES = {8: 55296, 128: 135168}
TIMES = {
    "step_ms": "Step, ms",
    "host_ms": "Host, ms",
    "predicted_work_ms": "Planner's step, ms",
    "modelled_transfers_ms": "Modelled transfers, ms",
    "projected_step_ms": "Projection, ms",
}
BYTES = {
    "bytes_inside_node": "Sent in the node, MB",
    "bytes_between_nodes": "Between nodes, MB",
    "vector_bytes_between_nodes": "of which vectors",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to shoal bench.")
    flags = parser.parse_known_args()[1]
    print_header("Ranks", "Batch", "Slowest rank", *TIMES.values(), *BYTES.values())
    for ranks, batch in BATCHES.items():
        choice = f"--as-rank=slowest/{ranks}", f"--set=train.batch={batch}"
        result = shoal("bench", CONFIG, *choice, *flags)
        figures = [result[key] for key in TIMES] + [result[key] / 1e6 for key in BYTES]
        print_row(ranks, result["batch"], result["as_rank"], *figures)
    print(f"\nOn {result['hardware']}.")


if __name__ == "__main__":
    main()

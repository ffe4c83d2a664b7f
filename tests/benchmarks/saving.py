"""Times how long training waits for checkpoints, with checkpoint.background off and on."""

import argparse
import json
import tempfile
from pathlib import Path

from harness import ROOT, print_header, print_row, shoal


def measure(config: Path, flags: list[str], saves: int, parent: Path | None) -> list[object]:
    """The figures of one run, in which `saves` come due, the final one included."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        result = shoal("train", config, "--set=output=run", *flags, cwd=folder)
        log = (Path(folder) / "run" / "metrics.jsonl").read_text().splitlines()
    written = [line for line in map(json.loads, log) if line["event"] == "checkpoint"]
    seconds = result["seconds"]
    return [
        result["hardware"],
        result["last_save"]["bytes"] / 1e9,
        f"{len(written)} of {saves}",
        written[0]["waited_seconds"],
        seconds["checkpoints"] / saves,
        seconds["checkpoints"],
        seconds["total"] - seconds["setup"],
        result["state_digest"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to shoal train.")
    parser.add_argument("--config", default=ROOT / "configs/bench/dcnv2.yaml", type=Path)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--every", type=int, default=1000, help="the steps between saves")
    parser.add_argument("--saves", type=int, default=20, help="how many come due")
    parser.add_argument("--folder", type=Path, help="on the disk to write to")
    args, flags = parser.parse_known_args()
    keys = [
        f"device={args.device}",
        f"data.synthetic.records={2**40}",
        f"train.max_steps={args.every * args.saves}",
        f"checkpoint.every_steps={args.every}",
        "checkpoint.keep=1",
    ]
    waits = "Wait for the first, s", "Wait per due save, s", "Wait in all, s"
    print_header("Background", "Hardware", "GB", "Saves", *waits, "Run, s", "Digest")
    for background in ("false", "true"):
        chosen = [f"--set={key}" for key in (*keys, f"checkpoint.background={background}")]
        figures = measure(args.config.resolve(), chosen + flags, args.saves, args.folder)
        print_row(background, *figures)


if __name__ == "__main__":
    main()

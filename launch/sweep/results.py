"""What a sweep measures, and scaling.json, in which it is stored."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from launcher import UsageError

VERSION = 1
MODES = {"strong": "the global batch is fixed", "weak": "each rank's batch is fixed"}
PARTS = ("compute", "exchange", "waiting")


@dataclass(frozen=True)
class Bench:
    """The keys of `shoal bench --json` that a sweep keeps."""

    device: str
    hardware: str
    precision: str
    batch: int
    step_ms: float
    fastest_step_ms: float
    slowest_step_ms: float
    samples_per_s: float
    compute_ms: float
    exchange_ms: float
    waiting_ms: float
    serial_step_ms: float
    exchanged_bytes: float
    peak_device_bytes: int

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Bench":
        return cls(**{key.name: values[key.name] for key in fields(cls)})

    def parts_ms(self) -> tuple[float, float, float]:
        return self.compute_ms, self.exchange_ms, self.waiting_ms


@dataclass(frozen=True)
class Point:
    """Has either `bench` or `error`."""

    mode: str
    ranks: int
    command: list[str]
    bench: Bench | None = None
    error: str | None = None


@dataclass
class Sweep:
    config: str
    started: str
    where: str
    points: list[Point] = field(default_factory=list)
    complete: bool = False

    def modes(self) -> list[str]:
        return [mode for mode in MODES if any(point.mode == mode for point in self.points)]

    def measured(self, mode: str) -> dict[int, Bench]:
        """By ranks, fewest first."""
        points = sorted(self.points, key=lambda point: point.ranks)
        return {point.ranks: point.bench for point in points if point.mode == mode and point.bench}

    def efficiency(self, point: Point) -> float | None:
        """Samples a second for each rank, over that of the fewest ranks that ran."""
        if point.bench is None:
            return None
        ranks, base = next(iter(self.measured(point.mode).items()))
        return (point.bench.samples_per_s / point.ranks) / (base.samples_per_s / ranks)

    def to_json(self) -> str:
        points = [asdict(point) | {"efficiency": self.efficiency(point)} for point in self.points]
        stored = {"scaling_version": VERSION, **asdict(self), "points": points}
        return json.dumps(stored, indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Sweep":
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["scaling_version"] != VERSION:
                raise UsageError(
                    f"{path} has version {stored['scaling_version']}, and this script reads"
                    f" {VERSION}; use the Shoal that wrote it"
                )
            sweep = cls(stored["config"], stored["started"], stored["where"])
            sweep.complete = stored["complete"]
            for point in stored["points"]:
                bench = point["bench"] and Bench.from_json(point["bench"])
                sweep.points.append(
                    Point(point["mode"], point["ranks"], point["command"], bench, point["error"])
                )
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not the scaling.json of a sweep: {error!r}") from None
        return sweep

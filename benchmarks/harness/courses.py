"""Benchmarks that go through the command line alone: `learn`, then `evaluate` or requests."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from harness.commands import everseg_json, run_everseg

Figures = dict[str, Any]


@dataclass(frozen=True)
class Course:
    data: Path
    work: Path
    seed: int

    def registry(self, name: str) -> Path:
        return self.work / f"{name}-{self.seed}"

    def learn(self, name: str, *arguments: object, step: str = "") -> Figures:
        """What it cost. A step that the work folder has from an earlier run is not run again."""
        record = self.work / f"{name}-{self.seed}{step and '-'}{step}.json"
        if not record.exists():
            options = [*arguments, "--registry", self.registry(name), "--seed", self.seed]
            run = run_everseg("learn", *map(str, options))
            if run.exit_code:
                raise RuntimeError(run.stderr)
            cost = {"seconds": run.seconds, "cpu_seconds": run.cpu_seconds, "peak_mb": run.peak_mb}
            record.write_text(json.dumps(cost))
        return dict(json.loads(record.read_text()))

    def evaluate(self, name: str, *arguments: object) -> dict[str, Figures]:
        """By class, with its kind of head."""
        where = "--registry", self.registry(name)
        heads = {
            one["name"]: one["card"]["head_kind"]
            for one in everseg_json("classes", *where)["classes"]
        }
        return {
            label: {"head": heads[label], **{k: v for k, v in score.items() if v is not None}}
            for label, score in everseg_json("evaluate", *arguments, *where)["classes"].items()
        }


def time_ratio(
    ours: Callable[[Path], object], base: Callable[[Path], object], photos: Sequence[Path]
) -> float:
    """The median over the photos of one request's CPU time over the other's, taken in turns."""

    def seconds(ask: Callable[[Path], object], photo: Path) -> float:
        started = time.process_time()
        ask(photo)
        return time.process_time() - started

    return median([seconds(ours, one) / seconds(base, one) for one in (photos[0], *photos)][1:])


def run_courses(description: str, rows: Mapping[str, Callable[[Course], Figures]]) -> None:
    """Prints a line of JSON for each row and seed."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=rows, help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--work", type=Path, help="keep the registries here, and reuse them")
    given = parser.parse_args()
    # Each row has a process of its own, so that no row's memory hides that of the next `learn`.
    pool = ProcessPoolExecutor(1, max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as scratch:
        (work := given.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for row in given.row or rows:
            for seed in given.seeds:
                figures = pool.submit(rows[row], Course(given.data, work, seed)).result()
                text = json.dumps({row: figures, "seed": seed})
                rounded = json.loads(text, parse_float=lambda number: round(float(number), 2))
                print(json.dumps(rounded), flush=True)

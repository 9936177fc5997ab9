"""How long one edit takes among 10,000 examples, over the same among 10.

    python benchmarks/examples.py [--json]

An edit is what the console sends: a photo is added, and then labelled. The two sides take turns.
"""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from timeit import timeit

from harness.load import paired_ratio
from harness.report import machine, show

from everseg_registry.blobs import digest_of
from everseg_registry.examples.model import StoredExample
from everseg_registry.registry import Registry
from everseg_training.creation import create_registry

SIZES = {"few": 10, "many": 10_000}
EDITS = 200


def fill(registry: Registry, name: str, count: int) -> None:
    contents = {digest_of(data): data for data in (b"%d" % n for n in range(count))}
    batch = [StoredExample(photo=photo, name="a.jpg", kind="negative") for photo in contents]
    registry.examples(name).add_batch(lambda _: batch, contents, datetime.now(UTC))


def edit(registry: Registry, name: str, turn: int) -> None:
    added = registry.examples(name).add(f"{name} {turn}".encode(), "b.jpg")
    registry.examples(name).label(added.photo, added.version, "positive", None, correction=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    given, clock = parser.parse_args(), {name: [] for name in SIZES}
    with tempfile.TemporaryDirectory() as work:
        registry = create_registry(Path(work, "registry"), refiner="none")
        for name, count in SIZES.items():
            fill(registry, name, count)
        for turn in range(EDITS):
            for name, times in clock.items():
                times.append(timeit(lambda: edit(registry, name, turn), number=1))  # noqa: B023
    milliseconds = {name: round(1000 * median(times), 1) for name, times in clock.items()}
    ratio = paired_ratio(clock["many"], clock["few"])
    show({"machine": machine(), "many_over_few": ratio, "p50_ms": milliseconds}, given.json)


if __name__ == "__main__":
    main()

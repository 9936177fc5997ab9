"""Images a second under load: everseg's servers against LitServe's, in turns."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everseg_core.answers import Segmentation
from everseg_training.progress import say
from harness import servers
from harness.load import Burst, latencies, rate, send
from harness.servers import Server


@dataclass(frozen=True)
class Runner:
    server: Server
    clients: int
    """Enough to keep it busy."""

    def run(self, photos: Sequence[bytes]) -> Burst:
        return send(self.server, photos, self.clients)

    def warm_up(self, photos: Sequence[bytes]) -> None:
        self.run(photos[: self.clients])


@dataclass(frozen=True)
class Tuned:
    runner: Runner
    tried: dict[str, float]
    """Images a second, at each setting."""


@contextmanager
def best_litserve(
    registry: Path,
    device: str,
    settings: Iterable[tuple[int, int]],
    photos: Sequence[bytes],
    model: str = "cascade",
) -> Iterator[Tuned]:
    """Try each pair of workers and batch size, and keep the fastest running."""
    tried: dict[str, float] = {}
    with ExitStack() as kept:
        for workers, batch in settings:
            with ExitStack() as prediction:
                server = servers.litserve(model, registry, device, workers, batch)
                runner = Runner(prediction.enter_context(server), workers * max(batch, 2))
                send(runner.server, photos[: 2 * workers], 2 * workers)
                speed = rate([runner.run(photos)])
                say(f"{runner.server.name}: {speed:.2f} images a second")
                if speed > max(tried.values(), default=0):
                    best = runner
                    kept.close()
                    kept.enter_context(prediction.pop_all())
                tried[runner.server.name] = round(speed, 2)
        yield Tuned(best, tried)


def race(
    runners: Mapping[str, Runner], photos: Sequence[bytes], rounds: int
) -> dict[str, list[Burst]]:
    """All get the same photos in each round, so that a slow minute slows them alike."""
    bursts: dict[str, list[Burst]] = {key: [] for key in runners}
    for turn in range(rounds):
        for key, runner in runners.items():
            bursts[key].append(runner.run(photos[turn::rounds]))
    return bursts


def describe(runner: Runner, bursts: Sequence[Burst]) -> dict[str, Any]:
    return {
        "server": runner.server.name,
        "images_a_second": round(rate(bursts), 2),
        "clients": runner.clients,
        "memory_mb": runner.server.memory_mb(),
        **latencies([reply for burst in bursts for reply in burst.replies]),
    }


def agreement(ours: Sequence[Burst], theirs: Sequence[Burst]) -> dict[str, float]:
    """How alike two servers' answers to the same photos are."""
    first, second = (
        [Segmentation.model_validate(json.loads(r.body)) for b in bursts for r in b.replies]
        for bursts in (ours, theirs)
    )
    same, gaps = [], [0.0]
    for one, other in zip(first, second, strict=True):
        same.append((one.label_map() == other.label_map()).mean())
        scores = {segment.label: segment.score for segment in other.segments}
        gaps += [abs(s.score - scores[s.label]) for s in one.segments if s.label in scores]
    summary = {
        "same_pixels": sum(same) / len(same),
        "worst_photo": min(same),
        "score_gap": max(gaps),
    }
    return {name: round(float(value), 5) for name, value in summary.items()}

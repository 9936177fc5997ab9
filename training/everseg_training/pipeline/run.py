"""The stages of `learn`, in order."""

from collections.abc import Callable
from pathlib import Path

from everseg_cascade.networks.hardware import Hardware
from everseg_registry.examples.forgetting import finish_forgetting
from everseg_registry.learn_report import Learning
from everseg_registry.pending import PendingRelease
from everseg_registry.scratch import scratch_folder
from everseg_registry.snapshot import Snapshot
from everseg_training.blas import one_blas_thread
from everseg_training.inputs import Request
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.fit import fit_each
from everseg_training.pipeline.gate import examples_to_score, gate, without_failing_batches
from everseg_training.pipeline.keep import keep, unless_forgotten
from everseg_training.pipeline.plan import plan
from everseg_training.pipeline.publish import pending, publish, stored
from everseg_training.pipeline.report import report
from everseg_training.pipeline.rivals import contested_pixels


def learn(request: Request, snapshot: Snapshot, hardware: Hardware, folder: Path) -> Learning:
    """Train the requested classes and publish them. Class files are written into `folder`."""
    registry, options = snapshot.registry, request.options
    trained = train(request, snapshot, hardware, folder)
    return publish(stored(trained, registry, options), registry, options)


@one_blas_thread()
def train(
    request: Request,
    snapshot: Snapshot,
    hardware: Hardware,
    folder: Path,
    progress: Callable[[float], None] = lambda _: None,
) -> PendingRelease:
    """Run every stage except publishing, which a job's worker does. `progress` gets 0 to 1."""
    options, networks = request.options, Networks(snapshot, hardware)
    if options.method == "kbk":
        from everseg_training.learners.kbk.learning import train_tagger  # imports torch

        return train_tagger(request, snapshot, networks.engine, folder)
    if snapshot.release is not None:
        finish_forgetting(snapshot.registry)
    with scratch_folder() as scratch:
        plans = plan(request, snapshot, networks.refiner)
        kept = [keep(one, request, snapshot, scratch) for one in plans]
        standards = [examples_to_score(one, options, snapshot, scratch) for one in kept]
        with unless_forgotten(standards, request, snapshot):
            kept = [without_failing_batches(one, networks) for one in kept]
            candidates = fit_each(kept, networks, progress)
            decisions = [
                gate(one, standard, candidate, networks, force=options.force)
                for one, standard, candidate in zip(kept, standards, candidates, strict=True)
            ]
            learning = report(decisions, contested_pixels(decisions, networks), options, networks)
            return pending(decisions, learning, options, snapshot, folder)

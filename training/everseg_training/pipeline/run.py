"""The stages of `learn`, in order."""

from collections.abc import Callable
from pathlib import Path

from everseg_registry.examples.forgetting import finish_forgetting
from everseg_registry.learn_report import Learning
from everseg_registry.pending import PendingRelease
from everseg_registry.scratch import scratch_folder
from everseg_training.blas import one_blas_thread
from everseg_training.inputs import Request
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.fit import fit_each
from everseg_training.pipeline.gate import gate, held_to, screened
from everseg_training.pipeline.keep import keep, unless_forgotten
from everseg_training.pipeline.plan import plan
from everseg_training.pipeline.publish import publish, stored
from everseg_training.pipeline.report import report


def learn(request: Request, networks: Networks, folder: Path) -> Learning:
    """Class files are written into `folder`."""
    registry, options = networks.registry, request.options
    return publish(stored(train(request, networks, folder), registry, options), registry, options)


@one_blas_thread()
def train(
    request: Request,
    networks: Networks,
    folder: Path,
    progress: Callable[[float], None] = lambda _: None,
) -> PendingRelease:
    """All but publishing, which a job leaves to its worker. `progress` is told the share done."""
    if request.options.method == "kbk":
        from everseg_training.learners.kbk.learning import train_tagger  # imports torch

        return train_tagger(request, networks, folder)
    if networks.release is not None:
        finish_forgetting(networks.registry)
    with scratch_folder() as scratch:
        plans = plan(request, networks)
        kept = [keep(one, request, networks, scratch) for one in plans]
        standards = [held_to(one, request.options, networks, scratch) for one in kept]
        with unless_forgotten(standards, request, networks):
            kept = [screened(one, networks) for one in kept]
            candidates = fit_each(kept, networks, progress)
            decisions = [
                gate(one, standard, new.learned, networks, force=request.options.force)
                for one, standard, new in zip(kept, standards, candidates, strict=True)
            ]
            return report(request, kept, candidates, decisions, networks, folder)

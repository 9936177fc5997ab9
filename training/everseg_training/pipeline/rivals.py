"""Which live classes the candidates would take pixels from, or lose pixels to."""

from collections.abc import Sequence

from everseg_training.cascades import member_of
from everseg_training.evaluation.held_out import asked_detail
from everseg_training.feedback.advice import warn_of_disturbance
from everseg_training.feedback.contested import Contested, measure_contested
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.gate import Decision
from everseg_training.progress import say


def contested_pixels(decisions: Sequence[Decision], networks: Networks) -> list[Contested]:
    """The contested pixels for each decision. Any that are found are printed as warnings."""
    if networks.live is None:
        return [Contested([], []) for _ in decisions]
    members = [
        member_of(
            one.candidate.file,
            one.kept.plan.class_id,
            networks.engine,
            one.kept.plan.placement.layer,
        )
        for one in decisions
    ]
    estimated, found = estimate_disturbance(networks.live, members), []
    for one, member in zip(decisions, members, strict=True):
        photos, detail = one.kept.examples.masked, asked_detail(one.kept.examples)
        measured, loses_to = measure_contested(networks.live, member, photos, detail)
        takes_from = sorted(estimated[member.name] + measured, key=lambda loser: -loser.share)
        if takes_from or loses_to:
            say(warn_of_disturbance(member.name, takes_from, loses_to))
        found.append(Contested(takes_from, loses_to))
    return found

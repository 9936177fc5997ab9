"""One class's mask as separate objects: propose, rank, and keep the best that do not overlap."""

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.claims import Verdict
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.masks.objects import Detection, Found
from everseg_cascade.masks.parts import MAX_PARTS, parts_of
from everseg_cascade.masks.proposals import propose, suppress_overlaps
from everseg_cascade.masks.upsample import upsample_alone
from everseg_cascade.networks.refiner import Decoders


def find_instances(
    verdict: Verdict,
    logits: Floats,
    decoder: Decoders,
    ranker: SharedRanker,
) -> Found:
    """`logits` are the class's, on `MASK_GRID`."""
    member, size = verdict.claim.member, decoder.size
    if (proposals := propose(logits, decoder, size.width / size.height)) is None:
        return Found(member, [])
    scores = ranker.scores(proposals.inputs)
    if own := member.file.ranker():
        scores = own.scores(proposals.inputs, scores)
    found = [
        Detection(
            upsample_alone(proposals.logits[i], size).crop(), verdict.confidence * float(scores[i])
        )
        for i in suppress_overlaps(scores, proposals.nesting)
    ]
    return Found(
        member,
        found,
        len(parts_of(logits > 0, MAX_PARTS + 1)) > MAX_PARTS,
        verdict.confidence * float(ranker.min_confidence[0]),
    )

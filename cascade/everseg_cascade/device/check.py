"""Checking the device's patch stage against the host's, on the same features."""

import numpy as np

from everseg_cascade.device.passes import DevicePass
from everseg_cascade.patch_stage import HostPass

MAX_SCORE_GAP = 0.01
MIN_SAME_PIXELS = 0.99
"""The share of patches on which the device's and the host's masks must agree."""


def difference_from_host(device: DevicePass) -> str | None:
    """Describe how the device's scores, masks, support or confidence differ, or return None."""
    stage, host = device.stage, HostPass(device.stage, device.features())
    gaps, scores = [device.scores() - host.scores()], device.scores()
    slotted = {stage.members[row]: row for row in device.slots.rows if stage.members[row].has_head}
    for layer in {member.layer for member in slotted}:
        every = {member: scores[row] for member, row in slotted.items() if member.layer == layer}
        gaps.append(device.support(every) - host.support(every))
        heads = [member for member in every if device.has_tabled_head(member)]
        ours, theirs = device.logits(heads), host.logits(heads)
        if heads and np.equal(np.greater(ours, 0), np.greater(theirs, 0)).mean() < MIN_SAME_PIXELS:
            return "its masks differ from the host's"
        rivals = {m: score for m, score in every.items() if score > m.file.card.threshold}
        if logits := {m: one for m, one in zip(heads, theirs, strict=True) if m in rivals}:
            sure, expected = (side.confidence(rivals, logits) for side in (device, host))
            gaps.append(np.array([sure[member] - expected[member] for member in logits]))
    is_close = all((np.abs(gap) <= MAX_SCORE_GAP).all() for gap in gaps)
    return None if is_close else "its scores differ from the host's"

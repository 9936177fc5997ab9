"""A release's KBK tagger, answering from the same backbone pass as its other classes."""

from typing import Self

from everseg_cascade.features import Features
from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_cascade.taggers.kbk.network import KbkNetwork
from everseg_cascade.taggers.kbk.regions import REGIONS, pool_regions
from everseg_cascade.taggers.tagging import explained, listed
from everseg_core.answers import Tag
from everseg_core.arrays import Floats
from everseg_core.options import TagOptions

THRESHOLD = 0.8
"""The probability above which a class is present, from the paper."""


class KbkTagger:
    def __init__(self, file: KbkFile) -> None:
        self._network = KbkNetwork(file)
        self._rows = {name: row for row, name in enumerate(file.card.names)}
        self.version = file.card.version
        self.classes = file.card.names

    @classmethod
    def load(cls, data: bytes, identity: str) -> Self:
        return cls(KbkFile.from_bytes(data, identity))

    def tags(self, features: Features, named: set[str], options: TagOptions) -> list[Tag]:
        regions = pool_regions(features)
        prediction = self._network.predict(regions.tokens[None])
        [probabilities], [attention] = prediction.probabilities, prediction.attention
        asked = [one for one in (options.threshold, options.min_confidence) if one is not None]
        level = max(asked, default=THRESHOLD)
        tags = [
            Tag(label=name, score=p, confidence=p, present=p > level)
            for name, p in zip(self._rows, probabilities.tolist(), strict=True)
        ]

        def heat_of(name: str) -> Floats:
            """(patches,): the class's attention, scaled so that its peak is the probability."""
            row = self._rows[name]
            looked = regions.membership @ attention[row, :REGIONS]
            heat: Floats = looked / max(looked.max(), 1e-30) * probabilities[row]
            return heat

        return explained(listed(tags, named, options.top_k), heat_of, features.grid, options)

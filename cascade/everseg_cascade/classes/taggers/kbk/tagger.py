"""A release's KBK tagger, answering from the same backbone pass as its other classes."""

from collections.abc import Sequence

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.names import name_key
from everseg_cascade.classes.taggers.kbk.file import KbkFile
from everseg_cascade.classes.taggers.kbk.network import KbkNetwork
from everseg_cascade.classes.taggers.kbk.regions import REGIONS, pool_regions
from everseg_cascade.classes.taggers.tagging import explained, listed, spellings
from everseg_cascade.networks.features import Features
from everseg_cascade.options import TagOptions
from everseg_cascade.results import Tag

THRESHOLD = 0.8
"""The paper's."""


class KbkTagger:
    def __init__(self, file: KbkFile) -> None:
        self._network = KbkNetwork(file)
        self._rows = {name: row for row, name in enumerate(file.card.names)}
        self._names = {name_key(name): name for name in self._rows}

    @property
    def classes(self) -> list[str]:
        return list(self._rows)

    def named(self, classes: Sequence[str]) -> set[str]:
        return spellings(classes, self._names, "the KBK tagger")

    def tags(self, features: Features, named: set[str], options: TagOptions) -> list[Tag]:
        regions = pool_regions(features)
        prediction = self._network.predict(regions.tokens[None])
        [probabilities], [attention] = prediction.probabilities, prediction.attention
        level = THRESHOLD if options.threshold is None else options.threshold
        tags = [
            Tag(label=name, score=p, confidence=p, present=p > level)
            for name, p in zip(self._rows, probabilities.tolist(), strict=True)
        ]

        def heat_of(name: str) -> Floats:
            """Where the class looked, scaled so that the peak is its probability."""
            row = self._rows[name]
            looked = regions.membership @ attention[row, :REGIONS]
            heat: Floats = looked / max(looked.max(), 1e-30) * probabilities[row]
            return heat

        return explained(listed(tags, named, options.top_k), heat_of, features, options)

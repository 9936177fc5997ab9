"""What a step trains on, and the few examples that replay carries to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everseg_cascade.engine import Engine
from everseg_cascade.taggers.kbk.regions import pool_regions
from everseg_cascade.tensors import Tensors
from everseg_core.arrays import Floats, Halves, Ints
from everseg_datasets import Sample
from everseg_training.features import encode_files

ABSENT, PRESENT, UNLABELLED = 0, 1, -1

TagMatrix = NDArray[np.int8]
"""(images, classes), of the three values above."""


@dataclass(frozen=True, eq=False)
class TaggedTokens:
    tokens: Floats
    """(images, tokens, width + middle width)"""
    labels: TagMatrix

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, images: Ints) -> "TaggedTokens":
        return TaggedTokens(self.tokens[images], self.labels[images])

    def replay_tensors(self) -> Tensors:
        if not len(self):
            return {}
        return {"replay.tokens": self.tokens.astype(np.float16), "replay.labels": self.labels}


def labels_of(samples: Sequence[Sample], names: Sequence[str]) -> TagMatrix:
    def label(sample: Sample, name: str) -> int:
        if name in sample.present:
            return PRESENT
        return UNLABELLED if name in sample.unknown else ABSENT

    return np.array([[label(sample, name) for name in names] for sample in samples], np.int8)


def read_tokens(engine: Engine, paths: Sequence[Path], patches: int) -> Halves:
    encoded = encode_files(engine, paths, patches, "Features")
    return np.stack([pool_regions(features).tokens.astype(np.float16) for features in encoded])


def with_replay(new: TaggedTokens, previous: Tensors, known: int) -> TaggedTokens:
    """The step's examples, then the replayed ones, labelled for the old classes and the new.

    As in the paper, a replayed image counts as lacking the new classes.
    """
    labels = np.pad(new.labels, ((0, 0), (known, 0)), constant_values=UNLABELLED)
    if "replay.tokens" not in previous:
        return TaggedTokens(new.tokens, labels)
    added = ((0, 0), (0, new.labels.shape[1]))
    replayed = np.pad(previous["replay.labels"], added, constant_values=ABSENT)
    tokens = np.concatenate([new.tokens, previous["replay.tokens"]], dtype=np.float32)
    return TaggedTokens(tokens, np.concatenate([labels, replayed]))


def keep_for_replay(
    examples: TaggedTokens, new: TaggedTokens, count: int, rng: np.random.Generator
) -> TaggedTokens:
    """The examples to replay later: `count` images of each new class, and all earlier replays."""
    chosen = [rng.permutation(np.flatnonzero(column == PRESENT))[:count] for column in new.labels.T]
    return examples[np.unique(np.concatenate([*chosen, np.arange(len(new), len(examples))]))]

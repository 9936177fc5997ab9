"""Weight imprinting: new classes start at their images' common feature, not at random.

The paper trains for long enough to converge from a random start. A CPU cannot afford that.
"""

import numpy as np
import torch

from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import unit
from everseg_core.arrays import Floats
from everseg_training.learners.kbk.network import QUERY_GAIN, TrainableTagger
from everseg_training.learners.kbk.tokens import ABSENT, PRESENT, TaggedTokens
from everseg_training.learners.tagger.bags import Bags
from everseg_training.learners.tagger.fitting import discount_of, locate

_IMAGES = 300
"""The most positives, and the most negatives, used for each class."""
_QUERY_LENGTH = 1.5
_CLASSIFIER_LENGTH = 15.0
_CENTRE = 0.6
"""A class's bias starts at minus this share of its positives' mean logit."""


@torch.no_grad()
def imprint(
    tagger: TrainableTagger, new: TaggedTokens, reference: Reference, rng: np.random.Generator
) -> None:
    """Set the new classes' embeddings, classifiers and biases from `new`, labelled for them."""
    width, discount = tagger.shared.width, discount_of(reference)
    first = len(tagger.old["biases"])
    for row, labels in enumerate(new.labels.T):
        positives, negatives = (
            new.tokens[rng.permutation(np.flatnonzero(labels == kind))[:_IMAGES]]
            for kind in (PRESENT, ABSENT)
        )
        template = _template(positives[..., :width], negatives[..., :width])
        embedding = template * _QUERY_LENGTH * width**0.5 / QUERY_GAIN
        classifier = unit(discount @ template) * _CLASSIFIER_LENGTH / width**0.5
        tagger.new["embeddings"][row] = torch.from_numpy(embedding)
        tagger.new["classifiers"][row] = torch.from_numpy(classifier)
        logits, _ = tagger(torch.from_numpy(positives))
        tagger.new["biases"][row] = -_CENTRE * logits[:, first + row].mean()


def _template(positives: Floats, negatives: Floats) -> Floats:
    """The unit mean of the one token of each positive that shows the class best."""
    tokens = np.concatenate([positives, negatives])
    bags, truth = Bags(tokens, tokens[:, -1], votes=1), np.arange(len(tokens)) < len(positives)
    return np.asarray(unit(bags[truth].pooled(locate(bags, truth, 1), 1).mean(0)))

"""One step of KBK: the previous tagger and some new classes in, the next tagger out."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from everseg_cascade.engine import Engine
from everseg_cascade.taggers.kbk.file import KbkCard, KbkFile
from everseg_cascade.taggers.kbk.network import HEADS, KbkNetwork
from everseg_core.arrays import Bools
from everseg_core.errors import ParameterError
from everseg_training.learners.kbk.imprint import imprint
from everseg_training.learners.kbk.losses import (
    BETA,
    asymmetric_loss,
    compensation,
    synthesise_unknown,
)
from everseg_training.learners.kbk.network import ROWS, Shared, TrainableTagger
from everseg_training.learners.kbk.recall import measured, recall, refreshed
from everseg_training.learners.kbk.settings import KbkSettings
from everseg_training.learners.kbk.tokens import (
    PRESENT,
    UNLABELLED,
    TaggedTokens,
    keep_for_replay,
    with_replay,
)
from everseg_training.progress import track


def learn_step(
    previous: KbkFile | None,
    names: Sequence[str],
    new: TaggedTokens,
    settings: KbkSettings,
    engine: Engine,
) -> KbkFile:
    """Train one incremental step, which adds the classes `names` to the `previous` tagger.

    `new` is labelled for `names` alone, and has a positive of each.
    """
    old = () if previous is None else previous.card.classes
    version = 1 if previous is None else previous.card.version + 1
    rng = np.random.default_rng([settings.seed % 2**64, version])
    examples = with_replay(new, {} if previous is None else previous.tensors, len(old))
    truth = _targets(examples, previous if settings.ure else None)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**63)))
        tagger = _build(previous, len(names), settings, engine)
    imprint(tagger, new, engine.reference, rng)
    _train(tagger, examples, truth, [known.step for known in old], settings, rng)

    blocks = len(tagger.shared.blocks)
    card = KbkCard(version=version, backbone=engine.identity, blocks=blocks, classes=())
    after = KbkNetwork(KbkFile(card, tagger.tensors())).probabilities(examples.tokens)
    positives = [column[where] for column, where in zip(after.T, truth.T, strict=True)]
    classes = (
        *(refreshed(known, p) for known, p in zip(old, positives, strict=False)),
        *(measured(name, version, p) for name, p in zip(names, positives[len(old) :], strict=True)),
    )
    replay = keep_for_replay(examples, new, settings.replay, rng).replay_tensors()
    return KbkFile(card.model_copy(update={"classes": classes}), {**tagger.tensors(), **replay})


def check_continues(previous: KbkFile, settings: KbkSettings) -> None:
    if settings.hfp != bool(previous.card.blocks):
        had = "with" if previous.card.blocks else "without"
        raise ParameterError(
            f"the KBK tagger was first learned {had} HFP, and later steps must match"
        )


def _targets(examples: TaggedTokens, recaller: KbkFile | None) -> Bools:
    """The given labels, and for old classes without one, what `recaller` is sure of."""
    truth: Bools = examples.labels == PRESENT
    if recaller is not None and (old := recaller.card.classes):
        recalled = recall(KbkNetwork(recaller).probabilities(examples.tokens), old)
        truth[:, : len(old)] |= recalled & (examples.labels[:, : len(old)] == UNLABELLED)
    return truth


def _build(
    previous: KbkFile | None, count: int, settings: KbkSettings, engine: Engine
) -> TrainableTagger:
    widths = engine.network.width, engine.network.middle_width
    if previous is None:
        if settings.hfp and widths[0] % HEADS:
            raise ParameterError(f"KBK needs a backbone whose width is a multiple of {HEADS}")
        return TrainableTagger(Shared(*widths, settings.blocks if settings.hfp else 0), {}, count)
    check_continues(previous, settings)
    shared = Shared(*widths, previous.card.blocks)
    shared.load_state_dict({k: torch.tensor(previous.tensors[k]) for k in shared.state_dict()})
    return TrainableTagger(shared, previous.tensors, count)


def _train(
    tagger: TrainableTagger,
    examples: TaggedTokens,
    truth: Bools,
    old_steps: Sequence[int],
    settings: KbkSettings,
    rng: np.random.Generator,
) -> None:
    tokens, targets = torch.from_numpy(examples.tokens), torch.from_numpy(truth)
    steps = torch.tensor(old_steps, dtype=torch.int64)
    # Unlabelled old classes count, as recalled or absent. Unlabelled new ones are left out.
    counted = torch.from_numpy(examples.labels != UNLABELLED)
    counted[:, : len(old_steps)] = True

    parts = math.ceil(len(examples) / settings.batch)
    epochs = max(settings.epochs, math.ceil(settings.min_images / len(examples)))
    batches = [b for _ in range(epochs) for b in np.array_split(rng.permutation(len(truth)), parts)]
    rates = dict.fromkeys(ROWS, settings.classifier_rate) | {ROWS[0]: settings.embedding_rate}
    # Extra epochs lower the shared rate, so that a small dataset causes no more forgetting.
    shared_rate = settings.shared_rate * settings.epochs / epochs
    groups = [
        {"params": [tagger.unknown], "lr": settings.classifier_rate},
        {"params": list(tagger.shared.parameters()), "lr": shared_rate},
        *({"params": [tagger.new[name], tagger.old[name]], "lr": rates[name]} for name in ROWS),
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=settings.decay, fused=True)
    peaks = [group["lr"] for group in optimiser.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peaks, len(batches))
    for batch in track(map(torch.from_numpy, batches), "KBK", len(batches)):
        logits, features = tagger(tokens[batch])
        losses = asymmetric_loss(logits, targets[batch])
        if settings.cgc and old_steps:
            losses = losses * compensation(logits, targets[batch], steps)
        losses = losses[counted[batch]]
        if settings.spu:
            draws = torch.from_numpy(rng.beta(BETA, BETA, logits.shape)).float()
            unknown = synthesise_unknown(features, targets[batch], draws) @ tagger.unknown
            losses = torch.cat([losses, asymmetric_loss(unknown, torch.tensor(True))])
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()
        schedule.step()

"""The default learner: a template router, a small head and a sketch, from one class's masks."""

import numpy as np
import torch
from torch import nn

from everseg_cascade.arrays import Floats, top_mean, unit
from everseg_cascade.card import Calibration, Card
from everseg_cascade.engine import Engine
from everseg_cascade.routers.template import TOP_PATCHES
from everseg_cascade.sketch import Sketch
from everseg_cascade.tensors import Tensors
from everseg_training.features import look_at_files
from everseg_training.lessons import Learned, Lesson


def learn(lesson: Lesson, engine: Engine) -> Learned:
    rng = np.random.default_rng(lesson.seed)
    paths = [example.image for example in lesson.positives]
    views = list(look_at_files(engine, paths, lesson.patches, lesson.name))
    targets = [example.read_target() for example in lesson.positives if example.read_target]
    shares = [target.on_grid(view.grid)[0] for target, view in zip(targets, views, strict=True)]
    means = unit(np.stack([s @ v.whitened for s, v in zip(shares, views, strict=True)]))
    template = unit(means.sum(0))
    others = unit(means.sum(0) - means) if len(means) > 1 else means
    own = [top_mean(v.whitened @ t, TOP_PATCHES) for v, t in zip(views, others, strict=True)]
    high = float(np.median(own))
    low = float(np.median((engine.reference.whiten(engine.reference.bank) @ template).max(1)))
    span = max(high - low, 0.05)
    calibration = Calibration(centre=low + 0.6 * span, slope=5 / span)

    tokens, share = np.concatenate([view.tokens for view in views]), np.concatenate(shares)
    inside, outside = tokens[share >= min(0.5, share.max())], tokens[share <= share.min()]
    sketch = Sketch(rng.choice(inside, 256), rng.choice(outside, 256))
    card = Card(
        name=lesson.name,
        router_kind="template",
        head_kind="mlp",
        backbone=engine.identity,
        backbone_name=engine.network.name,
        calibration=calibration,
        threshold=calibration.score(low + 0.2 * span),
        images=len(views),
        pixels=sum(int(target.mask.sum()) for target in targets),
    )
    head = _train_head(tokens, share, lesson.seed)
    return Learned(card, {"router.template": template, **head, **sketch.tensors()})


def _train_head(tokens: Floats, shares: Floats, seed: int) -> Tensors:
    torch.manual_seed(seed)
    inputs, targets = torch.from_numpy(tokens), torch.from_numpy(shares)
    layers = {"hidden": nn.Linear(tokens.shape[1], 64), "output": nn.Linear(64, 1)}
    head = nn.Sequential(layers["hidden"], nn.ReLU(), layers["output"])
    optimiser = torch.optim.AdamW(head.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=200)
    for _ in range(200):
        batch = torch.randint(len(inputs), (1024,))
        logits, target = head(inputs[batch])[:, 0], targets[batch]
        dice = 2 * (logits.sigmoid() * target).sum() / (logits.sigmoid() + target).sum()
        loss = nn.functional.binary_cross_entropy_with_logits(logits, target) + 1 - dice
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    state = nn.ModuleDict(layers).state_dict()
    return {f"head.{name}": tensor.half().numpy() for name, tensor in state.items()}

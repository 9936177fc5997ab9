"""How good are the default learner's classes, and how do they grow with labels and answers?

    python benchmarks/learner.py DATA [--row NAME]... [--backbone NAME] [--work DIR]

docs/benchmarks/segmentation-default.md describes the rows. Figures are in percent.
"""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import mean, median

from harness.accuracy import PLAIN, REFINED, Bench, Figures, class_mean, run_rows

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.classes.suggesting import Appraisal, suggest
from everseg_cascade.images.photo import Photo
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import Sample
from everseg_training.cascades import member_of
from everseg_training.features import encode_as_served
from everseg_training.feedback.cut import answered_cut
from everseg_training.learners.classes import learn_classes
from everseg_training.progress import track_map
from everseg_training.starter import starter_files
from everseg_training.starter.confidence import apart_from_voc2012
from everseg_training.training_set import Recipe, training_set_for

SEEDS = (0, 1)
ANSWERS = 20
POOL = 1000


def starters() -> list[bytes]:
    return [path.read_bytes() for path in starter_files()]


def curve(name: str, photos: int, bench: Bench) -> Figures:
    """By seed. `reported` is the card's cross-validated IoU."""
    runs = []
    for seed in SEEDS:
        [data] = bench.classes(name, Recipe(max_images=photos, seed=seed))
        plain, refined = bench.score(name, bench.cascade([data]), PLAIN, REFINED)
        card = bench.card(data)
        runs.append(
            (class_mean(plain), class_mean(refined), 100 * (card.quality.iou or 0), card.head_kind)
        )
    return dict(zip(("plain", "refined", "reported", "head"), zip(*runs, strict=True), strict=True))


def five(bench: Bench) -> Figures:
    classes = (bench.classes("voc", Recipe(max_images=5, seed=seed)) for seed in SEEDS)
    results = [bench.score("voc", bench.cascade(one), PLAIN, REFINED) for one in classes]
    return {"plain": [p.miou for p, _ in results], "refined": [r.miou for _, r in results]}


def alone(bench: Bench) -> Figures:
    """Each starter class in a layer of its own; means over the classes."""
    classes = [bench.in_layer(data, bench.card(data).name) for data in starters()]
    [result] = bench.score("voc", bench.cascade(classes), PLAIN)
    scores = [dict(score) for score in result.classes.values()]
    return {key: mean(score[key] for score in scores) for key in ("iou", "recall", "false_alarms")}


def answered(bench: Bench, picks: Mapping[str, Sequence[Sample]]) -> Cascade:
    """The starters, with these classes learned again from VOC and a true answer to each pick."""
    live, classes = bench.cascade(starters()), {bench.card(data).name: data for data in starters()}
    cuts = {}
    for name, samples in picks.items():
        yes, no = (
            [s.image for s in samples if (name in s.present) == side] for side in (True, False)
        )
        recipe = Recipe(positives=tuple(yes), negatives=tuple(no), quick=True)
        own = training_set_for(name, bench.dataset("voc", "train"), recipe)
        [learned] = learn_classes([own], "default", bench.networks)
        cuts[name] = answered_cut(
            learned, own, [m for m in live.members if m.name != name], bench.networks
        )
        card = learned.card.model_copy(update={"refinement": bench.card(classes[name]).refinement})
        classes[name] = write_class(card, learned.tensors)
    return bench.cascade(list(classes.values()), cuts)


def suggested(
    bench: Bench, pool: Sequence[Sample], names: Sequence[str]
) -> dict[str, list[Sample]]:
    """A photo whose label is left open cannot be answered."""
    live = bench.cascade(starters())

    def appraise(sample: Sample) -> dict[str, Appraisal]:
        _, features = encode_as_served(bench.engine, sample.image, PLAIN.patches)
        return {name: live.appraise(features, name) for name in names if name not in sample.unknown}

    appraised = list(track_map(appraise, pool, "Suggesting"))
    return {
        name: [
            pool[int(photo.file)]
            for photo in suggest(
                ((str(i), a[name]) for i, a in enumerate(appraised) if name in a), ANSWERS
            ).photos
        ]
        for name in names
    }


def answers(bench: Bench, *, at_random: bool) -> Figures:
    pool = apart_from_voc2012(bench.dataset("voc2007", "train"), bench.data / "voc2012")[:POOL]
    names = bench.dataset("voc").classes
    if at_random:
        known = {name: [s for s in pool if name not in s.unknown] for name in names}
        picks = {name: random.Random(name).sample(known[name], ANSWERS) for name in names}
    else:
        picks = suggested(bench, pool, names)
    results = bench.score("voc", answered(bench, picks), PLAIN, *([] if at_random else [REFINED]))
    return {"miou": [result.miou for result in results], "map": results[0].map}


def person(bench: Bench) -> Figures:
    """Answers on one split of COCO, and recall and false alarms on the other; both ways round."""
    figures: Figures = {}
    for asked, scored in (("train", "evaluate"), ("evaluate", "train")):
        picks = suggested(bench, bench.dataset("coco", asked).samples, ["person"])
        for when, cascade in (
            ("before", bench.cascade(starters())),
            ("after", answered(bench, picks)),
        ):
            score = bench.score("coco", cascade, PLAIN, purpose=scored)[0].classes["person"]
            figures[f"{bench.dataset('coco', scored).split} {when}"] = (
                score.recall,
                score.false_alarms,
            )
    return figures


def head_cost(bench: Bench) -> Figures:
    """A trained head's time, in percent of the backbone's, on one core."""
    [data] = bench.classes("more-polyps", Recipe(max_images=300))
    head, registry = member_of(data, 1, bench.engine).file.head(), bench.registry
    engine = Engine.open(registry.backbone(registry.release()), Hardware(threads=1))
    shares = []
    for sample in bench.dataset("more-polyps").samples[:20]:
        photo, start = Photo.from_path(sample.image), time.thread_time()
        features = engine.encode(photo, PLAIN.patches)
        head.logits(features)  # what all heads share is computed now
        middle = time.thread_time()
        head.logits(features)
        shares.append(100 * (time.thread_time() - middle) / (middle - start))
    return {"head": bench.card(data).head_kind, "share": median(shares)}


ROWS: dict[str, Callable[[Bench], Figures]] = {
    **{f"polyps-{n}": partial(curve, "more-polyps", n) for n in (10, 30, 100, 300)},
    **{f"potholes-{n}": partial(curve, "more-potholes", n) for n in (10, 30, 100, 240)},
    "five": five,
    "alone": alone,
    "answers": partial(answers, at_random=False),
    "random-answers": partial(answers, at_random=True),
    "person": person,
    "head-cost": head_cost,
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)

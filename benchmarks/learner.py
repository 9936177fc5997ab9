"""How good are the default learner's classes, and how do they grow with labels and answers?

    python benchmarks/learner.py DATA [--row NAME]... [--backbone NAME] [--work DIR]

docs/benchmarks/large.md describes the rows. Figures are in percent.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from statistics import mean

from harness.accuracy import (
    PLAIN,
    REFINED,
    Bench,
    Figures,
    run_rows,
    starters,
)

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import write_class
from everseg_core.parallel import map_ahead
from everseg_datasets import Sample
from everseg_training.training_set import Recipe
from tools.refit.classes import ANSWERS, pool_of, suggested, with_answers

SEEDS = (0, 1)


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


def unanswered(bench: Bench) -> list[bytes]:
    """The starters as they are before any answer."""
    return bench.classes("voc", Recipe(quick=True))


def answered(
    bench: Bench, live: Sequence[bytes], picks: Mapping[str, Sequence[Sample]]
) -> list[bytes]:
    """With these classes learned again, from VOC and a true answer to each pick."""
    cascade, dataset = bench.cascade(live), bench.dataset("voc", "train")
    learned = map_ahead(
        lambda n: with_answers(n, dataset, picks[n], cascade, bench.networks), picks, 2
    )
    others = [data for data in live if bench.card(data).name not in picks]
    return [*others, *(write_class(one.card, one.tensors) for one in learned)]


def with_cuts(bench: Bench, classes: Sequence[bytes]) -> Cascade:
    cards = map(bench.card, classes)
    return bench.cascade(
        classes, {card.name: card.settings.get("min_confidence") for card in cards}
    )


def answers(bench: Bench) -> Figures:
    """The starters were learned from answers on suggested photos. Here their cuts apply too."""
    [result] = bench.score("voc", with_cuts(bench, starters()), PLAIN)
    return {"miou": result.miou, "map": result.map}


def random_answers(bench: Bench) -> Figures:
    pool = pool_of(bench.dataset("voc2007", "train"), bench.data / "voc2012")
    known = {n: [s for s in pool if n not in s.unknown] for n in bench.dataset("voc").classes}
    picks = {name: random.Random(name).sample(known[name], ANSWERS) for name in known}
    [result] = bench.score(
        "voc", with_cuts(bench, answered(bench, unanswered(bench), picks)), PLAIN
    )
    return {"miou": result.miou, "map": result.map}


def person(bench: Bench) -> Figures:
    """Answers on one split of COCO, and recall and false alarms on the other; both ways round."""
    figures: Figures = {}
    for asked, scored in (("train", "evaluate"), ("evaluate", "train")):
        live = bench.cascade(unanswered(bench))
        picks = suggested(live, bench.dataset("coco", asked).samples, ["person"])
        after = with_cuts(bench, answered(bench, unanswered(bench), picks))
        for when, cascade in (("before", live), ("after", after)):
            score = bench.score("coco", cascade, PLAIN, purpose=scored)[0].classes["person"]
            figures[f"{bench.dataset('coco', scored).split} {when}"] = (
                score.recall,
                score.false_alarms,
            )
    return figures


ROWS: dict[str, Callable[[Bench], Figures]] = {
    "five": five,
    "alone": alone,
    "answers": answers,
    "random-answers": random_answers,
    "person": person,
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)

"""Masks from a box or from clicks, with no class."""

import numpy as np

from everseg_cascade.arrays import Bools, Floats
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.photo import Size
from everseg_cascade.masks.parts import box_of, only
from everseg_cascade.networks.refiner import Decoder, Point, Prompt
from everseg_cascade.options import PromptOptions

_ANSWERS = 3
_BOX_MARGIN = 1
"""In cells of `MASK_GRID`: how far a mask may reach past its box."""


def check_prompt(options: PromptOptions, size: Size) -> Prompt:
    """In shares of the photo's sides. A box may overhang, as a drag does."""
    where = f"the image, which is {size.width}x{size.height}"

    def share(x: float, y: float) -> Point:
        return min(max(x / size.width, 0), 1), min(max(y / size.height, 0), 1)

    for x, y in (*options.point, *options.not_point):
        if not (0 <= x <= size.width and 0 <= y <= size.height):
            raise ParameterError(f"the point {x:g},{y:g} is outside {where}")
    box = None
    if options.box is not None:
        x, y, width, height = options.box
        box = share(x, y), share(x + width, y + height)
        if box[0][0] == box[1][0] or box[0][1] == box[1][1]:
            raise ParameterError(f"the box is outside {where}")
    on, off = ([share(*point) for point in given] for given in (options.point, options.not_point))
    return Prompt(box, on, off)


def answer_prompt(prompt: Prompt, decoder: Decoder) -> list[tuple[Floats, float]]:
    """Logits on `MASK_GRID`, each with its quality, best first."""
    candidates = decoder(prompt)
    is_one_click = prompt.box is None and len(prompt.points) + len(prompt.not_points) == 1
    answers = []
    for kind in range(is_one_click, len(candidates.logits)):
        logits = candidates.logits[kind]
        quality = float(candidates.quality[kind]) * _obedience(logits > 0, prompt)
        answers.append((logits if prompt.box is None else _within(logits, prompt.box), quality))
    return sorted(answers, key=lambda answer: -answer[1])[:_ANSWERS]


def _obedience(mask: Bools, prompt: Prompt) -> float:
    """From 0 to 1. Each click on the wrong side halves it, and the mask should fill its box."""
    last = len(mask) - 1

    def holds(x: float, y: float) -> bool:
        return bool(mask[min(int(y * len(mask)), last), min(int(x * len(mask)), last)])

    wrong = sum(not holds(*p) for p in prompt.points) + sum(holds(*p) for p in prompt.not_points)
    fit = 1.0
    if prompt.box is not None:
        boxes = np.array([prompt.box, box_of(mask)])
        common = (boxes[:, 1].min(0) - boxes[:, 0].max(0)).clip(0).prod()
        fit = float(common / ((boxes[:, 1] - boxes[:, 0]).prod(1).sum() - common))
    return float(fit / 2**wrong) if mask.any() else 0


def _within(logits: Floats, box: tuple[Point, Point]) -> Floats:
    (left, top), (right, bottom) = np.array(box) * len(logits) + [[-_BOX_MARGIN], [_BOX_MARGIN]]
    centres = np.arange(len(logits)) + 0.5
    rows, columns = (top < centres) & (centres < bottom), (left < centres) & (centres < right)
    return only(logits, np.outer(rows, columns))

"""Masks from a box or from clicks, with no class. A small object is segmented in a window."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from everseg_cascade.masks.parts import box_of, in_pixels, is_cropped, only, overlap
from everseg_cascade.masks.upsample import upsample_alone
from everseg_cascade.networks.refiner import INPUT_SIZE, Decoders, Prompt, RelativePoint, ask
from everseg_cascade.networks.windows import Window
from everseg_core.answers import PromptedMask
from everseg_core.arrays import Bools, Floats, Points
from everseg_core.errors import ParameterError
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_core.options import PromptOptions

_MAX_MASKS = 3
_BOX_MARGIN = 1
"""In cells of `MASK_GRID`: how far a mask may reach past its box."""
_CLEAR_QUALITY = 0.8
"""If no mask for the clicks reaches this quality, each is prompted again with its own box."""
_MIN_AGREEMENT = 0.3
_CONTEXT = 3
"""A window's side is at least this many times that of the object in it."""
_MIN_SIDE = 128
_MAX_SHARE = 0.8
"""The largest window, as a share of the photo's longer side. Beyond it, use the whole photo."""


class MaskCandidate(NamedTuple):
    """One mask that a prompt may mean."""

    window: Window
    logits: Floats
    """Logits on `MASK_GRID`, across the window."""
    quality: float

    def crop(self) -> Crop:
        return in_pixels(self.logits, self.window)

    def corners(self) -> Points:
        """The top left and bottom right corners of the mask's box, in the photo's pixels."""
        shares = np.array(box_of(self.logits > 0))
        return np.asarray(shares * self.window.size + self.window.box[:2], np.float64)


def answer_prompt(options: PromptOptions, decoders: Decoders) -> list[PromptedMask]:
    """The masks for a prompt, best first."""
    size = decoders.size

    def rle(candidate: MaskCandidate) -> Rle:
        if candidate.window.size == size:
            return upsample_alone(candidate.logits, size)
        return Rle.from_crop(candidate.crop(), size)

    return [
        PromptedMask(rle=rle(one), quality=one.quality)
        for one in mask_candidates(options, decoders)
    ]


def mask_candidates(options: PromptOptions, decoders: Decoders) -> list[MaskCandidate]:
    size = decoders.size
    _check(options, size)
    if options.box is None:
        found = _from_clicks(options, decoders)
        if max(candidate.quality for candidate in found) < _CLEAR_QUALITY:
            found = [_retry_with_box(candidate, options, decoders) for candidate in found]
    else:
        corners = np.array([*_corners(options.box), *options.point]).clip(0, size)
        found = _ask(options, window_for(corners, size), decoders)
    return sorted(found, key=lambda candidate: -candidate.quality)[:_MAX_MASKS]


def window_for(points: Points, size: Size, least: int = _MIN_SIDE) -> Window:
    """A window around these points, or the whole photo.

    Windows snap to a grid, so that the next click or a nearby box reuses the cached encoding.
    """
    low, high = points.min(0), points.max(0)
    side = 2 ** math.ceil(math.log2(max(_CONTEXT * (high - low).max(), least)))
    if side > _MAX_SHARE * max(size):
        return Window(0, 0, size)
    x, y = np.round((low + high) / side) * side / 2
    return Window.around(x, y, side, size)


def _from_clicks(options: PromptOptions, decoders: Decoders) -> list[MaskCandidate]:
    """Clicks do not give an object's size, so prompt the whole photo first, then a window."""
    size, clicks = decoders.size, np.array(options.point)
    whole = _ask(options, Window(0, 0, size), decoders)
    windows = {
        index: window
        for index, candidate in enumerate(whole)
        if candidate.quality
        and (window := window_for(np.vstack([clicks, candidate.corners()]), size)).size != size
    }
    ranked = sorted(range(len(whole)), key=lambda index: -whole[index].quality)
    # Shrinking a large photo may hide the object, so for such a photo always try a window.
    if ranked[0] not in windows and max(size) <= 2 * INPUT_SIZE.width:
        return whole
    small = (windows[index] for index in ranked if index in windows)
    window = next(small, window_for(clicks, size, INPUT_SIZE.width))
    if 2 * max(window.size) > max(size):
        return whole
    close = [
        o for o in _ask(options, window, decoders) if not is_cropped(o.logits > 0, window, size)
    ]
    return close + [
        candidate for index, candidate in enumerate(whole) if not close or index not in windows
    ]


def _retry_with_box(
    candidate: MaskCandidate, options: PromptOptions, decoders: Decoders
) -> MaskCandidate:
    """Prompt again with the candidate's box: a poor mask is ragged, but often spans the object."""
    if not (mask := candidate.logits > 0).any():
        return candidate
    prompt = replace(_in_window(options, candidate.window), box=box_of(mask))
    answer = ask(decoders(candidate.window), prompt)
    if (agreement := float(overlap(answer.logits[:1] > 0, mask)[0])) < _MIN_AGREEMENT:
        return candidate
    quality = float(answer.quality[0]) * agreement * _prompt_fit(answer.logits[0] > 0, prompt)
    return MaskCandidate(candidate.window, answer.logits[0], quality)


def _ask(options: PromptOptions, window: Window, decoders: Decoders) -> list[MaskCandidate]:
    prompt = _in_window(options, window)
    candidates = ask(decoders(window), prompt)
    is_one_click = prompt.box is None and len(prompt.points) + len(prompt.not_points) == 1
    found = []
    for kind in range(is_one_click, len(candidates.logits)):
        logits = candidates.logits[kind]
        quality = float(candidates.quality[kind]) * _prompt_fit(logits > 0, prompt)
        logits = logits if prompt.box is None else _within(logits, prompt.box)
        found.append(MaskCandidate(window, logits, quality))
    return found


def _check(options: PromptOptions, size: Size) -> None:
    """Refuse points outside the photo. A box may overhang, as a dragged one often does."""
    where = f"the image, which is {size.width}x{size.height}"
    for x, y in (*options.point, *options.not_point):
        if not (0 <= x <= size.width and 0 <= y <= size.height):
            raise ParameterError(f"the point {x:g},{y:g} is outside {where}")
    if options.box is not None and not np.ptp(np.clip(_corners(options.box), 0, size), 0).all():
        raise ParameterError(f"the box is outside {where}")


def _corners(box: tuple[float, float, float, float]) -> list[RelativePoint]:
    x, y, width, height = box
    return [(x, y), (x + width, y + height)]


def _in_window(options: PromptOptions, window: Window) -> Prompt:
    """The prompt in shares of the window's sides. Clicks outside the window are dropped."""

    def shares(points: Sequence[RelativePoint]) -> Points:
        inside = np.reshape(points, (-1, 2)).astype(float) - window.box[:2]
        return np.asarray(inside / window.size, np.float64)

    def inside(points: Sequence[RelativePoint]) -> list[RelativePoint]:
        return [(x, y) for x, y in shares(points).tolist() if 0 <= x <= 1 and 0 <= y <= 1]

    box = None
    if options.box is not None:
        (left, top), (right, bottom) = shares(_corners(options.box)).clip(0, 1).tolist()
        box = (left, top), (right, bottom)
    return Prompt(box, inside(options.point), inside(options.not_point))


def _prompt_fit(mask: Bools, prompt: Prompt) -> float:
    """The IoU of the mask's box with the prompt's (or 1), halved for each violated click."""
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


def _within(logits: Floats, box: tuple[RelativePoint, RelativePoint]) -> Floats:
    (left, top), (right, bottom) = np.array(box) * len(logits) + [[-_BOX_MARGIN], [_BOX_MARGIN]]
    centres = np.arange(len(logits)) + 0.5
    rows, columns = (top < centres) & (centres < bottom), (left < centres) & (centres < right)
    return only(logits, np.outer(rows, columns))

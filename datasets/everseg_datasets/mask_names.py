"""Reading a mask's path: whether it is a mask, which image it belongs to, and its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from everseg_core.names import name_key
from everseg_datasets.source import Source
from everseg_datasets.splits import is_split, role_of

MASK_WORD = re.compile(
    r"masks?|labels?|annotations?|ann|annot|gts?|groundtruths?|truths?|seg|segs|segmentations?"
)
IMAGE_WORD = re.compile(
    r"(jpeg)?images?|imgs?|photos?|frames?|originals?|rgb|jpe?g|png|tiff?|ome|ground"
)
GOOD_FOLDER = re.compile(
    r"goods?|ok|normal|negatives?|backgrounds?|empty|sound|(no|non).?defect\w*|defect.?free",
    re.IGNORECASE,
)
"""Matches a folder of negatives, which have no masks."""
PICTURE_WORD = re.compile(r"viz|\w*visuali[sz](ations?|ed)|overlays?|previews?")
"""Matches visualisations, which have labels drawn over the photo."""

_WORDS = re.compile(r"(?:train|val|test)(?=annot)|[^\W\d_]+(?=annot\b)|[^\W\d_]+|\d+")
_TOKEN = re.compile(r"ground[_\- ]truths?|[^\W_]+", re.IGNORECASE)
_FILLER = re.compile(r"class(es)?|ground.truths?|\w*annot|images?|imgs?|jpe?g|png|tiff?|ome")
_ENDING = re.compile(r"[_\-. ]+(?=[^\W\d_])")

_Key = tuple[object, tuple[str, ...]]


def has_word(pattern: re.Pattern[str], names: Iterable[str]) -> bool:
    return any(map(pattern.fullmatch, words(names)))


def words(names: Iterable[str]) -> list[str]:
    return [word for name in names for word in _WORDS.findall(name_key(name))]


def match_images(
    source: Source, masks: Sequence[Path], images: Sequence[Path], top: int
) -> dict[Path, list[Path]]:
    """The images that each mask could belong to, by the strictest rule that finds any.

    `top` is the number of leading path parts that all the files share.
    """

    def keys(file: Path, stems: Iterable[str]) -> Iterator[_Key]:
        places = [_plain_words(file.parts[top:-1]), role_of(source.split_of(file))]
        for stem in stems:
            for spelling in (name_key(stem),), _plain_words([stem]):
                yield from ((place, spelling) for place in places)

    def stems(mask: Path) -> list[str]:
        # Strip an ending such as CamVid's `_L` or a class name, the shortest first.
        shorter = [file.name for file in with_shorter_endings(mask)]
        # Or use the folder's name, if each image has a folder of masks.
        folder = [name for name in mask.parts[top:-1][-1:] if _plain_words([name])]
        # Or `a_2`, for the second object of `a`.
        rest = [*shorter[1:], *folder, re.sub(r"[_\-. ]+\d+$", "", mask.stem)]
        return [mask.stem, *shorter[:1], *(stem for stem in rest if _plain_words([stem]))]

    index: dict[_Key, list[Path]] = defaultdict(list)
    for image in images:
        # The last two keys let one folder of masks serve the images of every split.
        stem = _plain_words([image.stem])
        unsplit = _plain_words(name for name in image.parts[top:-1] if not is_split(name))
        for key in {*keys(image, [image.stem]), (unsplit, stem), (None, stem)}:
            index[key].append(image)
    return {
        mask: next((index[key] for key in keys(mask, stems(mask)) if key in index), [])
        for mask in masks
    }


def with_shorter_endings(file: Path) -> list[Path]:
    """Strip endings from a name: `a_crack_big.png` gives `a_crack` and `a`."""
    cuts = [cut.start() for cut in _ENDING.finditer(file.stem) if cut.start()]
    return [file.parent / file.stem[:cut] for cut in reversed(cuts)]


def class_in_path(mask: Path, image: Path | None, top: int) -> str:
    """The words that a mask's path adds to its image's: `crack` for `masks/a_class_crack.png`.

    With no `image`, only the mask's folders are used.
    """
    folders = _tokens([*image.parts[top:-1], image.stem] if image else [])
    if image and name_key(mask.parent.name) != name_key(image.stem):
        folders = _tokens(image.parts[top:-1])
    parts = [_without(name, folders, numbers=True) for name in mask.parts[top:-1]]
    if image:
        # A number is an instance's, unless the name has the word "class".
        numbers = "class" in words([mask.stem])
        parts.append(_without(mask.stem, _tokens([image.stem]), numbers=numbers))
    return " ".join(dict.fromkeys(filter(None, parts)))


def _tokens(names: Iterable[str]) -> Counter[str]:
    return Counter(name_key(token) for name in names for token in _TOKEN.findall(name))


def _without(name: str, shared: Counter[str], *, numbers: bool) -> str:
    """Strip filler words and `shared` tokens from `name`, decrementing `shared` for each."""

    def keep(match: re.Match[str]) -> str:
        token = name_key(match[0])
        if shared[token] > 0:
            shared[token] -= 1
            return ""
        plain = words([token])
        filler = _FILLER.fullmatch(token) or is_split(token) or MASK_WORD.fullmatch(token)
        # `mask7` beside `image7` adds nothing either.
        numbered = len(plain) == 2 and MASK_WORD.fullmatch(plain[0]) and plain[1].isdecimal()
        return "" if filler or numbered or (token.isdecimal() and not numbers) else match[0]

    return _TOKEN.sub(keep, name).strip("_-. ()")


def _plain_words(names: Iterable[str]) -> tuple[str, ...]:
    """The words in `names`, without those that mean "image" or "mask"."""
    return tuple(
        word
        for word in words(names)
        if not (MASK_WORD.fullmatch(word) or IMAGE_WORD.fullmatch(word))
    )

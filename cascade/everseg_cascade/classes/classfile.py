"""The class file: one safetensors file with the card in its header. Never a graph, never pickle."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from everseg_cascade.classes.card import CLASS_FORMAT, Card
from everseg_cascade.classes.rankers import OwnRanker
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.heads import HEAD_KINDS, Head
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.routers import ROUTER_KINDS, Router
from everseg_cascade.tensors import ClassFileError, Tensors
from everseg_core.errors import ConflictError, ParameterError, TooLargeError

SUFFIX = ".everseg"
MAX_CLASS_FILE_BYTES = 64 * 2**20

# One key only: safetensors writes several in a random order, and equal classes need equal bytes.
_CARD_KEY = "everseg"
_FIRST_FORMATS: dict[str | None, int] = {"conv": 2, "pixel": 3, "adapter": 4, "anomaly": 4}


def write_class(card: Card, tensors: Tensors) -> bytes:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    card = card.model_copy(update={"checksum": _checksum(contiguous)})
    return safetensors.numpy.save(contiguous, {_CARD_KEY: card.model_dump_json()})


@dataclass(frozen=True, eq=False)
class ClassFile:
    card: Card
    network: NetworkSpec
    read: Callable[[str], Tensors]
    """Reads the tensors whose names start with a prefix. It may return others too."""

    @classmethod
    def from_bytes(cls, data: bytes, network: NetworkSpec, identity: str) -> "ClassFile":
        """Load an untrusted file, checking every part against the backbone that it will run on."""
        if len(data) > MAX_CLASS_FILE_BYTES:
            raise TooLargeError(f"a class file may have at most {MAX_CLASS_FILE_BYTES >> 20} MiB")
        try:
            tensors = safetensors.numpy.load(data)
        except (SafetensorError, KeyError, TypeError) as error:
            raise ClassFileError(f"not a class file, or truncated or corrupt: {error}") from error
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        file = cls(
            _read_card(header.get("__metadata__"), network, identity), network, lambda _: tensors
        )
        file.router()
        file.sketch()
        file.ranker()
        if file.card.head_kind is not None:
            file.head()
        if file.card.checksum != _checksum(tensors):
            raise ClassFileError("the class file is corrupt: its tensors do not match its checksum")
        return file

    @classmethod
    def open(cls, locate: Callable[[], Path], network: NetworkSpec, identity: str) -> "ClassFile":
        """Open a file that was checked when it was stored. Each part is read on demand."""

        def read(prefix: str) -> Tensors:
            with safe_open(locate(), "numpy") as file:
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
                return {name: file.get_tensor(name) for name in names}

        with safe_open(locate(), "numpy") as file:
            return cls(_read_card(file.metadata(), network, identity), network, read)

    def router(self) -> Router:
        return ROUTER_KINDS[self.card.router_kind].load(self.read("router."), self.network)

    def head(self) -> Head:
        assert self.card.head_kind is not None
        return HEAD_KINDS[self.card.head_kind].load(self.read("head."), self.network)

    def ranker(self) -> OwnRanker | None:
        return OwnRanker.load(self.read("ranker."))

    def sketch(self) -> Sketch:
        return Sketch.load(self.read("sketch."), self.network.width)


def _read_card(metadata: dict[str, str] | None, network: NetworkSpec, identity: str) -> Card:
    try:
        fields = json.loads((metadata or {})[_CARD_KEY])
        if fields["format"] not in range(1, CLASS_FORMAT + 1):
            raise ClassFileError(
                f"the class file has format {fields['format']!r}, "
                f"and this version of everseg reads formats up to {CLASS_FORMAT}"
            )
        card = Card.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise ClassFileError(f"the card's {field} is wrong: {fault['msg']}") from error
    except ParameterError as error:
        raise ClassFileError(f"the card is wrong: {error}") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ClassFileError("not a class file: it has no readable card") from error
    if card.router_kind not in ROUTER_KINDS:
        raise ClassFileError(f"unknown router kind {card.router_kind!r}")
    if card.head_kind is not None and card.head_kind not in HEAD_KINDS:
        raise ClassFileError(f"unknown head kind {card.head_kind!r}")
    if card.format < (first := _FIRST_FORMATS.get(card.head_kind, 1)):
        raise ClassFileError(f"the card is wrong: its {card.head_kind} head needs format {first}")
    if (card.head_kind in {"pixel", "anomaly"}) != (card.router_kind == "kind"):
        raise ClassFileError(
            "the card is wrong: pixel and anomaly heads need the router 'kind', "
            "and no other head may have it"
        )
    if card.backbone != identity:
        raise ConflictError(
            f"{card.name!r} was learned on the backbone {card.backbone_name!r} "
            f"({card.backbone[:12]!r}), and the registry has {network.name!r} ({identity[:12]!r})",
            code="wrong_backbone",
        )
    return card


def _checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()

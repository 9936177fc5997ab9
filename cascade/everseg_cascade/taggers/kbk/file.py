"""A KBK tagger as a release stores it: one safetensors file with its card in the header."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError

from everseg_cascade.classes.card import Name, Share
from everseg_cascade.tensors import Tensors
from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ConflictError, UnreadableError

KBK_FORMAT = 1

_CARD_KEY = "everseg-kbk"


class KbkClass(ImmutableModel):
    name: Name
    step: int
    """The tagger version that added the class."""
    recall_confidence: Share
    recall_entropy: float
    """Later steps pseudo-label the class by this entropy and `recall_confidence`."""


class KbkCard(ImmutableModel):
    format: int = KBK_FORMAT
    version: int = Field(ge=1)
    """The number of incremental steps that the tagger has learned."""
    backbone: str
    """The identity of the one backbone that it fits."""
    blocks: int = Field(ge=0)
    """The number of attention blocks. A tagger learned without HFP has none."""
    classes: tuple[KbkClass, ...]
    """The classes, in the order of the tensors' rows."""

    @property
    def names(self) -> list[str]:
        return [known.name for known in self.classes]


@dataclass(frozen=True, eq=False)
class KbkFile:
    card: KbkCard
    tensors: Tensors

    @classmethod
    def from_bytes(cls, data: bytes, identity: str) -> "KbkFile":
        try:
            tensors = safetensors.numpy.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            fields = json.loads(header["__metadata__"][_CARD_KEY])
            if fields["format"] != KBK_FORMAT:
                raise UnreadableError(
                    f"the KBK tagger has format {fields['format']!r}, "
                    f"and this version of everseg reads format {KBK_FORMAT}"
                )
            card = KbkCard.model_validate(fields)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UnreadableError("not a KBK tagger, or truncated or corrupt") from error
        if card.backbone != identity:
            raise ConflictError(
                f"the KBK tagger was learned on the backbone {card.backbone[:12]!r}, "
                f"and the registry has {identity[:12]!r}",
                code="wrong_backbone",
            )
        return cls(card, tensors)

    def to_bytes(self) -> bytes:
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in self.tensors.items()}
        return safetensors.numpy.save(contiguous, {_CARD_KEY: self.card.model_dump_json()})

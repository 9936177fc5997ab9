"""One photo's share of a batch that ran on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from everseg_cascade.classes.loaded import LoadedClass, RouterScores
from everseg_cascade.features import Features, PatchLayout
from everseg_cascade.heads import PatchHead
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.reference import Whitening
from everseg_cascade.networks.torch_runtime.accelerator import Accelerator, tensor_cores
from everseg_cascade.ops import Array, map_arrays
from everseg_cascade.patch_stage import PatchPass, PatchStage, Slots, SlotTables
from everseg_core.arrays import Floats

_HEADS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class DeviceStage:
    """A release's stage, and its tables on the device."""

    host: PatchStage
    accelerator: Accelerator
    precision: Precision
    whiten: Whitening
    tables: SlotTables
    rows: Mapping[LoadedClass, int]
    """The row of each class whose head is in the tables."""

    def features(self, outputs: Sequence[Tensor], layout: PatchLayout) -> Features:
        """Wrap the backbone's three outputs. `patches` and `middle` are (..., patches, width)."""
        patches, middle, summary = outputs
        return Features(patches, middle, summary[..., None, :], layout, self.whiten)


class DevicePass(PatchPass):
    """Answers from the batch's slots, and computes the rest from tokens kept on the device."""

    def __init__(
        self,
        stage: DeviceStage,
        grid: tuple[int, int],
        slots: Slots,
        tokens: Sequence[Tensor],
        index: int,
    ) -> None:
        """`slots` are this photo's. `tokens` are the whole batch's, in which it is at `index`."""
        super().__init__(stage.host, grid)
        self._device, self.slots, self._tokens, self._index = stage, slots, tokens, index
        self._count, members = grid[0] * grid[1], stage.host.members
        self._slot_of = {members[row]: slot for slot, row in enumerate(slots.rows.tolist())}
        self._on_host: Features | None = None
        self._on_device: Features | None = None

    def features(self) -> Features:
        if self._on_host is None:
            accelerator = self._device.accelerator
            patches, middle, summary = accelerator.call(
                lambda: accelerator.download(self._own_tokens())
            )
            layout, whiten = PatchLayout.of(*self.grid), self.stage.reference.whiten
            self._on_host = Features(patches, middle, summary[None], layout, whiten)
        return self._on_host

    def scores(self) -> Array:
        return self.slots.scores

    def has_tabled_head(self, member: LoadedClass) -> bool:
        return member in self._device.rows

    def logits(self, members: Sequence[LoadedClass]) -> list[Floats]:
        slots, rows = self._slot_of, self._device.rows
        tabled = [member for member in members if member in rows]
        self.stage.heads.count_hits(len(tabled))
        found = {m: self.slots.logits[slots[m], : self._count] for m in tabled if m in slots}
        overflow = [member for member in tabled if member not in slots]
        for start in range(0, len(overflow), _HEADS_AT_ONCE):
            some = overflow[start : start + _HEADS_AT_ONCE]
            logits = self._compute(partial(self._tabled_logits, [rows[member] for member in some]))
            found |= zip(some, logits, strict=True)
        for member in (member for member in members if member not in rows):
            found[member] = self._compute(partial(self._own_logits, self.stage.patch_head(member)))
        return [found[member] for member in members]

    def confidence(
        self, rivals: RouterScores, logits: Mapping[LoadedClass, Floats]
    ) -> RouterScores:
        """Reuse the device's confidence if it had exactly these rivals and ran these heads."""
        slots, layer = self._slot_of, next(iter(rivals)).layer
        rows = self.slots.rows
        is_routed = (self.slots.scores[rows] > self.stage.thresholds[rows]).tolist()
        own = {
            m for m, slot in slots.items() if is_routed[slot] and m.has_head and m.layer == layer
        }
        is_plain = all(self.has_tabled_head(m) and not m.has_adapter for m in logits)
        if own != rivals.keys() or not is_plain:
            return super().confidence(rivals, logits)
        sure = self.slots.confidence.tolist()
        return {member: sure[slots[member]] for member in logits}

    def unlikeness(self) -> Array:
        """Use the device's result. If a sketch was unreadable, the host raises that error."""
        return self.slots.unlikeness if len(self.slots.unlikeness) else super().unlikeness()

    def _compute_support(self, rivals: Sequence[LoadedClass]) -> Floats:
        if all(member in self._slot_of for member in rivals):
            return np.asarray(self.slots.support[[self._slot_of[m] for m in rivals], : self._count])
        rows, upload = self.stage.discriminants(rivals), self._device.accelerator.upload
        return self._compute(lambda features: map_arrays(upload, rows).support(features))

    def _tabled_logits(self, rows: list[int], features: Features) -> Array:
        return self._device.tables.ridges[rows].stacked_logits(features)

    def _own_logits(self, head: PatchHead, features: Features) -> Array:
        return self._device.accelerator.resident(head).logits(features)

    def _compute(self, function: Callable[[Features], Tensor]) -> Floats:
        device, accelerator = self._device, self._device.accelerator

        def run() -> Floats:
            if self._on_device is None:
                layout = accelerator.resident(PatchLayout.of(*self.grid))
                self._on_device = device.features(self._own_tokens(), layout)
            with tensor_cores(device.precision):
                return accelerator.download([function(self._on_device)])[0]

        return accelerator.call(run)

    def _own_tokens(self) -> list[Tensor]:
        patches, middle, summary = (tensor[self._index] for tensor in self._tokens)
        return [patches[: self._count], middle[: self._count], summary]

"""A release's classes, laid out as the tables that a batch is computed from."""

from contextlib import suppress

import numpy as np

from everseg_cascade.classes.arbiter import Discriminants
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.unlikeness import Unlikeness
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.patch_stage import PatchStage, SlotTables, router_bank
from everseg_core.errors import Error


def slot_tables(stage: PatchStage, network: NetworkSpec) -> tuple[SlotTables, set[LoadedClass]]:
    """Build the tables on the host. Also returns the classes whose heads are in them.

    A class file that cannot be read is left out, so that it fails only the requests that need it.
    """
    members, count = stage.members, len(stage.members)

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((count, *shape), np.float32)

    ridges = RidgeHead(zeros(2, network.width), zeros(network.middle_width), zeros(1))
    discriminants, tabled = Discriminants(zeros(network.width), zeros(1)), set()
    for row, member in enumerate(members):
        if member.file.card.head_kind in {"ridge", "adapter"}:
            with suppress(Error, OSError):
                for table, own in zip(
                    vars(ridges).values(), vars(member.ridge_head).values(), strict=True
                ):
                    table[row] = own
                tabled.add(member)
    layers = np.full(count, -1)
    for number, layer in enumerate(stage.arbiters):
        rows = [row for row, m in enumerate(members) if m.has_head and m.layer == layer]
        own_rows = stage.arbiters[layer].rows([members[row].id for row in rows])
        discriminants.weight[rows], discriminants.bias[rows] = own_rows.weight, own_rows.bias
        layers[rows] = number
    unlikeness = Unlikeness.of([], stage.reference)
    with suppress(Error, OSError):
        unlikeness = stage.unlikeness
    thresholds = np.where(layers < 0, 2, stage.thresholds)
    routers = router_bank(members, exact=False)
    tables = SlotTables(
        routers, thresholds, layers, ridges, discriminants, stage.confidence, unlikeness
    )
    return tables, tabled

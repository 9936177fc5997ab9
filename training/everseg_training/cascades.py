"""Cascades of unpublished classes, for measuring and previewing them."""

from collections.abc import Sequence

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import Arbiter, fit_arbiter
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_core.names import DEFAULT_LAYER
from everseg_registry.blobs import digest_of
from everseg_training.starter import shipped_confidence


def member_of(
    data: bytes, class_id: int, engine: Engine, layer: str = DEFAULT_LAYER
) -> LoadedClass:
    file = ClassFile.from_bytes(data, engine.network, engine.identity)
    return LoadedClass(file.card.name, class_id, layer, digest_of(data), file, file.router())


def arbiter_of(members: Sequence[LoadedClass], engine: Engine) -> Arbiter:
    return fit_arbiter({member.id: member.file for member in members}, engine.reference)


def cascade_of(
    members: Sequence[LoadedClass], engine: Engine, arbiter: Arbiter | None = None
) -> Cascade:
    """A cascade of one layer, as a new registry would serve it. Arbitration needs `arbiter`."""
    arbiters = {} if arbiter is None else {members[0].layer: arbiter}
    return Cascade(engine, 0, members, arbiters, shipped_confidence())

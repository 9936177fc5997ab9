"""Renaming a class that has examples but no version yet. A release renames learned classes."""

from everseg_core.errors import ConflictError
from everseg_core.names import name_key
from everseg_registry.examples.forgetting import forget
from everseg_registry.examples.model import ExampleList
from everseg_registry.registry import Registry


def rename(registry: Registry, name: str, to: str, if_version: int) -> ExampleList:
    """Move each photo with its newest labels. Its earlier labels are forgotten."""
    release = registry.release()
    old, new = (registry.examples(one, release) for one in (name, to))
    if name_key(old.name) in release.ids:
        message = f"{old.name!r} has been learned, so rename the class and not its examples"
        raise ConflictError(message, code="class_exists")
    if name_key(new.name) in release.ids:
        message = f"the name {to!r} belongs, or once belonged, to another class"
        raise ConflictError(message, code="name_taken")
    moved = old.read_at(if_version)
    if name_key(old.name) == name_key(new.name):
        new.respell()
        return new.read().listing()
    # Copy first, so that an interrupted rename loses nothing.
    copied = new.adopt(moved)
    try:
        forget(registry, name, if_version=if_version)
    except ConflictError:
        forget(registry, to, if_version=copied)
        raise
    return new.read().listing()

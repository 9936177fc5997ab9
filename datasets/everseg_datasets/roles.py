"""Labels that are no class: the background, and what is to be ignored."""

from enum import Enum

from everseg_core.names import name_key


class Role(Enum):
    BACKGROUND = "background"
    VOID = "void"


Meaning = str | Role

_ROLES = dict.fromkeys(["background", "bg", "no_label"], Role.BACKGROUND)
_ROLES |= dict.fromkeys(["void", "ignore", "unlabelled", "unlabeled"], Role.VOID)


def role_named(name: str) -> Role | None:
    """Tools wrap these names in underscores, as in `_background_` and `__ignore__`."""
    return _ROLES.get(name_key(name).strip("_."))

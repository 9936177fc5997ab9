"""Labels that are not classes: background and void."""

from enum import Enum

from everseg_core.names import name_key


class Role(Enum):
    BACKGROUND = "background"
    VOID = "void"


Meaning = str | Role

_ROLES = dict.fromkeys(["background", "bg", "no_label"], Role.BACKGROUND)
_ROLES |= dict.fromkeys(["void", "ignore", "unlabelled", "unlabeled"], Role.VOID)


def role_named(name: str) -> Role | None:
    """The role that a name means, if any. Underscores are ignored, as in `_background_`."""
    return _ROLES.get(name_key(name).strip("_."))

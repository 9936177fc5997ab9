"""Image segmentation and tagging that learns a new class from a few photos, while it serves."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from everseg._client import Client
    from everseg._learn import learn
    from everseg._model import Model, open
    from everseg.tracking.tracks import Track
    from everseg.tracking.video import Tracking
    from everseg_core.answers import (
        Instance,
        Instances,
        Measures,
        PromptedMask,
        PromptedMasks,
        Segment,
        Segmentation,
        Tag,
        Tags,
    )
    from everseg_core.errors import Error
    from everseg_core.media.info import PhotoInfo
    from everseg_core.suggestions import Suggestions
    from everseg_registry.aliases import Alias
    from everseg_registry.examples.model import ExampleList
    from everseg_registry.jobs.job import Job
    from everseg_registry.learn_report import ClassReport, Learning
    from everseg_registry.listings import Change, ClassInfo, ReleaseInfo

__all__ = [
    "Alias",
    "Change",
    "ClassInfo",
    "ClassReport",
    "Client",
    "Error",
    "ExampleList",
    "Instance",
    "Instances",
    "Job",
    "Learning",
    "Measures",
    "Model",
    "PhotoInfo",
    "PromptedMask",
    "PromptedMasks",
    "ReleaseInfo",
    "Segment",
    "Segmentation",
    "Suggestions",
    "Tag",
    "Tags",
    "Track",
    "Tracking",
    "learn",
    "open",
]

# Imported on first use, so that a program loads only the modules that it needs.
_HOMES = {
    "everseg._client": ["Client"],
    "everseg._learn": ["learn"],
    "everseg._model": ["Model", "open"],
    "everseg.tracking.video": ["Tracking"],
    "everseg_core.suggestions": ["Suggestions"],
    "everseg_registry.examples.model": ["ExampleList"],
    "everseg_core.media.info": ["PhotoInfo"],
    "everseg_core.errors": ["Error"],
    "everseg_core.answers": [
        "Instance",
        "Instances",
        "Measures",
        "PromptedMask",
        "PromptedMasks",
        "Segment",
        "Segmentation",
        "Tag",
        "Tags",
    ],
    "everseg.tracking.tracks": ["Track"],
    "everseg_registry.aliases": ["Alias"],
    "everseg_registry.jobs.job": ["Job"],
    "everseg_registry.learn_report": ["ClassReport", "Learning"],
    "everseg_registry.listings": ["Change", "ClassInfo", "ReleaseInfo"],
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'everseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

"""Image segmentation and tagging that learns a new class in seconds, while it serves."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from everseg._client import Client
    from everseg._learn import learn
    from everseg._model import Model, open
    from everseg._tracking import Tracking
    from everseg_cascade.classes.suggesting import Suggestions
    from everseg_cascade.errors import Error
    from everseg_cascade.results import (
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
    from everseg_cascade.tracking.tracks import Track
    from everseg_registry.aliases import Alias
    from everseg_registry.examples.model import ExampleList
    from everseg_registry.jobs.job import Job
    from everseg_registry.learn_report import LearnedClass, Learning
    from everseg_registry.listings import Change, ClassInfo, ReleaseInfo

__all__ = [
    "Alias",
    "Change",
    "ClassInfo",
    "Client",
    "Error",
    "ExampleList",
    "Instance",
    "Instances",
    "Job",
    "LearnedClass",
    "Learning",
    "Measures",
    "Model",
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

# Imported on first use, so that each command and each program pays only for what it touches.
_HOMES = {
    "everseg._client": ["Client"],
    "everseg._learn": ["learn"],
    "everseg._model": ["Model", "open"],
    "everseg._tracking": ["Tracking"],
    "everseg_cascade.classes.suggesting": ["Suggestions"],
    "everseg_registry.examples.model": ["ExampleList"],
    "everseg_cascade.errors": ["Error"],
    "everseg_cascade.results": [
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
    "everseg_cascade.tracking.tracks": ["Track"],
    "everseg_registry.aliases": ["Alias"],
    "everseg_registry.jobs.job": ["Job"],
    "everseg_registry.learn_report": ["LearnedClass", "Learning"],
    "everseg_registry.listings": ["Change", "ClassInfo", "ReleaseInfo"],
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'everseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

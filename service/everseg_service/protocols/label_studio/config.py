"""A project's labelling XML: which control draws on which image, and with which labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from xml.etree import ElementTree

from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_service.protocols.attachments import MAX_TEXT_LENGTH

MAX_CONFIG_LENGTH = 2**20
MAX_CONTROLS = 32
_TAGS = ("BrushLabels", "PolygonLabels")
_KINDS = " or ".join(f"<{tag}>" for tag in _TAGS)
_MAX_PARTS = 50_000
"""The limit on tags, attributes and listed names together."""


@dataclass(frozen=True)
class Control:
    """A control tag: `<BrushLabels>` gets class masks, and `<PolygonLabels>` object outlines."""

    is_brush: bool
    name: str
    image_name: str
    labels: Mapping[str, str]
    """The project's label for each class, by the class's name key."""


def read_controls(config: str) -> dict[str, list[Control]]:
    """Parse a config into its controls, grouped by their image's key in a task's data."""
    root = _parse(config)
    keys = {
        image.get("name"): image.get("value", "")[1:]
        for image in root.iter("Image")
        if image.get("value", "").startswith("$")
    }
    controls: dict[str, list[Control]] = {}
    tags = [tag for tag in root.iter() if tag.tag in _TAGS]
    if len(tags) > MAX_CONTROLS:
        raise ParameterError(f"the labelling config may have {MAX_CONTROLS} {_KINDS} at most")
    for tag in tags:
        if (image_name := tag.get("toName", "")) in keys:
            control = Control(tag.tag == _TAGS[0], tag.get("name", ""), image_name, _labels(tag))
            controls.setdefault(keys[image_name], []).append(control)
    if not controls:
        raise ParameterError(
            f'the labelling config needs a {_KINDS} whose toName is an <Image value="$...">'
        )
    return controls


def _parse(config: str) -> ElementTree.Element:
    if "<!DOCTYPE" in config:  # Its entities can expand without bound.
        raise ParameterError("the labelling config cannot have a DOCTYPE")
    if sum(map(config.count, "<=,")) > _MAX_PARTS:
        limit = f"{_MAX_PARTS:,} tags, attributes and names"
        raise ParameterError(f"the labelling config is over the limit of {limit}")
    try:
        root = ElementTree.fromstring(config)
    except ElementTree.ParseError as error:
        raise ParameterError(f"the labelling config is not valid XML: {error}") from error
    # Limit the names, since a response repeats them for every task.
    for tag in chain(*map(root.iter, ("Image", "Label", *_TAGS))):
        if any(len(tag.get(key, "")) > MAX_TEXT_LENGTH for key in ("name", "value", "alias")):
            raise ParameterError(f"a name in a <{tag.tag}> is over {MAX_TEXT_LENGTH:,} characters")
    return root


def _labels(control: ElementTree.Element) -> dict[str, str]:
    """Map class names to a control's labels, by value and by `predicted_values`."""
    labels = {}
    for label in control.iter("Label"):
        value = label.get("value", "")
        for name in [value, *label.get("predicted_values", "").split(",")]:
            labels[name_key(name)] = label.get("alias") or value
    return labels

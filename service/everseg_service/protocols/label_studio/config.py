"""A project's labelling XML: which brush paints on which image, and with which labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import ParameterError
from everseg_service.protocols.attachments import MAX_TEXT_LENGTH

MAX_CONFIG_LENGTH = 2**20
MAX_BRUSHES = 32
_MAX_PARTS = 50_000
"""Tags, attributes and listed names together."""


@dataclass(frozen=True)
class Brush:
    """A `<BrushLabels>` control."""

    name: str
    image_name: str
    labels: Mapping[str, str]
    """The project's label for each class, by the class's name key."""


def read_brushes(config: str) -> dict[str, list[Brush]]:
    """The brushes of each image, by the key of a task's data that refers to the image."""
    root = _parse(config)
    keys = {
        image.get("name"): image.get("value", "")[1:]
        for image in root.iter("Image")
        if image.get("value", "").startswith("$")
    }
    brushes: dict[str, list[Brush]] = {}
    controls = list(root.iter("BrushLabels"))
    if len(controls) > MAX_BRUSHES:
        raise ParameterError(f"the labelling config may have {MAX_BRUSHES} <BrushLabels> at most")
    for control in controls:
        if (image_name := control.get("toName", "")) in keys:
            brush = Brush(control.get("name", ""), image_name, _labels(control))
            brushes.setdefault(keys[image_name], []).append(brush)
    if not brushes:
        raise ParameterError(
            'the labelling config needs a <BrushLabels> whose toName is an <Image value="$...">'
        )
    return brushes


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
    # An answer repeats these for every task.
    for tag in (*root.iter("Image"), *root.iter("BrushLabels"), *root.iter("Label")):
        if any(len(tag.get(key, "")) > MAX_TEXT_LENGTH for key in ("name", "value", "alias")):
            raise ParameterError(f"a name in a <{tag.tag}> is over {MAX_TEXT_LENGTH:,} characters")
    return root


def _labels(control: ElementTree.Element) -> dict[str, str]:
    """`predicted_values` is how Label Studio's backends map other names on to a label."""
    labels = {}
    for label in control.iter("Label"):
        value = label.get("value", "")
        for name in [value, *label.get("predicted_values", "").split(",")]:
            labels[name_key(name)] = label.get("alias") or value
    return labels

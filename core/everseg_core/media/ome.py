"""Restricting OME-XML, so that tifffile opens no other files and allocates within limits."""

from math import prod
from xml.etree import ElementTree

from everseg_core.errors import TooLargeError


class Ome:
    """The part of a multi-file dataset's OME-XML that describes one file."""

    def __init__(self, xml: str, max_planes: int) -> None:
        self._root = root = ElementTree.fromstring(xml)
        files = {uuid.text for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}
        own = root.get("UUID") if len(files) > 1 else next(iter(files), None)
        self.is_part = len(files) > 1
        """Whether other files hold some of the planes."""
        self.images: list[ElementTree.Element] = []
        """The `Pixels` of each image that has planes here."""
        for pixels in root.iterfind("{*}Image/{*}Pixels"):
            for planes in pixels.findall("{*}TiffData"):
                if (uuid := planes.find("{*}UUID")) is not None:
                    planes.remove(uuid) if uuid.text == own else pixels.remove(planes)
            self.images += [pixels] * (pixels.find("{*}TiffData") is not None)
        if self._declared_planes() > max_planes:
            raise TooLargeError(f"the TIFF declares more than the limit of {max_planes:,} planes")

    @property
    def xml(self) -> str:
        return ElementTree.tostring(self._root, "unicode")

    def _declared_planes(self) -> float:
        sizes = (prod(abs(int(one.get(f"Size{a}", 1))) for a in "ZCT") for one in self.images)
        counts = (
            abs(int(one.get(key, 0)))
            for one in self._root.iterfind(".//{*}TiffData")
            for key in ("PlaneCount", "NumPlanes")
        )
        steps = (
            abs((float(one.get("End", 0)) - float(start)) / float(one.get("Step", 1)))
            for one in self._root.iterfind(".//{*}Modulo/*")
            if (start := one.get("Start"))
        )
        return max(sum(sizes), sum(counts), sum(steps))

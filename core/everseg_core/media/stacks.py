"""A TIFF of many pages, as one file a page: limits apply to each, and a server is sent only one."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, NamedTuple

from tifffile import TIFF, TiffFile, TiffPage

from everseg_core.media import tiff
from everseg_core.media.photo import DEFAULT_LIMITS, Limits, Photo, check_length

_OFFSETS, _BYTE_COUNTS = (273, 324), (279, 325)
"""Tags of strips, and of tiles."""
_OF_THE_WHOLE_FILE = frozenset([270, 330, 34412, 34665, 34853, 50838, 50839])
"""Descriptions of the stack, and pointers to other directories."""
_LONG8 = 16


class Page(NamedTuple):
    number: int
    """From 0, without thumbnails, overviews and transparency masks."""
    directory: int
    """Where its tags are in the file."""
    shift: int = 0
    """ImageJ may write one directory for all: this page's pixels lie so far after the first's."""


def list_pages(file: IO[bytes]) -> Iterator[Page]:
    """Nothing for another format. Raises after the last page, if the file is cut short."""
    if not file.read(4).startswith(tiff.SIGNATURES):
        return
    with _opened(file) as stack:
        pictures = (page for page in stack.pages if tiff.is_picture(page))
        number, first = 0, stack.pages.first
        for number, page in enumerate(pictures):
            yield Page(number, page.offset)
        if len(stack.pages) == 1 and first.is_contiguous:
            for number in range(1, int((stack.imagej_metadata or {}).get("images", 1))):
                if first.dataoffsets[0] + number * first.nbytes >= stack.filehandle.size:
                    raise ValueError(f"the file is truncated after {number} pages")
                yield Page(number, first.offset, number * first.nbytes)
        stack.filehandle.seek(stack.pages.next_page_offset or 0)
        if any(stack.filehandle.read(stack.tiff.offsetsize)):
            raise ValueError(f"the file is truncated after {number + 1} pages")


def read_page(file: IO[bytes], which: Page, limits: Limits = DEFAULT_LIMITS) -> Photo:
    """Its tags and its compressed pixels as they are, in a BigTIFF of their own."""
    with _opened(file) as stack:
        handle, order = stack.filehandle, stack.byteorder

        def read(offset: int, length: int) -> bytes:
            handle.seek(offset)
            if len(data := handle.read(length)) < length:
                raise ValueError("the file is truncated")
            return data

        handle.seek(which.directory)
        page = TiffPage(stack, which.number)
        tags = {tag.code: tag for tag in page.tags if tag.code not in _OF_THE_WHOLE_FILE}
        lengths = page.databytecounts
        check_length(sum(lengths) + sum(tag.valuebytecount for tag in tags.values()), limits)
        body = bytearray(16)
        for offset, length in zip(page.dataoffsets, lengths, strict=True):
            body += read(offset + which.shift, length)
        starts = list(accumulate(lengths[:-1], initial=16))
        entries = []
        for code, tag in sorted(tags.items()):
            if code in _OFFSETS + _BYTE_COUNTS:
                numbers = starts if code in _OFFSETS else lengths
                kind, value = _LONG8, struct.pack(f"{order}{len(numbers)}Q", *numbers)
            else:
                kind, value = tag.dtype, read(tag.valueoffset, tag.valuebytecount)
            count = len(value) // struct.calcsize(order + TIFF.DATA_FORMATS[kind])
            field = value if len(value) <= 8 else struct.pack(f"{order}Q", len(body))
            body += value
            entries.append(struct.pack(f"{order}HHQ8s", code, kind, count, field))
        body[:16] = read(0, 2) + struct.pack(f"{order}HHHQ", 43, 8, 0, len(body))
        body += struct.pack(f"{order}Q", len(entries)) + b"".join(entries) + bytes(8)
    return Photo.from_bytes(bytes(body), limits)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[TiffFile]:
    file.seek(0)
    with tiff.opened(file) as stack:
        yield stack

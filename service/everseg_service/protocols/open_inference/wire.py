"""Tensors on the wire: inside the JSON, or as bytes that follow it."""

import io
import math
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

from fastapi import Response
from numpy.typing import NDArray
from PIL import Image

from everseg_core.errors import ParameterError, TooLargeError, UnreadableError
from everseg_core.media.limits import DEFAULT_LIMITS, Limits, Size, check_pixels
from everseg_service.protocols.attachments import MAX_JSON_NUMBERS, Document
from everseg_service.protocols.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    Input,
    InputParameters,
    Output,
)

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

Tensor: TypeAlias = list[str] | NDArray[Any]

_NUMBER_TYPES = {"INT32": "<i4", "FP32": "<f4", "UINT16": "<u2"}
_ELEMENT_LENGTH = struct.Struct("<I")


def read_request(
    json_length: int | None, body: bytes, limits: Limits = DEFAULT_LIMITS
) -> tuple[bytes, InferenceRequest]:
    """The image file that a body holds, and its JSON part."""
    json_length = len(body) if json_length is None else json_length
    if json_length > len(body):
        raise UnreadableError(f"{JSON_LENGTH_HEADER} is longer than the body")
    document = Document(InferenceRequest, body[:json_length], numbers=b"data")
    [tensor], binary = document.fields.inputs, memoryview(body)[json_length:]
    size = tensor.parameters.binary_data_size
    if (size is None) == (tensor.data is None):
        raise ParameterError("the input needs either `data` or `binary_data_size`")
    if len(binary) != (size or 0):
        raise UnreadableError(f"{len(binary)} bytes follow the JSON, which declares {size or 0}")
    if tensor.datatype == "BYTES":
        file = _file(tensor, binary, document)
    else:
        image_size = _image_size(tensor)
        check_pixels(image_size, limits)
        values = binary if tensor.data is None else document.pixels(tensor.data)
        if len(values) != math.prod(tensor.shape):
            raise UnreadableError(f"{len(values)} values do not fill the shape {tensor.shape}")
        file = _bitmap(image_size, values)
    return file, document.fields.model_copy(update={"inputs": []})


def _file(tensor: Input, binary: memoryview, document: Document[InferenceRequest]) -> bytes:
    if math.prod(tensor.shape) != 1:
        raise ParameterError(f"a request must hold one image, but its shape is {tensor.shape}")
    if tensor.data is None:
        prefix, file = binary[: _ELEMENT_LENGTH.size], binary[_ELEMENT_LENGTH.size :]
        if prefix != _ELEMENT_LENGTH.pack(len(file)):
            raise UnreadableError("a BYTES element must start with its length, in 4 bytes")
        return bytes(file)
    match tensor.data:
        case [str(text)] | [[str(text)]] if not document.holds_numbers(text):
            return document.file(text)
    raise ParameterError("a BYTES input's data must be one string: the image file in base64")


def _image_size(tensor: Input) -> Size:
    shape = tensor.shape[1:] if len(tensor.shape) == 4 and tensor.shape[0] == 1 else tensor.shape
    if len(shape) != 3 or shape[2] != 3 or 0 in shape:
        raise ParameterError(f"pixels must have the shape [height, width, 3], not {tensor.shape}")
    return Size(shape[1], shape[0])


def _bitmap(size: Size, values: bytes | memoryview) -> bytes:
    file = io.BytesIO()
    Image.frombytes("RGB", size, values).save(file, "BMP")
    return file.getvalue()


def write_tensor(name: str, datatype: str, tensor: Tensor, *, binary: bool) -> tuple[Output, bytes]:
    """A tensor's part of the JSON, and its part of the bytes that follow."""
    shape = [len(tensor)] if isinstance(tensor, list) else list(tensor.shape)
    output = Output(name=name, datatype=datatype, shape=shape)
    if not binary:
        if math.prod(shape) > MAX_JSON_NUMBERS:
            cause = f"{name} is over the limit of {MAX_JSON_NUMBERS:,} values in JSON"
            raise TooLargeError(f"{cause}; ask for it as binary data, or for other outputs")
        output.data = tensor if isinstance(tensor, list) else tensor.ravel().tolist()
        return output, b""
    if isinstance(tensor, list):
        raw = b"".join(_ELEMENT_LENGTH.pack(len(text)) + text for text in map(str.encode, tensor))
    else:
        raw = tensor.astype(_NUMBER_TYPES[datatype], copy=False).tobytes()
    output.parameters = InputParameters(binary_data_size=len(raw))
    return output, raw


def write_response(answer: InferenceResponse, raw: Sequence[bytes]) -> Response:
    """Build the response: JSON, then any binary outputs. `raw` has their bytes, in order."""
    text = answer.model_dump_json(exclude_none=True).encode()
    if all(output.parameters is None for output in answer.outputs):
        return Response(text, media_type="application/json")
    body = b"".join([text, *raw])
    headers = {JSON_LENGTH_HEADER: str(len(text))}
    return Response(body, headers=headers, media_type="application/octet-stream")

"""Tensors on the wire: inside the JSON, or as bytes that follow it."""

import io
import math
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

from fastapi import Response
from numpy.typing import NDArray
from PIL import Image

from everseg_cascade.errors import ParameterError, TooLargeError, UnreadableError
from everseg_service.protocols.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    Input,
    InputParameters,
    Output,
)
from everseg_service.protocols.payloads import MAX_JSON_VALUES, base64_to_bytes, parse_json

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

Tensor: TypeAlias = list[str] | NDArray[Any]

_NUMBER_TYPES = {"INT32": "<i4", "FP32": "<f4", "UINT16": "<u2"}
_ELEMENT_LENGTH = struct.Struct("<I")


def read_request(json_length: int | None, body: bytes) -> tuple[bytes, InferenceRequest]:
    """The image file that a body holds, and its JSON part."""
    json_length = len(body) if json_length is None else json_length
    if json_length > len(body):
        raise UnreadableError(f"{JSON_LENGTH_HEADER} is longer than the body")
    request, binary = parse_json(InferenceRequest, body[:json_length]), body[json_length:]
    [tensor] = request.inputs
    size = tensor.parameters.binary_data_size
    if (size is None) == (tensor.data is None):
        raise ParameterError("the input needs either `data` or `binary_data_size`")
    if len(binary) != (size or 0):
        raise UnreadableError(f"{len(binary)} bytes follow the JSON, which declares {size or 0}")
    read = _file if tensor.datatype == "BYTES" else _pixels_to_file
    return read(tensor, binary), request.model_copy(update={"inputs": []})


def _file(tensor: Input, binary: bytes) -> bytes:
    if math.prod(tensor.shape) != 1:
        raise ParameterError(f"a request holds one image, but its shape is {tensor.shape}")
    if tensor.data is None:
        prefix, file = binary[: _ELEMENT_LENGTH.size], binary[_ELEMENT_LENGTH.size :]
        if prefix != _ELEMENT_LENGTH.pack(len(file)):
            raise UnreadableError("a BYTES element must start with its length, in 4 bytes")
        return file
    match tensor.data:
        case [str(text)] | [[str(text)]]:
            return base64_to_bytes(text)
    raise ParameterError("the data of a BYTES input is one string: the image file in base64")


def _pixels_to_file(tensor: Input, binary: bytes) -> bytes:
    shape = tensor.shape[1:] if len(tensor.shape) == 4 and tensor.shape[0] == 1 else tensor.shape
    if len(shape) != 3 or shape[2] != 3 or 0 in shape:
        raise ParameterError(f"pixels have the shape [height, width, 3], not {tensor.shape}")
    values = binary if tensor.data is None else _numbers_to_bytes(tensor.data)
    if len(values) != math.prod(shape):
        raise UnreadableError(f"{len(values)} values do not fill the shape {tensor.shape}")
    file = io.BytesIO()
    Image.frombytes("RGB", (shape[1], shape[0]), values).save(file, "BMP")
    return file.getvalue()


def _numbers_to_bytes(data: list[Any]) -> bytes:
    """The protocol allows flat and nested lists."""
    try:
        while data and isinstance(data[0], list):
            data = [item for row in data for item in row]
        return bytes(data)
    except (TypeError, ValueError) as error:
        raise ParameterError("UINT8 data holds whole numbers from 0 to 255") from error


def write_tensor(name: str, datatype: str, tensor: Tensor, *, binary: bool) -> tuple[Output, bytes]:
    """A tensor's part of the JSON, and its part of the bytes that follow."""
    shape = [len(tensor)] if isinstance(tensor, list) else list(tensor.shape)
    output = Output(name=name, datatype=datatype, shape=shape)
    if not binary:
        if math.prod(shape) > MAX_JSON_VALUES:
            cause = f"{name} is over the limit of {MAX_JSON_VALUES:,} values in JSON"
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
    """`raw` holds the bytes of each output, in order."""
    text = answer.model_dump_json(exclude_none=True).encode()
    if all(output.parameters is None for output in answer.outputs):
        return Response(text, media_type="application/json")
    body = b"".join([text, *raw])
    headers = {JSON_LENGTH_HEADER: str(len(text))}
    return Response(body, headers=headers, media_type="application/octet-stream")

"""The cascade as one model with named output tensors."""

import numpy as np
from fastapi import Response

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_core.options import Fusion, TagOptions
from everseg_service.answer_headers import answer_headers
from everseg_service.protocols.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    OutputName,
    TensorMetadata,
)
from everseg_service.protocols.open_inference.wire import Tensor, write_response, write_tensor

NAME = "everseg"
INPUTS = [TensorMetadata(name="image", datatype="BYTES", shape=[1])]
OUTPUTS: dict[OutputName, tuple[str, list[int]]] = {
    "labels": ("BYTES", [-1]),
    "ids": ("INT32", [-1]),
    "scores": ("FP32", [-1]),
    "confidences": ("FP32", [-1]),
    "label_map": ("UINT16", [-1, -1]),
    "segmentation": ("BYTES", [1]),
    "tags": ("BYTES", [1]),
}


def answer(cascade: Cascade, inference: Inference, request: InferenceRequest) -> Response:
    options = request.parameters
    options = options.model_copy(update={"classes": _split(options.classes, cascade)})
    wanted = _wanted(request, has_one_map=len(cascade.layers_to_draw(options)) == 1)
    found = cascade.segment(inference, options)

    def tensor(name: OutputName) -> Tensor:
        match name:
            case "labels":
                return [segment.label for segment in found.segments]
            case "ids":
                return np.array([segment.id for segment in found.segments])
            case "scores":
                return np.array([segment.score for segment in found.segments])
            case "confidences":
                return np.array([segment.confidence for segment in found.segments])
            case "label_map":
                return found.label_map(cascade.layer_to_draw(options))
            case "segmentation":
                return [found.model_dump_json()]
            case "tags":
                asked = TagOptions.among(dict(options))
                return [cascade.tags(inference, asked).model_dump_json()]

    written = [
        write_tensor(name, OUTPUTS[name][0], tensor(name), binary=binary)
        for name, binary in wanted.items()
    ]
    outputs = [output for output, _ in written]
    response = InferenceResponse(
        model_name=NAME, model_version=str(cascade.release), id=request.id, outputs=outputs
    )
    reply = write_response(response, [raw for _, raw in written])
    reply.headers.update(answer_headers(found, inference.photo))
    return reply


def _split(names: tuple[str, ...], cascade: Cascade) -> tuple[str, ...]:
    """Split a lone string at its commas, unless it is itself a class's name."""
    if len(names) != 1 or name_key(names[0]) in {name_key(one.name) for one in cascade.members}:
        return names
    return tuple(names[0].split(","))


def _wanted(request: InferenceRequest, has_one_map: bool) -> dict[OutputName, bool]:
    """The outputs to send, each with whether it goes as binary data."""
    binary = request.parameters.binary_data_output
    overlapping = request.parameters.fusion is Fusion.NONE
    if not request.outputs:
        has_map = has_one_map and not overlapping
        return {name: binary for name in OUTPUTS if has_map or name != "label_map"}
    wanted = {output.name: output.parameters.binary_data for output in request.outputs}
    if overlapping and "label_map" in wanted:
        raise ParameterError("with fusion=none masks may overlap, which a label map cannot show")
    return {name: binary if own is None else own for name, own in wanted.items()}

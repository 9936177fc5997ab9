"""The protocol's JSON documents."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from everseg_core.options import SegmentOptions
from everseg_service.protocols.attachments import MAX_TEXT_LENGTH

OutputName = Literal["labels", "ids", "scores", "confidences", "label_map", "segmentation", "tags"]


class InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class Input(BaseModel):
    """An image file as BYTES [1], in base64 if in JSON, or RGB pixels as UINT8 [H, W, 3]."""

    name: Literal["image"]
    datatype: Literal["BYTES", "UINT8"]
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=4)
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: OutputName
    parameters: OutputParameters = OutputParameters()


class RequestParameters(SegmentOptions):
    """The query parameters of `/v1/segment`."""

    model_config = ConfigDict(str_max_length=MAX_TEXT_LENGTH)

    binary_data_output: bool = False

    @field_validator("classes", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _one_or_many(cls, names: object) -> object:
        """Accept one name, as the protocol specifies, or a list, as some clients send."""
        if isinstance(names, str):
            return (names,) if names else ()
        return tuple(names) if isinstance(names, list) else names


class InferenceRequest(BaseModel):
    id: str | None = Field(None, max_length=MAX_TEXT_LENGTH)
    parameters: RequestParameters = RequestParameters()
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] = Field(
        [], max_length=64, description="All of them, if none is named."
    )


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class Output(TensorMetadata):
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str = Field(description="The release.")
    id: str | None = None
    outputs: list[Output]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class Live(BaseModel):
    live: bool


class Ready(BaseModel):
    ready: bool


class ModelReady(Ready):
    name: str

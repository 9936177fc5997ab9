"""The base of every value that is stored, or sent over the wire."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from everseg_core.errors import ParameterError

M = TypeVar("M", bound=BaseModel)


class ImmutableModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def validated(model: type[M], fields: Mapping[str, object]) -> M:
    """Build `model` from a caller's values, or raise an error that names the first wrong one."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ParameterError(f"{fault['loc'][0]}: {fault['msg']}") from error

"""The base of every value that is stored, or sent over the wire."""

from pydantic import BaseModel, ConfigDict


class ImmutableModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

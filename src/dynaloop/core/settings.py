"""Validated settings, with errors that a person can act on."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dynaloop.core.errors import DynaloopError, unknown

Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """Base of every group of settings. Build one with `checked`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        ser_json_inf_nan="constants",
    )

    @field_validator("*", mode="before")
    @classmethod
    def _plain_number(cls, value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else value

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and raise `DynaloopError` for the first that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        name = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            raise unknown("setting", name, cls.model_fields)
        if problem["type"] == "missing":
            raise DynaloopError(f"The setting {name!r} is missing. Give it a value.")
        if problem["type"] == "value_error":
            raise DynaloopError(str(problem["ctx"]["error"]))
        remedy = problem["msg"].replace("Input should", "It must")
        raise DynaloopError(f"The setting {name} cannot be {problem['input']!r:.80}. {remedy}.")


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """An argument that counts something, such as steps. `1e4` is accepted."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not (is_number and least <= value < 2**63 and value == int(value)):
        raise DynaloopError(
            f"{name} cannot be {value!r}. Give a whole number from {least} to 2**63 - 1."
        )
    return int(value)

"""Save a dataclass as the arguments of its constructor, which checks them."""

import dataclasses
from typing import Any

from .fields import Fields


def to_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def from_fields(cls: Any, fields: Fields) -> Any:
    return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls)})

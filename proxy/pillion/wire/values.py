"""Dataclasses for what is made anew for every call."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Frozen for the type checker only: `frozen=True` makes each instance take four times as long to build."""
    return dataclass(slots=True, unsafe_hash=True)(cls)

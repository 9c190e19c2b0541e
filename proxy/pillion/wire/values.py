"""Immutable values that are cheap enough to make and copy several times for every call."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar, dataclass_transform

T = TypeVar("T")

__all__ = ["frozen", "replace"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Makes a dataclass that is frozen for the type checker only. `frozen=True` takes four times as long to build."""
    return dataclass(unsafe_hash=True)(cls)


if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(value, /, **changes):
        """Does what `dataclasses.replace` does, for a `frozen` class, without walking its fields."""
        copy = object.__new__(type(value))
        copy.__dict__ = {**value.__dict__, **changes}
        return copy

"""Marks Python functions as tools."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__pillion_tool__"


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Offers a function, sync or async, under its own name or `name`. A rule must still mount it for a role."""

    if function is not None and not callable(function):
        raise TypeError(f"give the name by keyword: @pillion.tool(name={function!r})")

    def mark(function: F) -> F:
        setattr(function, MARK, name or function.__name__)
        return function

    return mark(function) if function else mark

"""Statements are parsed apart from the default pool, where a slow one would hold up name resolution."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_PARSERS = ThreadPoolExecutor(4, "sql")


T = TypeVar("T")


def off_the_loop(admit: Callable[[], T]) -> Awaitable[T]:
    return asyncio.get_running_loop().run_in_executor(_PARSERS, admit)

"""Statements are parsed apart from the default pool, where a slow one would hold up name resolution."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

_PARSERS = ThreadPoolExecutor(4, "sql")


def off_the_loop(admit: Callable[[], str]) -> Awaitable[str]:
    return asyncio.get_running_loop().run_in_executor(_PARSERS, admit)

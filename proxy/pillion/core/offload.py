"""Keeps long work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

QUICK_BYTES = 32 * 1024
_WORKERS = ThreadPoolExecutor(3, "bodies")  # apart from the default pool, which resolves names

T = TypeVar("T")


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """Runs work on a large body in a thread, where it cannot hold up other calls."""
    return work() if size <= QUICK_BYTES else await asyncio.get_running_loop().run_in_executor(_WORKERS, work)

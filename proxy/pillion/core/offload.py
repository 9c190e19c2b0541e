"""Keeps long work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pillion.wire.stream import MEDIUM_BYTES

QUICK_BYTES = 32 * 1024
# Both are apart from the default pool, which resolves names. Work on a body takes several times its size in memory, and
# threads share one interpreter, so a second large one at the same time would gain nothing.
_MEDIUM, _LARGE = ThreadPoolExecutor(2, "bodies"), ThreadPoolExecutor(1, "large bodies")

T = TypeVar("T")


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """Runs work on a large body in a thread, where it cannot hold up other calls."""
    if size <= QUICK_BYTES:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_MEDIUM if size <= MEDIUM_BYTES else _LARGE, work)

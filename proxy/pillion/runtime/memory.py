"""Tunes the garbage collector and the allocator for a process whose rules live long and whose calls do not."""

import asyncio
import ctypes
import gc
import weakref
from collections.abc import Callable
from contextlib import suppress

_COLLECT_EVERY = 3  # seconds: a closed connection is few objects to the collector, and holds much memory
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def tune_memory() -> None:
    gc.set_threshold(20_000)  # calls in flight are not garbage, and the default walks them all the time
    with suppress(AttributeError):  # only glibc has it
        # Otherwise each thread keeps for itself what its largest body once took.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1024 * 1024)
        mallopt(_M_ARENA_MAX, 2)


async def collect_garbage(rules_in_force: Callable[[], object]) -> None:
    """Collects all the time, but walks the rules only once after each reload, when the earlier ones are freed."""
    frozen = weakref.ref(rules_in_force())
    gc.collect()
    gc.freeze()
    while True:
        await asyncio.sleep(_COLLECT_EVERY)
        if frozen() is rules_in_force():
            gc.collect()
        else:
            frozen = weakref.ref(rules_in_force())
            gc.unfreeze()
            gc.collect()
            gc.freeze()

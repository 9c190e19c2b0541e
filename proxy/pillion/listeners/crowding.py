"""Keeps silent clients from using up the descriptors that calls and probes need."""

import asyncio
import heapq
import resource
from collections.abc import Callable
from typing import NamedTuple

_MOST = 8192


class _Client(NamedTuple):
    transport: asyncio.WriteTransport
    silent_since: Callable[[], float | None]  # None while it has a call in progress


class Crowd:
    """The connections of every listener. When there are too many, those that have been silent longest are closed."""

    def __init__(self) -> None:
        self._clients: dict[object, _Client] = {}
        self._joins_until_a_look = 0

    def join(self, key: object, transport: asyncio.WriteTransport, silent_since: Callable[[], float | None]) -> None:
        self._clients[key] = _Client(transport, silent_since)
        self._joins_until_a_look -= 1
        if self._joins_until_a_look < 0:
            self._thin_out()

    def leave(self, key: object) -> None:
        self._clients.pop(key, None)

    def _thin_out(self) -> None:
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3, _MOST)
        since = ((client.silent_since(), key) for key, client in self._clients.items())
        silent = [(moment, key) for moment, key in since if moment is not None]
        for _, key in heapq.nsmallest(len(silent) - most, silent, key=lambda each: each[0]):
            self._clients.pop(key).transport.abort()
        self._joins_until_a_look = most // 8


CROWD = Crowd()  # descriptors belong to the process

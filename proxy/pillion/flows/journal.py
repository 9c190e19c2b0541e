"""What a run has done so far. A paused flow goes on from it, so nothing is asked or sent a second time."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from pillion.wire import exact_json


@dataclass
class Journal:
    trace: str
    request: str  # as the judge is told it
    today: str = field(default_factory=lambda: datetime.now(UTC).strftime("%A %Y-%m-%d"))
    begun: dict[str, str] = field(default_factory=dict)  # digests of those nodes' settings, in order
    values: dict[str, Any] = field(default_factory=dict)  # of the nodes that have ended
    steps: list[dict[str, Any]] = field(default_factory=list)  # their names, branches and times
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)  # of the node in hand, by their position
    writes: list[str] = field(default_factory=list)  # the capabilities of those that may have happened

    def packed(self) -> bytes:
        return exact_json.dumps(vars(self)).encode()

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        return cls(**exact_json.loads(packed.decode()))

"""Remembers which rows of a polled table a subscriber has had.

A cursor alone would lose rows that share its value, and rows that are committed after one with a higher value, as
happens with any sequence under concurrent writes.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

_REMEMBERED = 1000


class RecentRows:
    def __init__(self, start: Any) -> None:
        self.floor = start  # rows above it are remembered
        self.position = start
        self._groups: deque[tuple[Any, Counter[int]]] = deque()  # by cursor value
        self.count = 0

    def advance(self, cursor: Any, row: dict[str, Any]) -> None:
        """Notes a row that came in the order of its cursor."""
        if not self._groups or cursor != self.position:
            self._groups.append((cursor, Counter()))
            while self.count > _REMEMBERED and len(self._groups) > 1:
                self.floor, forgotten = self._groups.popleft()
                self.count -= forgotten.total()
        self._groups[-1][1][hash(repr(row))] += 1
        self.position, self.count = cursor, self.count + 1

    def missed(self, rows: Sequence[tuple[Any, dict[str, Any]]]) -> Iterator[dict[str, Any]]:
        """Takes every row above the floor and up to the position, in order, and yields those that are new."""
        known, present = {repr(cursor): seen for cursor, seen in self._groups}, Counter(repr(c) for c, _ in rows)
        spare = {key: count - known.get(key, Counter()).total() for key, count in present.items()}
        position, self.position, self.count = self.position, None, 0
        self._groups.clear()
        for cursor, row in rows:
            self.advance(cursor, row)
            seen = known.get(key := repr(cursor), Counter())
            if seen[hash(repr(row))] > 0:
                seen[hash(repr(row))] -= 1
            elif spare[key] > 0:  # otherwise it was only updated
                spare[key] -= 1
                yield row
        self.position = position

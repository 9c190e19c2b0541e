"""One collection of passages. `pillion_knowledge` says in which format, and by which model, each was made."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pillion.connectors.connector import Unavailable
from pillion.connectors.knowledge.drivers import Driver

FORMAT = 1

Vector = Sequence[float]


class Passage(NamedTuple):
    line: int
    heading: str
    text: str


class Collection:
    def __init__(self, driver: Driver, name: str) -> None:
        self.driver = driver
        self._name, self._table = name, f"pillion_knowledge_{name}"

    async def dimensions(self, model: str) -> int | None:
        """Returns the length of the stored vectors, or None until something is stored."""
        sql = "SELECT format, model, dimensions FROM pillion_knowledge WHERE collection = ?1"
        if not await self.driver.has_table(self._table) or not (rows := await self.driver.rows(sql, self._name)):
            return None
        [(its_format, its_model, dimensions)] = rows
        if its_format > FORMAT:
            raise Unavailable(f"its store has format {its_format}, and this Pillion reads up to {FORMAT}")
        if its_model != model:
            raise Unavailable(f"its vectors are of {its_model}, not of {model}; ingest into another collection")
        return int(dimensions)

    async def create(self, model: str, dimensions: int) -> None:
        vector, indexes = self.driver.schema(self._table, dimensions)
        schema = (
            "CREATE TABLE IF NOT EXISTS pillion_knowledge "
            "(collection TEXT PRIMARY KEY, format INT NOT NULL, model TEXT NOT NULL, dimensions INT NOT NULL)",
            f"CREATE TABLE IF NOT EXISTS {self._table} (source TEXT NOT NULL, digest TEXT NOT NULL, line INT NOT NULL, "
            f"heading TEXT NOT NULL, text TEXT NOT NULL, embedding {vector} NOT NULL)",
            f"CREATE INDEX IF NOT EXISTS {self._table}_by_source ON {self._table} (source, digest)",
            *indexes,
        )
        register = "INSERT INTO pillion_knowledge VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING"
        await self.driver.change(
            *((sql, [()]) for sql in schema), (register, [(self._name, FORMAT, model, dimensions)])
        )

    async def digests(self) -> dict[str, str]:
        return {row[0]: row[1] for row in await self.driver.rows(f"SELECT DISTINCT source, digest FROM {self._table}")}

    async def put(self, source: str, digest: str, passages: Sequence[Passage], vectors: Sequence[Vector]) -> None:
        """Replaces a source's chunks, in one transaction."""
        rows = [(source, digest, *each, json.dumps(vector)) for each, vector in zip(passages, vectors, strict=True)]
        await self.driver.change(
            (f"DELETE FROM {self._table} WHERE source = ?1", [(source,)]),
            (f"INSERT INTO {self._table} VALUES (?1, ?2, ?3, ?4, ?5, {self.driver.vector.format('?6')})", rows),
        )

    async def nearest(self, vector: Vector, limit: int) -> list[dict[str, Any]]:
        distance = self.driver.distance.format(self.driver.vector.format("?1"))
        sql = (
            f"SELECT source, line, heading, text, {distance} AS distance FROM {self._table} ORDER BY distance LIMIT ?2"
        )
        return [
            {"source": source, "line": line, "heading": heading, "text": text, "score": round(1 - apart, 4)}
            for source, line, heading, text, apart in await self.driver.rows(sql, json.dumps(vector), limit)
        ]

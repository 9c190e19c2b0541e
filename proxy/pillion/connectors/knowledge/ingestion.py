"""Embeds and stores documents one at a time, so that a run which is cut off loses only the one in hand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pillion.connectors.connector import Invocation
from pillion.connectors.knowledge.connector import Knowledge
from pillion.connectors.knowledge.documents import SUFFIXES, read_document
from pillion.connectors.knowledge.store import Vector

_BATCH = 16


def files_in(path: Path) -> list[Path]:
    """Hidden files and folders are left out."""
    if not path.is_dir():
        return [path]
    shown = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
    return sorted(file for file in shown if file.suffix.lower() in SUFFIXES and not file.is_dir())


@dataclass
class Ingestion:
    knowledge: Knowledge
    invocation: Invocation
    dimensions: int | None
    known: dict[str, str]  # each source's digest

    @classmethod
    async def begin(cls, knowledge: Knowledge, invocation: Invocation) -> Self:
        dimensions = await knowledge.collection.dimensions(knowledge.model)
        return cls(knowledge, invocation, dimensions, await knowledge.collection.digests() if dimensions else {})

    async def add(self, source: str, file: Path) -> str:
        """Says what became of it."""
        collection = self.knowledge.collection
        digest, passages = read_document(file, self.knowledge.config.passage_size)
        if self.known.get(source) == digest:
            return "unchanged"
        texts = [each.text if each.heading in each.text else f"{each.heading}\n{each.text}" for each in passages]
        vectors: list[Vector] = []
        for start in range(0, len(texts), _BATCH):
            vectors += await self.knowledge.embed(texts[start : start + _BATCH], self.dimensions, self.invocation)
            if not self.dimensions:
                self.dimensions = len(vectors[0])
                await collection.create(self.knowledge.model, self.dimensions)
        if self.dimensions:
            await collection.put(source, digest, passages, vectors)
        return "empty" if not passages else "updated" if source in self.known else "added"

"""Embeds and stores documents one at a time, so that a run which is cut off loses only the one in hand."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pillion.connectors.connector import Invocation
from pillion.connectors.knowledge.connector import Knowledge
from pillion.connectors.knowledge.documents import SUFFIXES, read_document
from pillion.connectors.knowledge.store import Vector

_BATCH = 16


def files_in(path: Path) -> Iterator[tuple[Path, str | None]]:
    """Yields each file, with the reason if it is to be skipped. A hidden folder is yielded in place of its files."""
    if not path.is_dir():
        yield path, None
        return
    for each in sorted(path.iterdir()):
        if each.name.startswith("."):
            yield each, "it is hidden"
        elif each.is_dir():
            yield from [(each, "it is a link to a folder")] if each.is_symlink() else files_in(each)
        else:
            yield each, None if each.suffix.lower() in SUFFIXES else f"it is not {', '.join(SUFFIXES)}"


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

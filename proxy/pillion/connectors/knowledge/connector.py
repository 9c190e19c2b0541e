"""Finds the passages that are nearest to a query, each with its source."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pillion.connectors.connector import Connector, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.kinds import ConnectorContext, missing_extra
from pillion.connectors.knowledge.drivers import Driver, PgVector, SqliteVec
from pillion.connectors.knowledge.store import Collection, Vector
from pillion.connectors.models import consult
from pillion.core.refusal import Code, Refusal
from pillion.policy.connectors import KnowledgeConfig, ModelConfig
from pillion.policy.served import ServedCapability
from pillion.protocols.models.openai import embeddings_in
from pillion.protocols.models.providers import reported_usage

_MAX_PASSAGES, _MAX_QUERY = 20, 4000
_PARAMETERS = {
    "properties": {
        "query": {"type": "string", "maxLength": _MAX_QUERY, "description": "What to look for, in plain words."},
        "limit": {"type": "integer", "minimum": 1, "maximum": _MAX_PASSAGES, "description": "How many passages (4)."},
    },
    "required": ["query"],
}


class Knowledge(Connector):
    describes_itself = False

    def __init__(self, config: KnowledgeConfig, context: ConnectorContext) -> None:
        self.config, self._peers = config, context.peers
        try:
            driver: Driver = (
                SqliteVec(config.path) if config.path else PgVector(context.secret(config, "url"), config.pool.max_size)
            )
        except ImportError as missing:
            raise ValueError(missing_extra(missing, "postgres")) from None
        self.collection = Collection(driver, config.collection)

    @property
    def model(self) -> str:
        config = self._peers[self.config.embedding].config
        assert isinstance(config, ModelConfig)
        return config.model

    def offer_for(self, rule: ServedCapability, offers: Mapping[str, Offer]) -> Offer:
        return Offer(rule.name, "", _PARAMETERS)

    async def invoke(self, invocation: Invocation) -> Any:
        query, limit = invocation.arguments.get("query"), invocation.arguments.get("limit", 4)
        if not isinstance(query, str) or not query.strip() or len(query) > _MAX_QUERY:
            raise Refusal(Code.BAD_ARGUMENTS, f'Give "query", as text of at most {_MAX_QUERY:,} characters.')
        if type(limit) is not int or not 1 <= limit <= _MAX_PASSAGES:
            raise Refusal(Code.BAD_ARGUMENTS, f'"limit" is a whole number from 1 to {_MAX_PASSAGES}.')
        if not (dimensions := await self.collection.dimensions(self.model)):
            raise ToolError("Nothing has been ingested here yet. Report it.")
        [vector] = await self.embed([query], dimensions, invocation)
        return {"passages": await self.collection.nearest(vector, limit)}

    async def embed(self, texts: Sequence[str], dimensions: int | None, invocation: Invocation) -> list[Vector]:
        slot = self._peers[self.config.embedding]
        response = await consult(slot, replace(invocation, arguments={"input": list(texts)}))
        invocation.notes["input_tokens"] = reported_usage(response).input
        try:
            vectors: list[Vector] = list(embeddings_in(response))
        except (LookupError, TypeError, ValueError):
            vectors = []
        if len(vectors) != len(texts) or not all(0 < math.hypot(*vector) < 1e18 for vector in vectors):
            raise Unavailable(f"{slot.name} did not give a vector for each text")
        if (sizes := set(map(len, vectors))) != {dimensions or len(vectors[0])}:
            raise Unavailable(f"{slot.name} gives vectors of {max(sizes)} numbers, and the store's have {dimensions}")
        return vectors

    async def health(self) -> None:
        await self.collection.dimensions(self.model)

    async def close(self) -> None:
        await self.collection.driver.close()

"""Fetches a call's facts. They are read at the same time, except where one needs another for its arguments."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.expressions import scope_of
from pillion.guards.guard import GuardContext
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.conditions import Undecidable, for_cel
from pillion.policy.context import Fact
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.stream import discard, read_whole
from pillion.wire.values import replace

ReadFact = Callable[[Permitted, str, Capability, dict[str, Any], set[str]], Awaitable[Result]]


@dataclass(frozen=True)
class FactFetcher:
    context: GuardContext
    read: ReadFact  # takes the call, the fact's name, its source, its arguments, and those that audit must not show

    async def fetch_all(self, call: Permitted) -> tuple[dict[str, Any], Refusal | None]:
        """Returns the facts that could be fetched, and the refusal for the first that could not."""
        facts: dict[str, Any] = {}
        call = replace(call, context=replace(call.context, facts=facts))

        async def fetch(name: str, fact: Fact) -> None:
            for needed in fact.needs:
                await tasks[needed]
            facts[name] = await self._fetch(call, name, fact)

        tasks: dict[str, asyncio.Task[None]] = {
            name: asyncio.create_task(fetch(name, fact)) for name, fact in call.capability.facts.items()
        }
        errors = [each for each in await asyncio.gather(*tasks.values(), return_exceptions=True) if each]
        for error in errors:
            if not isinstance(error, Refusal):
                raise error
        return facts, next((each for each in errors if isinstance(each, Refusal)), None)

    async def _fetch(self, call: Permitted, name: str, fact: Fact) -> Any:
        source = self.context.policy.capabilities[fact.capability]
        try:
            values = {key: each.value(*scope_of(each, call, self.context.key)) for key, each in fact.args.items()}
            withheld = {key for key, each in fact.args.items() if "facts" in each.variables or each.seen}
            reading = self.read(call, name, source, _as_json(values), withheld)
        except (Undecidable, Unreadable) as why:
            if any(call.context.facts[needed] is None for needed in fact.needs):
                return None
            detail = f'Nothing was sent: the rule looks up "{name}" from this call, and cannot, because {why}.'
            raise Refusal(Code.BAD_ARGUMENTS, detail) from None
        try:
            return await self._value_of(await reading, source)
        except Refusal as refusal:
            why_not = refusal.code.value  # its detail could quote the source, which the agent must not see
        except TimeoutError:
            why_not = Code.UPSTREAM_TIMEOUT.value
        except Unreadable:
            why_not = "it gave no usable result"
        detail = f'Nothing was sent: the fact "{name}" could not be fetched ({why_not}). Try again later.'
        raise Refusal(Code.FACT_UNAVAILABLE, detail, retry_after=2)

    async def _value_of(self, result: Result, source: Capability) -> Any:
        max_body = self.context.policy.config.max_body
        if result.status == 404:
            await discard(result.body)
            return None
        async with asyncio.timeout(source.timeout.read):
            body = await read_whole(result.body, max_body)
        if result.status >= 300 or result.is_tool_error:
            raise Unreadable("it failed")
        document = await replace(result, body=body).document(max_body)
        is_json = isinstance(document, dict | list) or (body and MediaType.of(result.headers).is_json)
        if not (source.is_served or is_json):  # such as a sign-in page
            raise Unreadable("it is not JSON")
        try:
            return await offload_if_large(len(body), lambda: for_cel(document))
        except RecursionError:
            raise Unreadable("it is nested too deeply") from None


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str | int | float | None):
        raise Undecidable("an argument is not a JSON value")
    return value

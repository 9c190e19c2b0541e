"""Adds to a conversation what its calls write and read.

Labels are committed before a call is sent. Whatever then comes back, be it an error, a stream or a progress message,
finds them in place.
"""

import logging
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pillion import clock
from pillion.conversations.registry import Conversations
from pillion.conversations.state import Change
from pillion.core.errors import unreadable_as
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal, unsent_for_want_of_a_store
from pillion.core.result import Outcome, Result
from pillion.guards.changes import Changes
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.buffering import peek
from pillion.stages.stage import Journey, Stage
from pillion.storage.files import StoreError
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.events import EventSplitter, data_of
from pillion.wire.headers import Headers, MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

_COST_PER_BYTE = 8  # splitting text into words and hashing them, against masking it

logger = logging.getLogger(__name__)


@dataclass
class ConversationUpdate(Stage):
    conversations: Conversations

    name = "conversation"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return policy.tracks_conversations

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        changes = Changes(self.context, call)
        adds_something = call.capability.labels or call.is_approved or changes.read_arguments or changes.read_the_result
        return self._tracked(call, changes) if adds_something else self.onward(call)

    async def _tracked(self, call: Permitted, changes: Changes) -> Result:
        if changes.read_arguments and not call.operation.is_long_lived:
            call, request = await peek(call, self.max_body)
            changes = Changes(self.context, replace(call, original=request))
        try:
            with unreadable_as(Code.BAD_REQUEST, "Nothing was sent: this request must be read, and cannot be"):
                weight = changes.call.original.weight * _COST_PER_BYTE * changes.read_arguments
                change = await offload_if_large(weight, changes.before_sending)
                _note_gain(call, await self.conversations.add(call.principal, change))
        except StoreError:
            raise unsent_for_want_of_a_store() from None
        result = await self.onward(call)
        if isinstance(body := result.body, bytes):
            await self._learn(changes, result)
        elif result.status == 101 or MediaType.of(result.headers).is_event_stream:
            await self._add(call, Change(calls=changes.as_seen(None, clock.now()) if _has_succeeded(result) else ()))
            result = replace(result, body=body.through(partial(self._by_event, changes, result)))
        elif changes.read_the_result:
            result = replace(result, body=body.through(partial(self._at_the_end, changes, result)))
        return result

    async def _learn(self, changes: Changes, result: Result) -> None:
        assert isinstance(result.body, bytes)
        document, now, has_succeeded = None, clock.now(), _has_succeeded(result)
        if changes.read_the_result:
            with suppress(Unreadable):
                document = await result.document(self.max_body)

        def change() -> Change:
            data = result.data_in(document)
            if isinstance(data, str) and MediaType.of(result.headers).is_event_stream:  # which arrived all at once
                data = _events_in(EventSplitter(self.max_body), data.encode())
            found = changes.from_result(data, now, has_succeeded=has_succeeded)
            return replace(found, calls=changes.as_seen(document, now)) if has_succeeded else found

        await self._add(
            changes.call, await offload_if_large(len(result.body) * _COST_PER_BYTE * bool(document), change)
        )

    async def _at_the_end(self, changes: Changes, result: Result, body: Stream) -> Chunks:
        """Passes a body on, and learns from it before its end is sent. From one beyond `max_body` it learns nothing."""
        copy, size = bytearray(), 0
        try:
            async for chunk in body:
                if (size := size + len(chunk)) <= self.max_body:
                    copy += chunk
                yield chunk
        except BaseException:  # the call still counts for `seen`, or hanging up would hide it
            size = self.max_body + 1
            raise
        finally:
            await self._learn(changes, replace(result, body=bytes(copy) if size <= self.max_body else b""))

    async def _by_event(self, changes: Changes, result: Result, body: Stream) -> Chunks:
        """Learns from each event before it is passed on. The labels are added anew if the conversation has ended."""
        splitter = EventSplitter(self.max_body)
        async for chunk in body:
            events: list[Any] = []
            if changes.read_the_result and not changes.call.operation.model_api:
                with suppress(Unreadable):
                    events = [as_document(Headers(), chunk)] if result.status == 101 else _events_in(splitter, chunk)
            if events or changes.call.operation.is_long_lived:
                work = partial(changes.from_result, events, clock.now(), has_succeeded=_has_succeeded(result))
                await self.conversations.add(
                    changes.call.principal, await offload_if_large(len(chunk) * _COST_PER_BYTE, work)
                )
            yield chunk

    async def _add(self, call: Permitted, change: Change) -> None:
        """Adds what a result has taught. The call has happened by now, so a failure must not hide its outcome."""
        try:
            await self.conversations.add(call.principal, change)
        except (StoreError, Refusal) as error:
            call.audit.notes["not_remembered"] = True
            logger.error("a result was not added to its conversation", extra={"call_id": call.id, "cause": str(error)})


def _events_in(splitter: EventSplitter, chunk: bytes) -> list[Any]:
    events = splitter.feed(chunk.decode("latin-1"))  # which keeps a character whole that the chunk cuts in two
    return [as_document(Headers(), data_of(event).encode("latin-1")) for event in events]


def _has_succeeded(result: Result) -> bool:
    return result.outcome() is Outcome.SUCCEEDED and not result.is_tool_error


@dataclass
class StoredResultLabels(Stage):
    """Adds a stored result's labels and trust to the conversation that receives it, whoever made the call."""

    conversations: Conversations

    name = "labels"
    journeys = Journey.NEW | Journey.RESUMED | Journey.FETCHED

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(policy.labels_of(capability) or capability.trusted_fields)

    async def __call__(self, call: Permitted) -> Result:
        try:
            result = await self.onward(call)
        except Refusal as refusal:
            if refusal.is_stored:
                await self._label(call)
            raise
        if result.is_stored:
            await self._label(call)
        if result.is_stored and call.capability.trusted_fields and isinstance(result.body, bytes):
            with suppress(Unreadable):
                data, changes = result.data_in(await result.document(self.max_body)), Changes(self.context, call)
                work = partial(changes.from_result, data, clock.now(), has_succeeded=_has_succeeded(result))
                await self.conversations.add(
                    call.principal, await offload_if_large(len(result.body) * _COST_PER_BYTE, work)
                )
        return result

    async def _label(self, call: Permitted) -> None:
        change = Change(labels=self.context.policy.labels_of(call.capability))
        _note_gain(call, await self.conversations.add(call.principal, change))


def _note_gain(call: Permitted, labels: list[str]) -> None:
    if labels:
        call.audit.notes["gained"] = labels

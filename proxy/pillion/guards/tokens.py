"""Notes the tokens that a call to a model used, and refuses one that its budget has no room for.

The use is known only afterwards, so a guess is reserved first, and then exchanged for what the model reports.
"""

import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pillion.call import Answer
from pillion.guards.budget import account_of
from pillion.guards.guard import Permitted, offload_if_large, unreadable_as
from pillion.guards.stateful import StatefulGuard, unsent_for_want_of_a_store
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.wire import exact_json
from pillion.wire.chats import Usage, dig, tokens_in
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.events import EventSplitter, data_of
from pillion.wire.headers import MediaType, edited
from pillion.wire.stream import Chunks, Stream, read_whole

_LENGTHS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_ANY_AMOUNT = 2**62
_WRITTEN = re.compile(r'"(?:\w*content|text|thinking|delta|arguments|partial_json)": ?"((?:[^"\\]|\\.)*+)')

Settle = Callable[[Usage, Usage], Awaitable[None]]  # takes what was reported, and the least that was used


class TokenGuard(StatefulGuard):
    name = "tokens"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.is_a_model or bool(capability.tokens)

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Answer:
        with unreadable_as(Code.BAD_ARGUMENTS, "This call's tokens are counted, and it cannot be read"):
            plain = await offload_if_large(call.weight, lambda: call.plain_content(self._max_body))
            request, prompt = (
                await offload_if_large(len(plain), lambda: as_document(call.headers, plain)),
                tokens_in(len(plain)),
            )
        try:
            settle = await self._reserve(call, prompt + _most_output(request))
        except StoreError:
            raise unsent_for_want_of_a_store() from None
        call = replace(call, headers=edited(call.headers, drop=["accept-encoding"]))
        asks_for_usage = call.is_served and dig(request, "stream") and not dig(request, "stream_options")
        if asks_for_usage:
            call = call.with_content(exact_json.dumps(request | {"stream_options": {"include_usage": True}}).encode())
        try:
            answer = await self._next(call)
            if MediaType.of(answer.headers).is_event_stream:
                events = Stream.of(answer.body)
                headers = edited(answer.headers, drop=["content-length"])
                return replace(answer, headers=headers, body=self._counted(events, prompt, settle, asks_for_usage))
            with unreadable_as(Code.UPSTREAM_FAILED, "The model's answer cannot be read", sent=True):
                body = await read_whole(answer.body, self._max_body)
        except BaseException as error:
            may_have_run = not isinstance(error, Refusal) or error.sent or error.code is Code.TOO_LARGE
            await settle(Usage(), Usage(prompt if may_have_run else 0))
            raise
        reported = await offload_if_large(len(body), lambda: Usage().with_report(as_document(answer.headers, body)))
        is_guessed = answer.status < 400 and not any(reported)
        await settle(reported, Usage(prompt, tokens_in(len(body))) if is_guessed else Usage())
        return replace(answer, body=body)

    async def _reserve(self, call: Permitted, guess: int) -> Settle:
        rule, entry, notes = call.capability.tokens, call.trail.call_id, call.trail.notes
        spending = rule and self._lasting.budgets(f"tokens:{account_of(call, rule)}", rule.per)
        if rule and spending and not await spending.reserve(entry, min(guess, _ANY_AMOUNT), math.floor(rule.max)):
            raise Refusal(
                Code.OVER_BUDGET,
                f"Nothing was sent: {call.capability.name} allows {rule.max:,.0f} tokens in {rule.per / 3600:.3g} h. "
                f"{max(rule.max - await spending.total(), 0):,.0f} are left, and this call could take {guess:,}.",
            )

        async def settle(reported: Usage, guessed: Usage) -> None:
            used = Usage(reported.input or guessed.input, max(reported.output, guessed.output))
            notes.update(input_tokens=used.input, output_tokens=used.output)
            if used != reported:
                notes["tokens_estimated"] = True
            for direction, count in used._asdict().items():
                self._lasting.metrics.tokens.labels(call.agent.name, call.capability.name, direction).inc(count)
            with suppress(StoreError):  # the guess then stays spent
                if spending and await spending.reserve(f"{entry}:used", sum(used), _ANY_AMOUNT):
                    await spending.release(entry)

        return settle

    def _counted(self, body: Stream, prompt: int, settle: Settle, hides_usage: bool) -> Stream:
        """A report that only Pillion asked for is left out: it has no `choices`, which clients index."""
        reported, since, is_settled = Usage(), 0, False  # since: a guess at what was written after the last report

        async def finish() -> None:
            nonlocal is_settled
            if not is_settled:
                is_settled = True
                await settle(reported, Usage(prompt, reported.output + since))

        async def chunks() -> Chunks:
            nonlocal reported, since
            splitter = EventSplitter(self._max_body)
            try:
                async for chunk in body:
                    kept = ""
                    with unreadable_as(Code.UPSTREAM_FAILED, "The model's answer cannot be read", sent=True):
                        whole = splitter.feed(chunk.decode("latin-1"))
                    for event in whole:
                        report = _report_in(event)
                        since += sum(math.ceil(len(text) / 4) for text in _WRITTEN.findall(event))
                        if any(Usage().with_report(report)):
                            reported, since = reported.with_report(report), 0
                        kept += "" if report and dig(report, "choices") == [] else event
                    yield kept.encode("latin-1") if hides_usage else chunk
                yield splitter.rest.encode("latin-1") if hides_usage else b""
            finally:
                await finish()

        async def close() -> None:
            await body.aclose()
            await finish()

        return Stream(chunks(), close)


def _most_output(request: Any) -> int:
    longest = max((n for name in _LENGTHS if isinstance(n := dig(request, name), int)), default=0)
    return max(longest, 0) * (max(n, 1) if isinstance(n := dig(request, "n"), int) else 1)


def _report_in(event: str) -> Any:
    with suppress(Unreadable):
        return exact_json.loads(data_of(event)) if '_tokens"' in event else None
    return None

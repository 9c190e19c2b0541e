"""Adds the headers that an upstream needs and the agent must never hold, and scrubs them from the answer."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from pillion.call import Answer
from pillion.guards.guard import Handler, Permitted, Setting, sized
from pillion.guards.stateful import Services, StatefulGuard
from pillion.masking.scrubbing import Scrubber
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.codings import accepting_only_readable, decoded, decoded_stream
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, edited, for_new_body
from pillion.wire.mcp import Message
from pillion.wire.stream import Chunks, Stream


class UpstreamCredentials(StatefulGuard):
    name = "credentials"

    def __init__(self, setting: Setting, onward: Handler, services: Services) -> None:
        super().__init__(setting, onward, services)
        rules = setting.capability.headers
        secrets = {name: services.secrets.get(rule.secret, "") for name, rule in rules.items()}
        self._headers = {name: rules[name].prefix + secret for name, secret in secrets.items()}
        self._unusable = [name for name, secret in secrets.items() if not secret or not secret.isprintable()]
        self._scrubber = Scrubber(filter(None, secrets.values()))

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.headers or capability.identify)

    async def __call__(self, call: Permitted) -> Answer:
        if self._unusable:
            detail = f"Nothing was sent: Pillion has no usable value for the header {self._unusable[0]}."
            raise Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5)
        headers = edited(call.headers, drop=[name.replace("-", "_") for name in self._headers], put=self._headers)
        if call.capability.identify:
            headers.extend({"Pillion-Agent": call.agent.name, "Pillion-Call-Id": call.trail.call_id})
        if not self._headers:
            return await self._next(replace(call, headers=headers))
        aside = call.aside and partial(self._scrubbed_aside, call.aside)
        answer = await self._next(replace(call, headers=accepting_only_readable(headers), aside=aside))
        answer = replace(answer, headers=Headers((n, self._scrubber.text(v)) for n, v in answer.headers.items()))
        aftermath = call.aftermath(answer.status)
        if isinstance(body := answer.body, Stream):
            if answer.status == 101:
                return replace(answer, body=body.through(self._scrubbed_messages))
            if "content-encoding" in answer.headers:
                answer, body = (
                    replace(answer, headers=for_new_body(answer.headers, None)),
                    decoded_stream(answer.headers, body),
                )
            return replace(answer, body=body.through(lambda chunks: self._scrubbed(chunks, aftermath)))
        try:
            plain = await sized(len(body) * 8, lambda: decoded(answer.headers, body, self._max_body))
        except Unreadable as error:
            raise _unscrubbable(error, aftermath) from None
        if (scrubbed := self._scrubber.whole(plain)) == plain:
            return answer
        return replace(answer, headers=for_new_body(answer.headers, scrubbed), body=scrubbed)

    async def _scrubbed_aside(self, aside: Callable[[Message], Awaitable[None]], message: Message) -> None:
        await aside(exact_json.loads(self._scrubber.text(exact_json.dumps(message))))

    async def _scrubbed_messages(self, messages: Stream) -> Chunks:
        async for message in messages:
            yield type(message)(self._scrubber.whole(message))

    async def _scrubbed(self, chunks: Stream, aftermath: str) -> Chunks:
        held = b""
        try:
            async for chunk in chunks:
                ready, held = self._scrubber.so_far(held + chunk)
                yield ready
        except Unreadable as error:
            raise _unscrubbable(error, aftermath) from None
        yield held


def _unscrubbable(error: Unreadable, aftermath: str) -> Refusal:
    detail = f"The answer must be checked for Pillion's credentials, and cannot be: {error}.{aftermath}"
    return Refusal(Code.UNMASKABLE, detail, sent=True)

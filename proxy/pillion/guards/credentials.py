"""Adds the headers that an upstream needs and the agent must never hold, and scrubs them from the answer."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from pillion.call import Answer
from pillion.connectors.scrubbed import scrubbed
from pillion.guards.guard import GuardContext, Handler, Permitted
from pillion.guards.stateful import Services, StatefulGuard
from pillion.masking.scrubbing import Scrubber
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.codings import accepting_only_readable
from pillion.wire.headers import edited
from pillion.wire.mcp import Message


class UpstreamCredentials(StatefulGuard):
    name = "credentials"

    def __init__(self, setting: GuardContext, onward: Handler, services: Services) -> None:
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
        return await scrubbed(answer, self._scrubber, self._max_body, call.retry_advice(answer.status))

    async def _scrubbed_aside(self, aside: Callable[[Message], Awaitable[None]], message: Message) -> None:
        await aside(exact_json.loads(self._scrubber.text(exact_json.dumps(message))))

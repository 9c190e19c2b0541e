"""An HTTP service at a base URL, with credentials that the agent never holds."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pillion.call import NOT_CARRIED_OUT, Answer, Call, Effect, InternalCaller
from pillion.connectors.connector import Connector, Invocation
from pillion.connectors.failures import Failures
from pillion.connectors.http.requests import build
from pillion.connectors.http.tokens import ClientCredentials, signed_for
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.scrubbed import scrubbed
from pillion.masking.scrubbing import Scrubber
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.policy.connectors import Web
from pillion.refusal import Code, Refusal
from pillion.wire.codings import accepting_only_readable
from pillion.wire.headers import Headers, edited
from pillion.wire.stream import discard

_CONNECT_WITHIN = 3


async def without_redirect(answer: Answer, invocation: Invocation) -> Answer:
    """Says what a redirect means for a write, since whoever invokes a capability cannot follow one."""
    if not (invocation.is_write and 300 <= answer.status < 400):
        return answer
    await discard(answer.body)
    if answer.status in NOT_CARRIED_OUT:
        return Answer.of_json("The upstream redirected this write, and did not carry it out.", answer.status)
    return Answer.of_json({"status": answer.status, "location": answer.headers.get("location")})


class HttpConnector(Connector):
    grace = None
    describes_itself = False

    def __init__(self, config: Web, context: ConnectorContext) -> None:
        self.config, self._context = config, context
        self._headers = dict(config.headers)
        self._reach = AddressScope.of(config.base_url.host)
        self._oauth = ClientCredentials(config.oauth, context) if config.oauth else None

    async def invoke(self, invocation: Invocation) -> Answer:
        assert invocation.rule.request
        answer = await self.send(build(invocation.rule.request, self.config.base_url, invocation), invocation)
        return await without_redirect(answer, invocation)

    async def send(self, call: Call, invocation: Invocation) -> Answer:
        if invocation.policy.matcher.denial(call.method, call.url):
            raise Refusal(Code.NOT_ALLOWED, "Nothing was sent: a deny rule forbids the URL that this leads to.")
        effect, timeout = Effect.WRITE if invocation.is_write else Effect.READ, invocation.rule.timeout
        return await self.authorized(
            call, invocation, lambda call: self._context.forwarder.send(call, effect, self._reach, timeout)
        )

    async def authorized(self, call: Call, invocation: Invocation, send: Callable[[Call], Awaitable[Answer]]) -> Answer:
        config = self.config
        credentials = {name: self._context.value_of(value) for name, value in self._headers.items()}
        secrets = [self._context.secrets[value.secret] for value in self._headers.values()]
        if config.jwt:
            secrets.append(signed_for(invocation.caller, config.jwt, self._context.secret(config.jwt, "key")))
        elif self._oauth:
            secrets.append(await self._oauth.token(invocation.rule.timeout))
        if not secrets:
            return await send(call)
        if config.jwt or config.oauth:
            credentials["authorization"] = f"Bearer {secrets[-1]}"
        answer = await send(replace(call, headers=accepting_only_readable(edited(call.headers, put=credentials))))
        if answer.status == 401 and self._oauth:
            self._oauth.forget()
        happened = " The write did happen: do not send it again." if invocation.is_write and answer.status < 400 else ""
        return await scrubbed(answer, Scrubber(filter(None, secrets)), invocation.policy.config.max_body, happened)

    async def health(self) -> None:
        """With no `health` path, only that it takes a connection: Pillion makes no request that nobody asked for."""
        base, forwarder = self.config.base_url, self._context.forwarder
        if not self.config.health:
            failures = Failures(base.authority, Effect.READ)
            (await forwarder.dialer.dial(base, self._reach, _CONNECT_WITHIN, failures, raw=True)).close()
            return
        call = Call(
            method="GET",
            url=replace(base, path=self.config.health),
            headers=Headers(),
            body=b"",
            caller=InternalCaller(""),
        )
        answer = await forwarder.send(call, Effect.READ, self._reach, BRIEF)
        await discard(answer.body)
        if answer.status >= 400:
            raise ConnectionError

"""An HTTP service at a base URL, with credentials that the agent never holds."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pillion.connectors.connector import Connector, Invocation
from pillion.connectors.credentials import AnyOperation, CredentialInjector
from pillion.connectors.failures import Failures
from pillion.connectors.http.requests import build
from pillion.connectors.http.tokens import signed_for
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.oauth import TokenEndpoint
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import NOT_CARRIED_OUT, Result
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import BRIEF
from pillion.policy.connectors import Web
from pillion.policy.served import HttpCapability
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.response import HttpResponse
from pillion.wire.headers import USER_AGENT, Headers, edited
from pillion.wire.stream import discard

_CONNECT_WITHIN = 3


def effect_of(invocation: Invocation) -> Effect:
    return Effect.WRITE if invocation.is_write else Effect.READ


async def without_redirect(reply: Result, invocation: Invocation) -> Result:
    """Says what a redirect means for a write, since whoever invokes a capability cannot follow one."""
    if not (invocation.is_write and 300 <= reply.status < 400):
        return reply
    await discard(reply.body)
    if reply.status in NOT_CARRIED_OUT:
        return HttpResponse.of_json("The upstream redirected this write, and did not carry it out.", reply.status)
    return HttpResponse.of_json({"status": reply.status, "location": reply.headers.get("location")})


class HttpConnector(Connector):
    grace = None
    describes_itself = False

    def __init__(self, config: Web, context: ConnectorContext) -> None:
        self.config, self._context = config, context
        self._headers = dict(config.headers)
        self._reach = AddressScope.of(config.base_url.host)
        client = config.oauth or config.exchange
        self._tokens = client and TokenEndpoint(client, context.secret(client, "client_secret"), context.forwarder)

    async def invoke(self, invocation: Invocation) -> Result:
        request = build(invocation.rule_as(HttpCapability).request, self.config.base_url, invocation)
        reply = await self.send(request, invocation)
        return await without_redirect(reply, invocation)

    async def send(self, call: HttpRequest, invocation: Invocation) -> Result:
        if invocation.policy.matcher.denial(call.method, call.url):
            raise Refusal(Code.NOT_ALLOWED, "Nothing was sent: a deny rule forbids the URL that this leads to.")
        forward = self._context.forwarder.send
        call = (
            call
            if "user-agent" in call.headers
            else call.with_headers(edited(call.headers, put={"user-agent": USER_AGENT}))
        )
        return await self.authorized(
            call,
            invocation,
            lambda each: forward(each, effect_of(invocation), self._reach, invocation.timeouts, invocation.owner),
        )

    async def authorized(
        self, operation: AnyOperation, invocation: Invocation, send: Callable[[AnyOperation], Awaitable[Result]]
    ) -> Result:
        """Sends an operation with this connector's credentials."""
        config = self.config
        credentials = {name: self._context.value_of(value) for name, value in self._headers.items()}
        secrets = [self._context.secrets[value.secret] for value in self._headers.values()]

        def bearing(token: str) -> Awaitable[Result]:
            injector = CredentialInjector(
                credentials | ({"authorization": f"Bearer {token}"} if token else {}), [*secrets, token]
            )
            return injector.send(operation, send, effect_of(invocation), invocation.policy.config.max_body)

        if self._tokens:
            return await self._tokens.authorized(invocation.end_user, invocation.timeouts, bearing)
        return await bearing(
            signed_for(invocation.caller, config.jwt, self._context.secret(config.jwt, "key")) if config.jwt else ""
        )

    async def health(self) -> None:
        """Checks that the service is up.

        With no `health` path, only that it takes a connection: Pillion makes no request that nobody asked for.
        """
        base, forwarder = self.config.base_url, self._context.forwarder
        if not self.config.health:
            failures = Failures(base.authority, Effect.READ)
            (await forwarder.dialer.dial(base, self._reach, _CONNECT_WITHIN, failures, raw=True)).close()
            return
        headers = Headers({"user-agent": USER_AGENT})
        call = HttpRequest(method="GET", url=replace(base, path=self.config.health), headers=headers)
        reply = await forwarder.send(call, Effect.READ, self._reach, BRIEF)
        await discard(reply.body)
        if reply.status >= 400:
            raise ConnectionError

"""Sends a proxied call in its protocol, with the credentials that its rule has Pillion fetch or compute."""

from collections.abc import Awaitable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from pillion.connectors.breaker import UNHEALTHY_STATUSES, Circuit
from pillion.connectors.credentials import CredentialInjector
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.git import send_push
from pillion.connectors.mcp.relay import McpRelay
from pillion.connectors.oauth import TokenEndpoint
from pillion.core.operation import Operation
from pillion.core.refusal import Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.policy import Policy
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.secrets import Secrets, secret_of
from pillion.protocols.git.push import GitPush
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.upgrades import WebSocketUpgrade
from pillion.protocols.mcp.message import McpMessage

if TYPE_CHECKING:
    from pillion.connectors.aws import AwsSigner
    from pillion.connectors.grpc.relay import MethodFinder

_MAX_FAILING_HOSTS = 4096


class Proxying:
    def __init__(self, forwarder: Forwarder) -> None:
        self.mcp = McpRelay(forwarder)
        self.secrets: Secrets = {}
        self._forwarder = forwarder
        self._failing_hosts: dict[tuple[str, int], Circuit] = {}
        self._token_endpoint = lru_cache(256)(lambda config, secret: TokenEndpoint(config, secret, forwarder))

    @cached_property
    def grpc_methods(self) -> "MethodFinder":
        from pillion.connectors.grpc.relay import MethodFinder

        return MethodFinder()

    @cached_property
    def _aws(self) -> "AwsSigner":
        from pillion.connectors.aws import AwsSigner

        return AwsSigner()

    def send(self, call: Permitted, rule: ProxiedCapability, policy: Policy, operation: Operation) -> Awaitable[Result]:
        if not (rule.aws or rule.exchange):
            return self._through_the_breaker(call, rule, policy, operation)
        send, limit = partial(self._through_the_breaker, call, rule, policy), policy.config.max_body
        if rule.aws:
            assert isinstance(operation, HttpRequest)
            return self._aws.send(operation, rule.aws, send, call.effect, limit)
        assert rule.exchange

        def bearing(token: str) -> Awaitable[Result]:
            return CredentialInjector({"authorization": f"Bearer {token}"}, [token]).send(
                operation, send, call.effect, limit
            )

        endpoint = self._token_endpoint(rule.exchange, self.secrets.get(secret_of(rule.exchange, "client_secret"), ""))
        return endpoint.authorized(call.principal.user, rule.timeout, bearing)

    async def _through_the_breaker(
        self, call: Permitted, rule: ProxiedCapability, policy: Policy, operation: Operation
    ) -> Result:
        url = operation.url  # type: ignore[attr-defined]  # every proxied operation has one
        if circuit := self._failing_hosts.get(host := (url.host, url.port)):
            circuit.admit(url.authority, policy.config.breaker)
        try:
            reply = await self._in_its_protocol(call, rule, operation, policy.config.max_body)
        except Refusal as refusal:
            if refusal.blames_upstream:
                self._failed(host, policy)
            raise
        if reply.status in UNHEALTHY_STATUSES:
            self._failed(host, policy)
        elif self._failing_hosts:
            self._failing_hosts.pop(host, None)
        return reply

    def _in_its_protocol(
        self, call: Permitted, rule: ProxiedCapability, operation: Operation, limit: int
    ) -> Awaitable[Result]:
        reach, timeout, owner = rule.match.reach, rule.timeout, call.principal.key
        if isinstance(operation, WebSocketUpgrade):
            return self._forwarder.upgrade(operation, reach, timeout, limit)
        if isinstance(operation, HttpRequest) and not rule.has_listings:
            return self._forwarder.send(operation, call.effect, reach, timeout, owner)
        if isinstance(operation, HttpRequest | McpMessage):
            return self.mcp.send(call, operation, limit)
        send = partial(self._forwarder.send, effect=call.effect, reach=reach, timeout=timeout, owner=owner)
        if isinstance(operation, GitPush):
            return send_push(operation, send, limit)
        from pillion.connectors.grpc.relay import relay  # protobuf loads with the first gRPC call

        return relay(operation, send, limit)  # type: ignore[arg-type]

    def _failed(self, host: tuple[str, int], policy: Policy) -> None:
        self._failing_hosts.setdefault(host, Circuit()).note(policy.config.breaker, failed=True)
        if len(self._failing_hosts) > _MAX_FAILING_HOSTS:
            del self._failing_hosts[next(iter(self._failing_hosts))]

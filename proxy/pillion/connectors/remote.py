"""A connector that runs elsewhere, and tells Pillion where it is and what it offers."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from pillion.connectors import webhooks
from pillion.connectors.connector import Connector, Invocation, Offer, Unavailable
from pillion.connectors.http.connector import effect_of, without_redirect
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.results import jsonable
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.addresses import AddressScope, Zone
from pillion.policy.connectors import RemoteConfig
from pillion.wire import exact_json
from pillion.wire.url import Url

_REACH = AddressScope(frozenset((Zone.PRIVATE, Zone.LOOPBACK)))


class Absent(Unavailable):
    def __init__(self, state: str) -> None:
        super().__init__(f"it is {state}")
        self.state = state


@dataclass
class Registration:
    url: Url
    offers: Sequence[Offer]
    labels: dict[str, str]
    heard: float = field(default_factory=time.monotonic)


class RemoteConnector(Connector):
    grace = None

    def __init__(self, config: RemoteConfig, context: ConnectorContext) -> None:
        self.config = config
        self.token = context.secret(config, "token")
        self.registration: Registration | None = None
        self._forwarder = context.forwarder

    async def capabilities(self) -> Sequence[Offer]:
        return self.registration.offers if self.registration else ()

    async def invoke(self, invocation: Invocation) -> Result:
        url = self._live().url
        if invocation.policy.matcher.denial("POST", url):
            raise Refusal(Code.NOT_ALLOWED, "Nothing was sent: a deny rule forbids this connector's URL.")
        asked = {"tool": invocation.tool, "arguments": invocation.arguments, "caller": asdict(invocation.caller)}
        call = webhooks.signed(url, self.token, invocation.caller.call_id, exact_json.dumps(jsonable(asked)).encode())

        response = await self._forwarder.send(call, effect_of(invocation), _REACH, invocation.timeouts)
        return await without_redirect(response, invocation)

    async def health(self) -> None:
        self._live()

    def _live(self) -> Registration:
        if not self.registration:
            raise Absent("unregistered")
        if time.monotonic() - self.registration.heard > self.config.stale_after:
            raise Absent("stale")
        return self.registration

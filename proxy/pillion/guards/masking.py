"""Hides a rule's kinds, patterns and fields in a request. What it cannot read, it refuses."""

from functools import cache, partial

from pillion.core.errors import refusal_to_mask
from pillion.core.verdict import Allow, Refuse, Verdict
from pillion.guards.guard import Guard, GuardContext
from pillion.guards.permitted import Permitted
from pillion.masking.chat_cache import SHORTEST_REQUEST, ChatCache
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.masking.styles import Blocked
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.proxied import ProxiedCapability
from pillion.wire.errors import Unreadable
from pillion.wire.values import replace


class Maskers:
    """Builds the masker for one direction of a capability's calls, once for each set of roles."""

    def __init__(self, context: GuardContext, *, for_responses: bool) -> None:
        self._context, self._for_responses = context, for_responses
        self._for_roles = cache(self._build)
        rule = context.capability
        # Under a wildcard host the agent chooses the upstream, so nothing says that it is a model's provider.
        self._names_its_host = not (isinstance(rule, ProxiedCapability) and rule.match.url.has_wildcard_host)

    def of(self, call: Permitted) -> Masker | None:
        masker, api = self._for_roles(call.agent.roles), call.operation.model_api
        return api.sparing_signed_blocks(masker) if masker and api and self._names_its_host else masker

    def _build(self, roles: tuple[str, ...]) -> Masker | None:
        mask = self._context.capability.mask_of(roles)
        if not mask or not (mask.masks_responses if self._for_responses else mask.request):
            return None
        return mask.masker(mask.response if self._for_responses else mask.request, self._context.key.tokens)


class RequestMask(Guard):
    name = "request mask"

    def __init__(self, context: GuardContext) -> None:
        super().__init__(context)
        self._maskers = Maskers(context, for_responses=False)
        self._chats = ChatCache()

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return any(mask.request for mask in capability.masks)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        if not (masker := self._maskers.of(call)):
            return Allow(call)
        if call.operation.model_api and call.operation.weight > SHORTEST_REQUEST:
            owner = call.principal.key, call.agent.roles, self._context.key.tokens.newest_key
            masker = replace(masker, for_chats=partial(self._chats.mask, owner=owner))
        try:
            operation = call.operation.with_headers(mask_headers(masker, call.operation.headers, of_request=True))
            return Allow(replace(call, operation=operation.masked(masker, self._max_body)))
        except (Blocked, Unreadable) as error:
            return Refuse(refusal_to_mask(error, "This request", " Nothing was sent."))

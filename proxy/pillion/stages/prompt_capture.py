"""Takes the user's request from an agent's calls to models, for reflection to judge its next calls by."""

from contextlib import suppress
from dataclasses import dataclass

from pillion.core.offload import offload_if_large
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.stage import Journey, Stage
from pillion.stages.user_requests import UserRequests
from pillion.wire.codings import decoded
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.stream import Stream
from pillion.wire.values import replace

_WAIT_FOR_BODY = 5


@dataclass
class UserPromptCapture(Stage):
    requests: UserRequests

    name = "user's request"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        may_chat = capability.connector_kind == "model" or not capability.is_served
        return policy.reflects and may_chat and not capability.reflect

    async def __call__(self, call: Permitted) -> Result:
        operation, api = call.operation, call.operation.model_api
        if not api or call.is_internal:
            return await self.onward(call)
        if isinstance(body := operation.body, Stream):
            body, rest = await body.head_start(_WAIT_FOR_BODY, self.max_body)
            read = rest.after(body) if rest else body
            call = replace(call, operation=replace(operation, body=read), original=replace(call.original, body=read))

        def said() -> list[str]:
            with suppress(Unreadable):
                return api.user_texts(as_document(operation.headers, decoded(operation.headers, body, self.max_body)))
            return []

        if texts := await offload_if_large(max(operation.weight, len(body)), said):
            self.requests.note(call.principal, texts[-1])
        return await self.onward(call)

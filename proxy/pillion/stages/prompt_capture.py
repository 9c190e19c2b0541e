"""Takes the user's words from an agent's calls to models, for provenance and reflection to judge later calls by."""

from contextlib import suppress
from dataclasses import dataclass

from pillion.conversations.registry import Conversations
from pillion.conversations.state import Change
from pillion.core.offload import offload_if_large
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.buffering import peek
from pillion.stages.stage import Journey, Stage
from pillion.stages.user_requests import UserRequests
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable


@dataclass
class UserPromptCapture(Stage):
    requests: UserRequests
    conversations: Conversations

    name = "user's words"
    journeys = Journey.NEW

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        may_chat = capability.connector_kind == "model" or not capability.is_served
        return may_chat and (policy.reflects or policy.tracks_conversations)

    async def __call__(self, call: Permitted) -> Result:
        policy, api = self.context.policy, call.operation.model_api
        for_reflection = policy.reflects and not call.capability.reflect
        for_provenance = policy.tracking(call.agent).words
        # A flow builds its prompts from the agent's arguments and from results, so they are not the user's.
        if not api or call.is_internal or not (for_reflection or for_provenance):
            return await self.onward(call)
        call, request = await peek(call, self.max_body)

        def said() -> list[str]:
            with suppress(Unreadable):
                return api.user_texts(as_document(request.headers, request.content(self.max_body)))
            return []

        texts = await offload_if_large(request.weight, said)
        if texts and for_reflection:
            self.requests.note(call.principal, texts[-1])
        if for_provenance:
            await self.conversations.add(call.principal, Change(model_words=texts))
        return await self.onward(call)

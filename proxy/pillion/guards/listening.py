"""Takes the user's request from an agent's calls to models, for reflection to judge its next calls by."""

from contextlib import suppress
from dataclasses import replace

from pillion.call import Answer, Credentials
from pillion.guards.guard import Permitted, offload_if_large
from pillion.guards.stateful import StatefulGuard
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.wire.chats import CHAT_PATHS, last_user_text
from pillion.wire.codings import decoded
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.stream import Stream

_WAIT_FOR_BODY = 5


class Listening(StatefulGuard):
    name = "user's request"

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        may_chat = capability.connector.kind == "model" if capability.connector else not capability.is_served
        return policy.reflects and may_chat and not capability.reflect

    async def __call__(self, call: Permitted) -> Answer:
        is_a_chat = call.method == "POST" and (call.is_served or call.url.path.endswith(CHAT_PATHS))
        if not is_a_chat or not isinstance(call.caller, Credentials):
            return await self._next(call)
        if isinstance(body := call.body, Stream):
            body, rest = await body.head_start(_WAIT_FOR_BODY, self._max_body)
            read = rest.after(body) if rest else body
            call = replace(call, body=read, original=replace(call.original, body=read))

        def heard() -> str:
            with suppress(Unreadable):
                return last_user_text(as_document(call.headers, decoded(call.headers, body, self._max_body)))
            return ""

        if request := await offload_if_large(max(call.weight, len(body)), heard):
            self._lasting.requests.note(call, request)
        return await self._next(call)

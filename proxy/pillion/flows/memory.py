"""The earlier turns of a flow in one conversation. They are stored, bounded and ended with that conversation."""

import json
from dataclasses import dataclass
from typing import Any

from pillion.conversations.registry import Conversations, id_of
from pillion.conversations.state import Change
from pillion.core.caller import ConversationId, Principal

_LONGEST = 8000  # characters of a question or an answer


@dataclass
class Memory:
    _conversations: Conversations
    _principal: Principal
    _flow: str

    @property
    def _name(self) -> str:
        return f"{self._flow} turns"  # no capability has this name, so `seen` cannot read it

    @property
    def _is_private(self) -> bool:
        """Without an id or an end user, one conversation could hold the turns of different people."""
        return self._principal.conversation != ConversationId()

    async def turns(self) -> list[dict[str, Any]]:
        if not self._is_private:
            return []
        state = await self._conversations.state_of(id_of(self._principal))
        own = (each for each in state.calls_to(self._name) if each.pop("owner", None) == self._principal.owner)
        return list(own)

    async def add(self, question: str, answer: str) -> None:
        if self._is_private:
            turn = {"owner": self._principal.owner, "question": question[:_LONGEST], "answer": answer[:_LONGEST]}
            await self._conversations.add(self._principal, Change(calls=[(self._name, json.dumps(turn))]))

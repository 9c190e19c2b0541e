"""The providers of which Pillion knows only the paths."""

from typing import Any

from pillion.protocols.models.provider import Provider, user_turns
from pillion.wire.documents import dig


class Gemini(Provider):
    paths = r":(?:generateContent|streamGenerateContent)"

    def user_texts(self, request: Any) -> list[str]:
        return user_turns(dig(request, "contents"), "parts")


class Ollama(Provider):
    paths = r"/api/(?:chat|generate|embed)"


class BedrockConverse(Provider):
    paths = r"/model/[^/]+/converse(?:-stream)?"

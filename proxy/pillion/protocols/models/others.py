"""The providers of which Pillion knows only the paths."""

from pillion.protocols.models.provider import Provider


class Gemini(Provider):
    paths = r":(?:generateContent|streamGenerateContent)"


class Ollama(Provider):
    paths = r"/api/(?:chat|generate|embed)"


class BedrockConverse(Provider):
    paths = r"/model/[^/]+/converse(?:-stream)?"

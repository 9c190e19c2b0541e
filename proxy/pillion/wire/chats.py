"""What Pillion reads in the bodies of model APIs: OpenAI's chat and responses, and Anthropic's messages."""

import re
from typing import Any, NamedTuple

CHAT_PATHS = ("/chat/completions", "/messages", "/responses")


_MODEL_PATH = re.compile(
    r"(?:/(?:chat|v1)/completions|/v1/(?:messages(?:/count_tokens)?|responses(?:/compact)?|embeddings|realtime)"
    r"|/openai/(?:responses|deployments/[^/]+/embeddings)|/api/(?:chat|generate|embed)"
    r"|/model/[^/]+/(?:converse|invoke)[\w-]*|:(?:generateContent|streamGenerateContent|(?:streamR|r)awPredict))$"
)


def is_model_path(path: str) -> bool:
    """Whether a POST to this path asks a model for an answer, which changes nothing."""
    return bool(_MODEL_PATH.search(path))


class Usage(NamedTuple):
    input: int = 0
    output: int = 0

    def with_report(self, document: Any) -> "Usage":
        """A stream's reports are running totals, and each may hold only one of the two."""
        usage = dig(document, "usage") or dig(document, "message", "usage") or dig(document, "response", "usage")

        def count(*names: str) -> int:
            return sum(min(n, 2**40) for name in names if isinstance(n := dig(usage, name), int) and n > 0)

        read = count("prompt_tokens") or count("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        written = count("completion_tokens") or count("output_tokens")
        return Usage(max(self.input, read or count("total_tokens") - written), max(self.output, written))


def tokens_in(size: int) -> int:
    """A guess from a number of bytes."""
    return size // 4 + 1


def dig(document: Any, *path: str | int) -> Any:
    """None where the document has another shape."""
    try:
        for step in path:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(text for part in content if isinstance(text := dig(part, "text"), str))
    return content if isinstance(content, str) else ""


def last_user_text(request: Any) -> str:
    """Tools' results come in the user's turn too, and hold no text of the user's."""
    turns = dig(request, "messages") or dig(request, "input")
    if not isinstance(turns, list):
        return text_of(turns)
    said = (text_of(dig(turn, "content")) for turn in reversed(turns) if dig(turn, "role") == "user")
    return next(filter(str.strip, said), "")

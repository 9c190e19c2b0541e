"""An MCP message. Its data is masked and keeps its JSON types; what the protocol itself needs is left alone."""

import base64
from typing import Any

from pillion.masking.formats.documents import mask_document
from pillion.masking.formats.json_text import mask_json
from pillion.masking.masker import Masker
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.events import data_of, field_of, with_data
from pillion.wire.headers import MediaType
from pillion.wire.text import as_text, is_binary

_PROTOCOL = frozenset(
    "type mimeType role resultType requestState cursor nextCursor progressToken requestId "
    "protocolVersion supportedVersions capabilities serverInfo clientInfo tools prompts taskId".split()
)
_ENVELOPE = frozenset({"jsonrpc", "id", "method"})
_CONTAINERS = frozenset(
    "result params error content contents messages resource resources resourceTemplates ref notifications".split()
)
_DATA = frozenset({"structuredContent", "data", "arguments", "input"})
_RESERVED = "io.modelcontextprotocol/"
_BY_ID = ("inputRequests", "inputResponses")
_PLAIN = frozenset("text message uri uriTemplate name title description code progress total level ttlMs".split())


def mask_message(masker: Masker, value: Any, depth: int = 0) -> Any:
    if depth > exact_json.MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {exact_json.MAX_DEPTH} deep")
    if isinstance(value, str):
        return mask_document(masker, value, MediaType())
    if isinstance(value, list):
        return [mask_message(masker, item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in ("image", "audio") and masker.passes_binary:
        return mask_message(masker, {**value, "type": None, "data": None}, depth) | {
            key: value.get(key) for key in ("type", "data")
        }
    if value.get("type") in ("image", "audio"):
        return {"type": "text", "text": f"[Pillion withheld this {value['type']}: it cannot be masked.]"}
    return {name: _member(masker, name, item, depth) for name, item in value.items()}


def mask_event(masker: Masker, event: str) -> str:
    data = data_of(event)
    if not data or field_of(event, "event") == "endpoint":
        return event
    return with_data(event, exact_json.dumps(mask_message(masker, exact_json.loads(data))))


def _member(masker: Masker, name: str, value: Any, depth: int) -> Any:
    if name in _PROTOCOL or name.startswith(_RESERVED) or (name in _ENVELOPE and not depth):
        return value
    if name == "blob" and isinstance(value, str):
        return _blob(masker, value)
    if name == "_meta" and isinstance(value, dict):
        own = {key: item for key, item in value.items() if key == "progressToken" or key.startswith(_RESERVED)}
        return own | _data(masker, {key: item for key, item in value.items() if key not in own})
    if name in _BY_ID and isinstance(value, dict):
        return {key: mask_message(masker, item, depth + 1) for key, item in value.items()}
    is_a_form = name == "content" and isinstance(value, dict) and "type" not in value
    if (name in _CONTAINERS and not is_a_form) or (name in _PLAIN and not isinstance(value, dict | list)):
        return mask_message(masker, value, depth + 1)
    if name in _DATA or is_a_form:
        return _data(masker, value)
    return next(iter(_data(masker.without_fields if name == "requestedSchema" else masker, {name: value}).values()))


def _data(masker: Masker, value: Any) -> Any:
    text = exact_json.dumps([value])
    return value if (masked := mask_json(masker, text)) == text else _with_types_of(value, exact_json.loads(masked)[0])


def _blob(masker: Masker, encoded: str) -> str:
    try:
        if is_binary(MediaType(), content := base64.b64decode(encoded)) and masker.passes_binary:
            return encoded
        text = as_text(content)
    except ValueError:
        raise Unreadable("it holds a resource that is not text") from None
    return base64.b64encode(mask_document(masker, text, MediaType()).encode()).decode()


def _with_types_of(original: Any, masked: Any) -> Any:
    """Restores the JSON types of masked values.

    Clients check a result against the tool's schema, so a hidden number becomes 0 and not a string.
    """
    if original == masked and not isinstance(original, exact_json.Ambiguous):
        return masked
    if isinstance(original, dict):
        pairs = zip(exact_json.pairs_of(original), exact_json.pairs_of(masked), strict=True)
        return {name: _with_types_of(before, after) for (_, before), (name, after) in pairs}
    if isinstance(original, list):
        return list(map(_with_types_of, original, masked))
    if isinstance(masked, str) and not isinstance(original, str):
        return False if isinstance(original, bool) else 0
    return masked

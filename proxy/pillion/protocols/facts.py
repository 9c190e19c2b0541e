"""Builds the read that fetches a fact."""

from typing import Any
from urllib.parse import unquote, urlencode

from pillion.core.operation import Operation
from pillion.policy.capability import Capability
from pillion.policy.proxied import ProxiedCapability
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.served import ServedCall
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers


def read_of(source: Capability, arguments: dict[str, Any]) -> Operation:
    """Makes a served call, or a GET whose path takes the arguments that it names. The rest go in its query string."""
    if not isinstance(source, ProxiedCapability):
        return ServedCall.of(source.name, arguments)
    in_path = {name: _segment(name, arguments[name], source) for name in source.path_names}
    others = ((name, value) for name, value in arguments.items() if name not in in_path and value is not None)
    query = [(name, _text(item)) for name, value in others for item in (value if isinstance(value, list) else [value])]
    headers = Headers({"accept": "application/json", "user-agent": "pillion"})
    return HttpRequest(method="GET", url=source.match.url.filled(in_path, urlencode(query)), headers=headers)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)


def _segment(name: str, value: Any, source: ProxiedCapability) -> str:
    """Refuses a value with which a server could read another record than the one that the call changes."""
    text = _text(value)
    parts = unquote(text).replace("\\", "/").split("/")
    has_a_slash = len(parts) > 1 and not source.match.encoded_slash
    if not isinstance(value, str | int | float) or has_a_slash or not all(part.strip(". ") for part in parts):
        raise Unreadable(
            f'"{name}" goes into a path, so it must be text or a number, without a slash, and not just dots'
        )
    return text

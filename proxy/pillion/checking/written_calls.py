"""Parses a call as people write it in a rule test or for `pillion explain`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pillion.core.operation import Operation
from pillion.policy.policy import Policy
from pillion.policy.proxied import GitCapability
from pillion.protocols.git.lines import FLUSH
from pillion.protocols.git.push import GitPush, GitRead
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.http.upgrades import Tunnel, WebSocketUpgrade
from pillion.protocols.mcp.message import McpMessage, at_an_mcp_server
from pillion.protocols.served import ServedCall, Subscription
from pillion.wire import exact_json
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.stream import Stream
from pillion.wire.url import Url

_MCP_METHODS = {"tool": "tools/call", "resource": "resources/read", "prompt": "prompts/get"}


def operation_of(policy: Policy, words: Sequence[str], data: Any, given: Mapping[str, str]) -> Operation:
    method, url, *name = words
    text = (data or "") if isinstance(data, str | None) else exact_json.dumps(data)
    headers = Headers(given)
    if text:
        is_json = text.lstrip().startswith(("{", "["))
        headers.setdefault("content-type", "application/json" if is_json else "application/x-www-form-urlencoded")
    if method.lower() in ("invoke", "subscribe"):
        if not isinstance(values := exact_json.loads(text or "{}"), dict):
            raise Unreadable("its data must be a JSON object of arguments")
        return (ServedCall if method.lower() == "invoke" else Subscription).of(url, values)
    if method.lower() == "grpc":
        return _grpc_call(Url.parse("/".join([url.rstrip("/"), *name])), headers, text)
    if method.lower() == "push" and name:
        return _push(url, name[0], headers)
    if method.lower() in _MCP_METHODS and name:
        key = "uri" if method.lower() == "resource" else "name"
        params = {key: name[0], **({"arguments": exact_json.loads(text)} if text else {})}
        text = exact_json.dumps({"jsonrpc": "2.0", "id": 1, "method": _MCP_METHODS[method.lower()], "params": params})
        method = "POST"
    parsed = Url.parse(url if method.upper() != "CONNECT" or "//" in url else f"https://{url}")
    body = text.encode(errors="surrogateescape")
    if url.lower().startswith(("ws://", "wss://")):
        return WebSocketUpgrade(method="GET", url=parsed, headers=headers, outgoing=Stream.of(b""))
    request = (Tunnel if method.upper() == "CONNECT" else HttpRequest)(
        method=method.upper(), url=parsed, headers=headers, body=body
    )
    is_a_git_read = parsed.path.endswith("/git-upload-pack") or (
        parsed.path.endswith("/git-receive-pack") and body == FLUSH
    )
    if is_a_git_read and any(isinstance(it, GitCapability) for it in policy.matcher.candidates(parsed)):
        return GitRead(**vars(request))
    if (
        parsed.path.endswith("/git-receive-pack")
        and isinstance(values := as_document(headers, body), dict)
        and "updates" in values
    ):
        return GitPush.of(parsed, headers, b"", values)  # as audit keeps it
    if not policy.matcher.is_mcp(parsed):
        return request
    return (
        McpMessage.parse(exact_json.loads(text), parsed, headers)
        if request.method == "POST"
        else at_an_mcp_server(request)
    )


def _grpc_call(url: Url, headers: Headers, text: str) -> Operation:
    from pillion.protocols.grpc.calls import GrpcCall

    if not isinstance(values := exact_json.loads(text or "{}"), dict):
        raise Unreadable("its data must be a JSON object of fields")
    return GrpcCall(url=url, headers=headers, values=values, body=text.encode() or b"{}")


def _push(repository: str, refspec: str, headers: Headers) -> Operation:
    """Takes a ref, with git's own `+` before it for a forced push, or `:` to delete it."""
    kind, ref = {"+": "force", ":": "delete"}.get(refspec[0], "fast-forward"), refspec.lstrip("+:")
    values = {"refs": [ref], "updates": [{"ref": ref, "kind": kind}], "commits": [], "files": [], "options": []}
    return GitPush.of(Url.parse(f"{repository.rstrip('/')}/git-receive-pack"), headers, b"", values)

"""What an MCP server lists and asks for, cut down to what one agent's rules allow."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from pillion.core.refusal import Code, Refusal
from pillion.core.repeating import with_repeat_argument
from pillion.core.visibility import Listing, Visibility
from pillion.wire import exact_json
from pillion.wire.schemas import loosened

_LISTS = {
    "tools/list": ("tools", "tool", "name"),
    "prompts/list": ("prompts", "prompt", "name"),
    "resources/list": ("resources", "resource", "uri"),
    "resources/templates/list": ("resourceTemplates", "resource", "uriTemplate"),
}
_ASKED_OF_CLIENTS = {
    "tasks": "tasks/result",
    "sampling": "sampling/createMessage",
    "elicitation": "elicitation/create",
    "roots": "roots/list",
}
_PINNED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_MAX_PAGES = 100


def pin_of(tool: dict[str, Any]) -> str:
    definition = exact_json.dumps({key: tool[key] for key in _PINNED if tool.get(key)}, sort_keys=True)
    return "sha256:" + hashlib.sha256(definition.encode()).hexdigest()


async def all_tools(page_at: Callable[[str | None], Awaitable[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Collects the pages of `tools/list`. An empty string is a cursor like any other."""
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await page_at(cursor)
        tools += [tool for tool in page.get("tools") or () if isinstance(tool, dict)]
        if page.get("nextCursor") in (None, cursor):
            break
        cursor = page["nextCursor"]
    return tools


def may_be_asked(method: object, visibility: Visibility) -> bool:
    """Whether a server may make this request of the agent."""
    return method == "ping" or bool(visibility.of("mcp", method))


def offered_features(features: Any, visibility: Visibility) -> Any:
    if not isinstance(features, dict):
        return features
    return {
        name: feature
        for name, feature in features.items()
        if may_be_asked(_ASKED_OF_CLIENTS.get(name, "ping"), visibility)
    }


def is_a_listing(method: str) -> bool:
    return method in _LISTS


def visible_part(method: str, result: dict[str, Any], visibility: Visibility, *, is_stateless: bool) -> dict[str, Any]:
    requests = result.get("inputRequests")
    for request in requests.values() if isinstance(requests, dict) else ():
        if not isinstance(request, dict) or not may_be_asked(request.get("method"), visibility):
            raise Refusal(Code.NOT_ALLOWED, "The server asked for sampling, elicitation or roots, and no rule lets it.")
    if method not in _LISTS:
        return result
    member, kind, key = _LISTS[method]
    items = ((item, visibility.of(kind, item.get(key))) for item in result.get(member) or () if isinstance(item, dict))
    shown = [_as_listed(item, listing) for item, listing in items if listing and listing.has_pin(pin_of(item))]
    return {**result, member: shown, **({"cacheScope": "private"} if is_stateless or "cacheScope" in result else {})}


def _as_listed(item: dict[str, Any], listing: Listing) -> dict[str, Any]:
    if "inputSchema" in item:
        item = {**item, "inputSchema": with_repeat_argument(item["inputSchema"], listing.is_retry_guarded)}
    if "outputSchema" in item and listing.is_masked:
        item = {**item, "outputSchema": loosened(item["outputSchema"])}
    return item

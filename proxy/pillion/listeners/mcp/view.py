"""One agent's view of one MCP server: what it is shown, and what the server may ask of it."""

from dataclasses import replace
from typing import Any

from pillion.call import Call
from pillion.guards.pins import is_as_pinned
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.monitoring import unlisted_capability
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.wire.mcp import CAPABILITIES_KEY, Message, Rpc
from pillion.wire.repeats import with_repeat_argument
from pillion.wire.schemas import loosened
from pillion.wire.url import Url

_LISTS = {
    "tools/list": ("tools", "tool", "name"),
    "prompts/list": ("prompts", "prompt", "name"),
    "resources/list": ("resources", "resource", "uri"),
    "resources/templates/list": ("resourceTemplates", "resource", "uriTemplate"),
}
_TASKS = ("tasks", "io.modelcontextprotocol/tasks")  # a task's result would be fetched outside its tool's rule
_ASKED_OF_CLIENTS = {"sampling": "sampling/createMessage", "elicitation": "elicitation/create", "roots": "roots/list"}


class View:
    def __init__(self, pipeline: Pipeline, agent: Agent, url: Url) -> None:
        self._pipeline, self._agent, self._url = pipeline, agent, url

    def rule_for(self, kind: str, name: Any) -> Capability | None:
        policy, agent, subject = self._pipeline.policy, self._agent, (kind, str(name))
        if policy.matcher.denial("POST", self._url, subject):
            return None
        rule = policy.matcher.mcp_capability(agent, self._url, subject)
        return rule or (unlisted_capability(policy, agent, "POST", self._url) if agent.mode == "monitor" else None)

    def may_be_asked(self, method: Any) -> bool:
        return method == "ping" or bool(self.rule_for("mcp", method))

    def outgoing(self, call: Call, rpc: Rpc) -> Call:
        """The server is not told of powers that it may not use, so a well-behaved one never asks."""
        params = dict(rpc.params)
        if rpc.method == "initialize":
            params["capabilities"] = self._offered(params.get("capabilities"))
        if CAPABILITIES_KEY in rpc.meta:
            params["_meta"] = {**rpc.meta, CAPABILITIES_KEY: self._offered(rpc.meta[CAPABILITIES_KEY])}
        if rpc.method == "subscriptions/listen" and isinstance(wanted := params.get("notifications"), dict):
            uris = wanted.get("resourceSubscriptions") or []
            if not isinstance(uris, list) or not all(self.rule_for("resource", uri) for uri in uris):
                return replace(call, fault=Refusal(Code.NOT_ALLOWED, "No rule allows one of these resources."))
        return call if params == rpc.params else replace(call, rpc=rpc.with_params(params))

    def _offered(self, powers: Any) -> Any:
        if not isinstance(powers, dict):
            return powers
        offered = {
            name: power
            for name, power in powers.items()
            if name not in _TASKS and self.may_be_asked(_ASKED_OF_CLIENTS.get(name, "ping"))
        }
        if isinstance(extensions := offered.get("extensions"), dict):
            offered["extensions"] = {name: each for name, each in extensions.items() if name not in _TASKS}
        return offered

    def incoming(self, rpc: Rpc, result: Message) -> Message:
        requests = result.get("inputRequests")
        for request in requests.values() if isinstance(requests, dict) else ():
            if not isinstance(request, dict) or not self.may_be_asked(request.get("method")):
                raise Refusal(
                    Code.NOT_ALLOWED, "The server asked for sampling, elicitation or roots, and no rule lets it."
                )
        if rpc.method not in _LISTS:
            return result
        member, kind, key = _LISTS[rpc.method]
        items = [item for item in result.get(member) or () if isinstance(item, dict)]
        shown = [self._shown(item, rule) for item in items if (rule := self.rule_for(kind, item.get(key)))]
        private = {"cacheScope": "private"} if rpc.is_stateless or "cacheScope" in result else {}
        return {**result, member: list(filter(None, shown)), **private}

    def _shown(self, item: Message, rule: Capability) -> Message | None:
        if not is_as_pinned(rule, item, self._pipeline.services):
            return None
        if "inputSchema" in item:
            item = {**item, "inputSchema": with_repeat_argument(item["inputSchema"], rule.may_write and rule.retry)}
        if "outputSchema" in item and (rule.mask_of(self._agent.roles) or rule.unmask):
            return {**item, "outputSchema": loosened(item["outputSchema"])}
        return item

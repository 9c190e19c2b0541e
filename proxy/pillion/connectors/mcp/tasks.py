"""Remembers which tool started each MCP task, and for whom, so that its result is fetched under that tool's rule."""

from collections import OrderedDict

from pillion.protocols.mcp.message import McpMessage, Message
from pillion.wire.documents import dig

_MAX_TASKS = 10_000
_LONGEST_ID = 1024


class McpTasks:
    def __init__(self) -> None:
        self._tools: OrderedDict[tuple[object, str, str], str | None] = OrderedDict()

    def note(self, owner: object, call: McpMessage, result: Message) -> None:
        """Notes the task with which a server has answered a tool call, if it has."""
        task_id = result.get("taskId") if result.get("resultType") == "task" else dig(result, "task", "taskId")
        if call.method == "tools/call" and isinstance(task_id, str) and len(task_id) <= _LONGEST_ID:
            key, tool = (owner, str(call.url), task_id), call.params["name"]
            # Ids are unique by the specification. One that two tools have used could lead to either's result.
            self._tools[key] = tool if self._tools.get(key, tool) == tool else None
            if len(self._tools) > _MAX_TASKS:
                self._tools.popitem(last=False)

    def tool_of(self, owner: object, call: McpMessage, task_id: object) -> str | None:
        return self._tools.get((owner, str(call.url), task_id)) if isinstance(task_id, str) else None

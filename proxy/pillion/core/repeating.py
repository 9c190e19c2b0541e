"""How a model, which cannot set an Idempotency-Key header, repeats a tool call on purpose.

It adds an argument whose value is the id of the earlier call's task. Only a replay or a refusal tells it that id, so
a blind retry never has it.
"""

import re
from typing import Any

ARGUMENT = "pillion_repeat"
_TASK_ID = re.compile(r"[0-9a-f]{24}")


def take_repeat_key(arguments: object) -> str:
    """Removes the argument, and returns the idempotency key that it stands for, if any."""
    task_id = arguments.pop(ARGUMENT, None) if isinstance(arguments, dict) else None
    return f"repeat-{task_id}" if isinstance(task_id, str) and _TASK_ID.fullmatch(task_id) else ""


def repeat_advice(task_id: str | None) -> str:
    return f'To run it once more on purpose, make the same call with the extra argument "{ARGUMENT}": "{task_id}".'


def as_replay(result: dict[str, Any], task_id: str | None) -> dict[str, Any]:
    """Adds to a tool's stored result that it is one. A model sees only the text."""
    text = "Pillion: this is a replay of the stored result of the same call. It was not run again. "
    text += repeat_advice(task_id)
    if isinstance(content := result.get("content"), list):
        return {**result, "content": [*content, {"type": "text", "text": text}]}
    if isinstance(mcp_task := result.get("task"), dict):
        return {**result, "task": {**mcp_task, "statusMessage": text}}
    return {**result, "statusMessage": text} if "taskId" in result else result


def with_repeat_argument(schema: Any, is_guarded: object) -> Any:
    """Declares the argument in a schema that would otherwise forbid it."""
    if not (is_guarded and isinstance(schema, dict) and schema.get("additionalProperties") is False):
        return schema
    about = {"type": "string", "description": "Leave this out unless Pillion has told you its value."}
    return {**schema, "properties": {**schema.get("properties", {}), ARGUMENT: about}}

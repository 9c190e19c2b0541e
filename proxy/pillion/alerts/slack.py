"""Notices as Slack's Block Kit. What an agent wrote is `plain_text`, in which Slack reads no link or mention."""

from collections.abc import Mapping
from typing import Any, Literal

from pillion.audit.record import timestamp_at
from pillion.tasks.summaries import TaskSummary
from pillion.tasks.task import Task

ACTIONS: dict[str, Literal["approve", "reject"]] = {"pillion_approve": "approve", "pillion_reject": "reject"}
_LONGEST_TEXT = 3000  # Slack's limit for a section


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _one_line(text: str) -> str:
    """Spells out line breaks and invisible characters, with which a value could pass for another argument."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plain_section(text: str) -> dict[str, Any]:
    text = _escaped(text)
    return {"type": "section", "text": _plain(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")}


def slack_message(facts: Mapping[str, str], task: Task | None, *, with_buttons: bool) -> dict[str, Any]:
    console = {
        "type": "button",
        "action_id": "pillion_open",
        "text": _plain("Open in the console"),
        "url": facts["link"],
    }
    if not task:
        blocks = [plain_section(facts["text"]), {"type": "actions", "elements": [console]}]
        return {"text": _escaped(facts["text"]), "blocks": blocks}
    summary, user = TaskSummary.unpacked(task.summary), f" for {_one_line(task.end_user)}" if task.end_user else ""
    texts = [
        f"{task.agent} asks for {task.capability}{user}\n{task.method} {facts['url']}",
        "\n".join(_one_line(f"{name}: {value}") for name, value in summary.arguments),
        " ".join(summary.reasons),
    ]
    buttons = [_button(action_id, verb, task) for action_id, verb in ACTIONS.items() if with_buttons]
    blocks = [*map(plain_section, filter(None, texts)), {"type": "actions", "elements": [*buttons, console]}]
    return {"text": _escaped(facts["text"]), "blocks": blocks}


def _button(action_id: str, verb: str, task: Task) -> dict[str, Any]:
    label = _plain(verb.title())
    question = _plain("This message shows only the key arguments, masked. The console has the whole request.")
    return {
        "type": "button",
        "action_id": action_id,
        "text": label,
        "style": "primary" if verb == "approve" else "danger",
        "value": f"{task.id} {timestamp_at(task.approve_by or 0)}",
        "confirm": {
            "title": _plain(f"{verb.title()} this call?"),
            "text": question,
            "confirm": label,
            "deny": _plain("Cancel"),
        },
    }

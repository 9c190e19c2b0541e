"""What the nodes that ask a model share."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field

from pillion.core.refusal import Code, Refusal
from pillion.flows.formulas import items_in
from pillion.flows.node import Node, Step
from pillion.flows.templates import HOLE, as_text
from pillion.listeners.served.catalogue import Tool
from pillion.policy.arguments import plain
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.schema import Count, Name, matching
from pillion.protocols.models.metering import tokens_in
from pillion.protocols.models.openai import reply_in, was_cut_short
from pillion.protocols.models.providers import reported_usage
from pillion.wire import exact_json
from pillion.wire.documents import dig, text_of
from pillion.wire.errors import Unreadable

MAX_SHOWN = 8000  # characters of one result
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)

Message = dict[str, Any]
T = TypeVar("T")


class Choice(NamedTuple):
    id: str
    name: str  # as the model gave it
    capability: str | None  # None unless it was offered
    written: str  # its arguments

    def as_sent(self) -> Message:
        """Returns a tool call as it goes back into the chat.

        Servers parse the calls in a chat's past, and refuse the whole chat for one that is not JSON.
        """
        written = "{}"
        with suppress(Refusal):
            written = as_text(self.arguments)
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": written}}

    @property
    def arguments(self) -> dict[str, Any]:
        with suppress(Unreadable):
            if type(arguments := exact_json.loads(self.written.strip() or "{}")) is dict:
                return arguments
        raise Refusal(Code.BAD_ARGUMENTS, "A tool's arguments must be one JSON object, with each key once.")


class Reply(NamedTuple):
    text: str
    choices: list[Choice]
    tokens: int


class Unusable(Refusal):
    """A model's reply is not what the node asked for."""

    def __init__(self, detail: str, code: Code = Code.UPSTREAM_FAILED) -> None:
        super().__init__(code, detail)


def unfenced(reply: str) -> str:
    """Takes what a model has put in a code block, or else its whole reply."""
    return (fenced[1] if (fenced := re.search(r"```\w*\n(.*?)```", reply, re.DOTALL)) else reply).strip()


def shown(result: Any) -> str:
    return text if len(text := as_text(result)) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}…[cut]"


class ModelNode(Node):
    model: Name | None = None
    system: str = ""
    prompt: str | None = None
    max_output: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    history: Annotated[str, matching(HOLE.pattern, 'one hole, like "{{ nodes.earlier }}"')] | None = None

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        if not (name := self.model or flow.model):
            yield 'needs the key "model", here or in its flow: a capability that a model connector serves'
        elif (rule := policy.capabilities.get(name)) and rule.connector_kind != "model":
            yield f"has {name} as its model, which no model connector serves"

    def task(self, step: Step) -> str:
        return step.request if self.prompt is None else as_text(step.render(self.prompt))

    def opening(self, step: Step, duty: str = "", before: str = "") -> list[Message]:
        system = f"{as_text(step.render(self.system))}\n{duty}\nToday is {step.calls.journal.today}.".strip()
        earlier = [
            {"role": role, "content": as_text(dig(turn, key))}
            for turn in (items_in(step.render(self.history)) if self.history else ())
            for role, key in (("user", "question"), ("assistant", "answer"))
        ]
        return [{"role": "system", "content": system}, *earlier, {"role": "user", "content": before + self.task(step)}]

    async def ask_for(self, step: Step, messages: list[Message], read: Callable[[str], Awaitable[T]]) -> T:
        """Asks for a reply that `read` accepts. A model whose first one is `Unusable` is told why, and tries again."""
        try:
            return await read(text := (await self.ask(step, messages)).text)
        except Unusable as fault:
            advice = {"role": "user", "content": f"{fault.detail} Reply again, with only what was asked for."}
            return await read((await self.ask(step, [*messages, {"role": "assistant", "content": text}, advice])).text)

    async def ask(self, step: Step, messages: list[Message], tools: Sequence[Tool] = (), **more: Any) -> Reply:
        offered = _by_safe_name(tools)
        functions = [
            {"type": "function", "function": {"name": name, "description": it.description, "parameters": it.schema}}
            for name, it in offered.items()
        ]
        request = {"messages": messages, "max_tokens": self.max_output, "temperature": self.temperature}
        request |= {"tools": functions, **more} if tools else {}
        request = {key: plain(value) for key, value in request.items() if value is not None}
        answer = await step.call(self.model or step.calls.flow.model or "", request)
        if (message := reply_in(answer)) is None:
            raise Refusal(Code.UPSTREAM_FAILED, "The model's answer is not a chat completion.")
        called = message.get("tool_calls")
        choices = [_choice(number, each, offered) for number, each in enumerate(called if type(called) is list else ())]
        tokens = sum(reported_usage(answer)) or tokens_in(len(as_text([request, message])))
        text = _THOUGHTS.sub("", text_of(message.get("content") or message.get("refusal")))
        if not (choices or text.strip()):
            was_cut = was_cut_short(answer)
            raise Refusal(Code.UPSTREAM_FAILED, f"The model gave no answer{' within max_output' * was_cut}.")
        return Reply(text, choices, tokens)


def _by_safe_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Indexes tools by a name that model APIs accept, since they allow fewer characters than rules do."""
    return {
        it.rule.name if re.fullmatch(r"[\w-]{1,64}", it.rule.name, re.ASCII) else f"pillion_tool_{number}": it
        for number, it in enumerate(tools)
    }


def _choice(number: int, called: Any, offered: Mapping[str, Tool]) -> Choice:
    name = as_text(dig(called, "function", "name"))
    capability = offered[name].rule.name if name in offered else None
    return Choice(
        as_text(dig(called, "id")) or f"call_{number}", name, capability, as_text(dig(called, "function", "arguments"))
    )

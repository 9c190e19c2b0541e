"""A value that is split over a model's deltas is masked, and the real SDKs still parse the stream."""

import json

import anthropic
import openai
import pytest

from tests.support.sidecar import TOKENS, rule

TEXT, MASKED_TEXT = "Call 138 0013 8000 or nia@mail.example", "Call 138****8000 or n***@mail.example"
ARGUMENTS = json.dumps({"to": 13800138000, "buyer": "Ada", "text": TEXT})
MASKED_ARGUMENTS = {"to": "138****8000", "buyer": "***", "text": MASKED_TEXT}


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def events(items):
    return [
        f"{'event: ' + item['type'] + chr(10) if 'type' in item else ''}data: {json.dumps(item)}\n\n".encode()
        for item in items
    ]


@pytest.fixture
async def base_url(sidecar, shop):
    sidecar.configure(connectors={"llm": {"type": "http", "base_url": shop.origin}})
    await sidecar.start(llm=rule(shop.url("/**"), effect="read", mask={"response": ["all"], "fields": ["buyer"]}))
    return f"{sidecar.origin}/to/llm"


async def test_openai_chat(base_url, shop):
    def chunk(delta, finish=None):
        logprobs = {"content": [{"token": "138", "logprob": 0, "top_logprobs": []}]}
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": logprobs}
        return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    def call(**function):
        return chunk({"tool_calls": [{"index": 0, "type": "function", "function": function}]})

    chunks = [
        chunk({"role": "assistant"}),
        *(chunk({"content": piece}) for piece in pieces(TEXT)),
        call(name="send", arguments=""),
    ]
    chunks += [*(call(arguments=piece) for piece in pieces(ARGUMENTS)), chunk({}, "tool_calls")]
    shop.streams("/chat/completions", [*events(chunks), b"data: [DONE]\n\n"])

    async with (
        openai.AsyncOpenAI(base_url=base_url, api_key=TOKENS["bot"]) as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        [choice] = (await stream.get_final_completion()).choices

    assert (choice.message.content, choice.logprobs) == (MASKED_TEXT, None)
    assert choice.message.tool_calls[0].function.name == "send"
    assert json.loads(choice.message.tool_calls[0].function.arguments) == MASKED_ARGUMENTS


async def test_openai_responses(base_url, shop):
    place = {"item_id": "i", "output_index": 0, "content_index": 0}
    deltas = [{"type": "response.output_text.delta", **place, "delta": piece} for piece in pieces(TEXT)]
    shop.streams("/responses", events([*deltas, {"type": "response.output_text.done", **place, "text": TEXT}]))

    async with openai.AsyncOpenAI(base_url=base_url, api_key=TOKENS["bot"]) as client:
        *seen, done = [event async for event in await client.responses.create(model="m", input="", stream=True)]

    assert "".join(event.delta for event in seen) == done.text == MASKED_TEXT


async def test_anthropic_messages(base_url, shop):
    def block(index, start, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 1, "output_tokens": 1}
    thought = [{"type": "thinking_delta", "thinking": TEXT}, {"type": "signature_delta", "signature": "c2ln"}]
    tool = {"type": "tool_use", "id": "t", "name": "send", "input": {}}
    stream = [
        {
            "type": "message_start",
            "message": {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage},
        },
        *block(0, {"type": "thinking", "thinking": "", "signature": ""}, thought),
        *block(1, {"type": "text", "text": ""}, ({"type": "text_delta", "text": piece} for piece in pieces(TEXT))),
        *block(2, tool, ({"type": "input_json_delta", "partial_json": piece} for piece in pieces(ARGUMENTS))),
        {"type": "message_stop"},
    ]
    shop.streams("/v1/messages", events(stream))

    async with (
        anthropic.AsyncAnthropic(base_url=base_url, auth_token=TOKENS["bot"]) as client,
        client.messages.stream(model="m", max_tokens=9, messages=[]) as answer,
    ):
        thinking, text, use = (await answer.get_final_message()).content

    assert (thinking.thinking, thinking.signature) == (TEXT, "c2ln")
    assert (text.text, use.name, use.input) == (MASKED_TEXT, "send", MASKED_ARGUMENTS)

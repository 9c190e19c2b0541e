"""Each provider's own SDK reads a masked stream, and the usage that the provider reports is counted."""

import asyncio
import base64
import json
import struct
import zlib

import boto3
import botocore.config
import dify_client
import ollama
import pytest
from google import genai

from tests.support.sidecar import TOKENS, code_of, eventually, rule

PIECES, MASKED = ["Call 139", "1234", "5678", " or nia@mail", ".example"], "Call 139****5678 or n***@mail.example"
AWS_EVENTS = "application/vnd.amazon.eventstream"


@pytest.fixture
async def base_url(sidecar, shop):
    sidecar.configure(connectors={"llm": {"type": "http", "base_url": shop.origin}})
    await sidecar.start(
        llm=rule(shop.url("/**"), effect="read", mask={"response": ["all"]}, tokens={"max": 10**6, "per": "1h"})
    )
    return f"{sidecar.origin}/to/llm"


def events(items):
    return [f"data: {json.dumps(item)}\n\n".encode() for item in items]


async def usage(sidecar):
    async def counted():
        return [each["notes"] for each in sidecar.records() if "output_tokens" in each.get("notes", {})]

    (notes,) = await eventually(counted)
    return notes["input_tokens"], notes["output_tokens"]


def gemini_chunks():
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]} for piece in PIECES]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {"promptTokenCount": 30, "candidatesTokenCount": 12, "thoughtsTokenCount": 100}
    return chunks


async def test_gemini(base_url, sidecar, shop):
    shop.streams("/v1beta/models/m:streamGenerateContent", events(gemini_chunks()))
    options = {"base_url": base_url, "api_version": "v1beta", "headers": {"authorization": f"Bearer {TOKENS['bot']}"}}

    def ask():
        with genai.Client(api_key="unused", vertexai=False, http_options=options) as client:
            return "".join(
                chunk.text or "" for chunk in client.models.generate_content_stream(model="m", contents="Hi")
            )

    assert await asyncio.to_thread(ask) == MASKED
    assert await usage(sidecar) == (30, 112)


@pytest.mark.usefixtures("base_url")
async def test_gemini_as_one_array(sidecar, shop):
    path, text = "/v1beta/models/m:streamGenerateContent", json.dumps(gemini_chunks(), indent=1).encode()
    shop.streams(path, [text[start : start + 50] for start in range(0, len(text), 50)], "application/json")

    chunks = (await sidecar.agent.post(shop.url(path), json={})).json()

    assert "".join(chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks) == MASKED


async def test_ollama(base_url, sidecar, shop):
    lines = [{"model": "m", "message": {"role": "assistant", "content": piece}, "done": False} for piece in PIECES]
    lines += [{**lines[0], "message": {"role": "assistant", "content": ""}, "done": True}]
    lines[-1] |= {"prompt_eval_count": 30, "eval_count": 120}
    shop.streams("/api/chat", [json.dumps(line).encode() + b"\n" for line in lines], "application/x-ndjson")

    def ask():
        with ollama.Client(base_url, headers={"authorization": f"Bearer {TOKENS['bot']}"}) as client:
            return "".join(part.message.content for part in client.chat("m", [], stream=True))

    assert await asyncio.to_thread(ask) == MASKED
    assert await usage(sidecar) == (30, 120)


def aws_event(name, payload):
    pairs = (b":message-type", b"event"), (b":event-type", name.encode()), (b":content-type", b"application/json")
    headers = b"".join(bytes([len(key)]) + key + b"\x07" + len(value).to_bytes(2) + value for key, value in pairs)
    lengths = struct.pack(">II", 16 + len(headers) + len(body := json.dumps(payload).encode()), len(headers))
    whole = lengths + zlib.crc32(lengths).to_bytes(4) + headers + body
    return whole + zlib.crc32(whole).to_bytes(4)


def aws_client(service, sidecar, shop, **config):
    session = boto3.Session("AKIDEXAMPLE", "not-a-real-key", region_name="us-east-1")
    config = botocore.config.Config(proxies={"http": sidecar.proxy_url()}, retries={"total_max_attempts": 1}, **config)
    return session.client(service, endpoint_url=shop.origin, config=config)


@pytest.mark.usefixtures("base_url")
async def test_bedrock_converse(sidecar, shop):
    stream = [aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in PIECES]
    stream += [
        aws_event("contentBlockStop", {"contentBlockIndex": 0}),
        aws_event("messageStop", {"stopReason": "end_turn"}),
    ]
    stream += [aws_event("metadata", {"usage": {"inputTokens": 30, "outputTokens": 120, "totalTokens": 150}})]
    shop.streams("/model/m/converse-stream", stream, AWS_EVENTS)

    def ask():
        answer = aws_client("bedrock-runtime", sidecar, shop).converse_stream(modelId="m", messages=[])
        return "".join(e["contentBlockDelta"]["delta"]["text"] for e in answer["stream"] if "contentBlockDelta" in e)

    assert await asyncio.to_thread(ask) == MASKED
    assert await usage(sidecar) == (30, 120)


async def test_dify(base_url, sidecar, shop):
    items = [{"event": "message", "task_id": "t", "answer": piece} for piece in PIECES]
    items += [
        {"event": "message_end", "task_id": "t", "metadata": {"usage": {"prompt_tokens": 30, "completion_tokens": 120}}}
    ]
    shop.streams("/v1/chat-messages", events(items))

    def ask():
        client = dify_client.ChatClient(TOKENS["bot"])
        client.base_url = f"{base_url}/v1"
        lines = client.create_chat_message({}, "Hi", "ann", "streaming").iter_lines()
        return "".join(json.loads(line[5:]).get("answer", "") for line in lines if line)

    assert await asyncio.to_thread(ask) == MASKED
    assert await usage(sidecar) == (30, 120)


@pytest.mark.usefixtures("base_url")
async def test_a_stream_of_unknown_shape(sidecar, shop):
    shop.streams("/other", events({"id": "7", "out": {"words": piece}} for piece in PIECES))

    lines = (await sidecar.agent.get(shop.url("/other"))).text.split("data: ")[1:]

    assert "".join(json.loads(line)["out"]["words"] for line in lines) == MASKED


@pytest.mark.usefixtures("base_url")
async def test_a_stream_of_bare_strings(sidecar, shop):
    shop.streams("/other", events(PIECES))

    assert "".join(map(json.loads, (await sidecar.agent.get(shop.url("/other"))).text.split("data: ")[1:])) == MASKED


@pytest.mark.usefixtures("base_url")
async def test_logprobs_do_not_spell_out_what_was_masked(sidecar, shop):
    logprobs = {"content": [{"token": piece, "logprob": 0, "bytes": list(piece.encode())} for piece in PIECES]}
    shop.answers("/v1/chat/completions", {"choices": [{"message": {"content": "".join(PIECES)}, "logprobs": logprobs}]})

    answer = await sidecar.agent.post(shop.url("/v1/chat/completions"), json={"messages": []})

    assert answer.json() == {"choices": [{"message": {"content": MASKED}, "logprobs": None}]}


@pytest.mark.usefixtures("base_url")
async def test_compaction_is_counted_and_a_fetched_response_is_not(sidecar, shop):
    iterations = [{"input_tokens": 900, "output_tokens": 50}, {"input_tokens": 30, "output_tokens": 12}]
    shop.answers("/v1/messages", {"usage": {**iterations[1], "iterations": iterations}})
    shop.answers("/v1/responses/r", {"usage": iterations[0]})

    await sidecar.agent.get(shop.url("/v1/responses/r"))
    await sidecar.agent.post(shop.url("/v1/messages"), json={"messages": []})

    assert await usage(sidecar) == (930, 62)


async def test_a_photo_is_not_counted_by_its_bytes(sidecar, shop):
    agent = await sidecar.start(
        llm=rule(shop.url("/v1/chat/completions"), effect="read", tokens={"max": 10_000, "per": "1h"})
    )
    photo = "data:image/jpeg;base64," + base64.b64encode(bytes(range(256)) * 6000).decode()
    request = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": photo}}]}]}

    assert code_of(await agent.post(shop.url("/v1/chat/completions"), json=request)) == 201


async def test_a_budget_in_money(sidecar, shop):
    prices = {"big*": {"input": 10, "output": 100}, "small": {"input": 0, "output": 0.01}}
    agent = await sidecar.start(
        llm=rule(
            shop.url("/v1/chat/completions"), effect="read", tokens={"max_cost": 2.5, "per": "1h", "prices": prices}
        )
    )
    shop.answers("/v1/chat/completions", {"usage": {"prompt_tokens": 10_000, "completion_tokens": 9_000}})

    async def ask(model):
        return code_of(await agent.post(shop.url("/v1/chat/completions"), json={"model": model, "max_tokens": 9_000}))

    answers = [await ask(model) for model in ("big-1", "big-2", "big-1", "small", "unpriced")]

    endless = await agent.post(shop.url("/v1/chat/completions"), json={"model": "small", "max_tokens": 10**400})

    assert answers == [200, 200, "over_budget", 200, "bad_arguments"]
    assert code_of(endless) == "over_budget"


async def test_boto3_reads_from_s3_under_a_mask(sidecar, shop):
    await sidecar.start(files=rule(shop.url("/**"), mask={"response": ["phone"]}))
    content = b"call 138 0013 8000 today"
    checksum = {"x-amz-checksum-crc32": base64.b64encode(zlib.crc32(content).to_bytes(4)).decode()}
    shop.answers("/bucket/note", content, media="text/plain", headers=checksum)

    def read():
        s3, name = aws_client("s3", sidecar, shop, s3={"addressing_style": "path"}), {"Bucket": "bucket", "Key": "note"}
        texts = [s3.get_object(**name, **more)["Body"].read() for more in ({}, {"Range": "bytes=0-99"})]
        return s3.head_object(**name)["ContentLength"], texts

    assert await asyncio.to_thread(read) == (len(content), [b"call 138****8000 today"] * 2)
    assert shop.requests[1].headers["range"] == "bytes=0-99"

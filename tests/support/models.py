"""An OpenAI-compatible server that says what a test has scripted, and embeds by counting words."""

import json
import re
import zlib

from aiohttp import web

USAGE = {"prompt_tokens": 30, "completion_tokens": 12}


def calls(name, /, **arguments):
    return {"tool_calls": [{"id": f"id-{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}]}


class ScriptedModel:
    def __init__(self, upstream):
        self.upstream, self.script, self.asked, self.judged, self.embedded = upstream, [], [], [], []
        self.judge = lambda case: "Yes."
        self.connectors = {
            name: {"type": kind, "base_url": upstream.url("/v1"), "model": "small"}
            for name, kind in (("llm", "model"), ("embedder", "embedding"))
        }
        upstream.on("/v1/chat/completions", self._chat)
        upstream.on("/v1/embeddings", self._embed)

    def says(self, *replies):
        self.script += replies

    async def _chat(self, request):
        asked = self.upstream.requests[-1].json
        if "Does this request need the call?" in str(last := asked["messages"][-1]["content"]):
            self.judged.append(last)
            reply = self.judge(last)
        else:
            self.asked.append(asked)
            reply = self.script.pop(0) if self.script else "Done."
        if isinstance(reply, int):
            return web.Response(status=reply)
        if not asked.get("stream"):
            message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
            return web.json_response({"choices": [{"index": 0, "message": message}], "usage": USAGE})
        events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in re.findall(".{1,4}", reply)]
        events += [{"choices": [], "usage": USAGE}] * ("stream_options" in asked)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for data in *map(json.dumps, events), "[DONE]":
            await response.write(f"data: {data}\n\n".encode())
        return response

    async def _embed(self, _):
        texts = self.upstream.requests[-1].json["input"]
        self.embedded += texts
        counted = [[zlib.crc32(word.encode()) % 256 for word in re.findall(r"\w+", text.lower())] for text in texts]
        data = [
            {"index": n, "embedding": [words.count(i) + 0.001 for i in range(256)]} for n, words in enumerate(counted)
        ]
        return web.json_response({"data": data[::-1], "usage": {"prompt_tokens": 5, "total_tokens": 5}})

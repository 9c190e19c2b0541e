"""A request to an MCP server that a rule names. Each message in it is one call."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pillion.call import Answer, Call, Trail
from pillion.connectors.mcp.exchange import NOT_RUN, STREAMED
from pillion.connectors.mcp.streams import SseSession, endpoint_of, messages_in
from pillion.listeners.mcp import messages
from pillion.listeners.mcp.server_messages import ServerMessages, until_done
from pillion.listeners.mcp.view import View
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.events import data_of, field_of, with_data
from pillion.wire.headers import MediaType, edited, for_new_body
from pillion.wire.mcp import MEDIA_TYPE, Message, as_event
from pillion.wire.repeats import as_replay
from pillion.wire.stream import Chunks, Stream, discard

_EVENTS = "text/event-stream"


class McpRequest:
    def __init__(self, pipeline: Pipeline, call: Call, public_url: Callable[[str], str] = str) -> None:
        """`public_url` gives the URL under which the agent reaches one of the server's."""
        self._pipeline = pipeline
        self._public_url = public_url
        self._sessions = pipeline.hub.mcp.sessions.by_endpoint
        self._session: SseSession | None = self._sessions.get(str(call.url))
        self._endpoint = str(call.url) if self._session else None
        self._call = replace(call, url=self._session.url) if self._session else call

    async def serve(self) -> Answer:
        pipeline, call = self._pipeline, self._call
        try:
            agent = pipeline.identities.agent(call.caller)
        except Refusal:
            return await pipeline.handle(call)
        if self._session and (self._session.agent != agent.name or call.method != "POST"):
            return await pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, "This is no MCP session of this agent's."))
        self._view = View(pipeline, agent, call.url)
        if call.method != "POST":
            answer = await pipeline.handle(call)
            if isinstance(answer.body, Stream) and answer.status == 200:
                return replace(answer, body=answer.body.through(self._screened))
            return answer
        try:
            parsed = await messages.read_json(call, pipeline.policy.config.max_body)
            if isinstance(parsed, list) and not 0 < len(parsed) <= messages.MAX_BATCH:
                raise Unreadable(f"a batch holds 1 to {messages.MAX_BATCH} messages")
        except Unreadable as error:
            return await self._one(replace(call, body=b"", fault=messages.Malformed(error)))
        except Refusal as refusal:
            return await pipeline.refuse(call, refusal)
        if self._session:
            return await self._on_the_stream(self._session, parsed if isinstance(parsed, list) else [parsed])
        if isinstance(parsed, list):
            return messages.batched([await self._each(message, index) for index, message in enumerate(parsed)])
        return await ServerMessages(pipeline, self._as_call(parsed, call.trail), self._may_pass).around(self._one)

    def _as_call(self, message: object, trail: Trail) -> Call:
        call = messages.as_call(replace(self._call, trail=trail), message, self._endpoint)
        return self._view.outgoing(call, call.rpc) if call.rpc else call

    async def _one(self, call: Call) -> Answer:
        rpc = call.rpc
        try:
            answer = await self._pipeline.handle(call)
            if not rpc or not isinstance(answer.body, bytes):
                return answer
            if MediaType.of(answer.headers).name == MEDIA_TYPE:
                response = exact_json.loads(answer.body.decode())
                response = {**response, "id": rpc.envelope["id"]}  # a replay has an old one
                if isinstance(response.get("result"), dict):
                    result = self._view.incoming(rpc, response["result"])
                    is_replay = "pillion-replayed" in answer.headers
                    response = messages.result(rpc, as_replay(result, call.trail.task_id) if is_replay else result)
            elif "pillion-replayed" in answer.headers:  # an operator resolved it, or an HTTP error ended it
                text = f"This call was made earlier ({answer.status}): {answer.body.decode(errors='replace')}"
                result = {"content": [{"type": "text", "text": text}], "isError": answer.status >= 400}
                response = messages.result(rpc, as_replay(result, call.trail.task_id))
            else:
                return answer
        except Refusal as refusal:
            if isinstance(refusal, messages.Malformed):
                return Answer.of_json(messages.refused(call, refusal), refusal.status)
            if not rpc or not rpc.is_request:
                raise
            return Answer.of_json(messages.refused(call, refusal))
        return _framed(answer, response)

    async def _each(self, message: object, index: int) -> Answer:
        """The first call of a request bears its id."""
        call = self._as_call(message, Trail() if index else self._call.trail)
        self._call.trail.runs_on = True
        answer = await self._one(call)
        if call.rpc and call.rpc.is_request and not messages.responses_in(answer):
            return Answer.of_json(
                messages.refused(call, Refusal(Code.UPSTREAM_FAILED, f"The server answered {answer.status}."))
            )
        return answer

    async def _on_the_stream(self, session: SseSession, batch: list[object]) -> Answer:
        """Over HTTP+SSE a POST is only accepted. Its answer must wait, or the agent could send nothing meanwhile."""

        async def answer_later(message: object, index: int) -> None:
            with suppress(Refusal):
                answer = await self._each(message, index)
                for response in messages.responses_in(answer) if session.is_open else ():
                    with suppress(asyncio.QueueFull):
                        session.guarded.put_nowait(as_event(response))
                        if answer.on_delivered:
                            answer.on_delivered()

        for index, message in enumerate(batch):
            if isinstance(message, dict) and message.keys() >= {"id", "method"}:
                self._pipeline.ledger.in_background(answer_later(message, index))
            else:
                await self._each(message, index)
        return messages.accepted()

    async def _may_pass(self, message: Message) -> bool:
        """A server's request that no rule allows is answered here, with an error, and audited."""
        if "id" not in message or self._view.may_be_asked(message.get("method")):
            return True
        declined = messages.error(message["id"], -32601, "Pillion: no rule lets this server ask that of the agent.")
        headers = edited(
            self._call.headers,
            drop=[name for name in self._call.headers if name.startswith(("mcp-param", "mcp-name", "mcp-method"))],
        )
        headers["accept"] = f"application/json, {_EVENTS}"
        trail = Trail(notes={"declined": str(message.get("method"))[:64]})
        with suppress(Refusal):
            call = messages.as_call(
                replace(self._call, method="POST", headers=headers, trail=trail), declined, self._endpoint
            )
            await discard((await self._pipeline.handle(call)).body)
        return False

    async def _screened(self, stream: Stream) -> Chunks:
        """The server's own stream. Over HTTP+SSE, the guarded responses join it here."""
        events = aiter(stream)
        async for event in events:
            if field_of(text := event.decode(), "event") == "endpoint":
                self._endpoint = endpoint_of(self._call.url, data_of(text))
                session = self._sessions[self._endpoint]
                yield with_data(text, self._public_url(data_of(text))).encode()
                break
            if all([await self._may_pass(message) for message in messages_in(data_of(text))]):
                yield event
        else:
            return

        async def forward() -> None:
            async for event in self._screened(stream):
                await session.guarded.put(event)

        forwarding = asyncio.create_task(forward())
        try:
            async for event in until_done(session.guarded, forwarding):
                yield event
            await forwarding
        finally:
            forwarding.cancel()
            await asyncio.gather(forwarding, return_exceptions=True)


def _framed(answer: Answer, response: Message) -> Answer:
    is_replay = "pillion-replayed" in answer.headers
    status = 200 if answer.status == NOT_RUN or is_replay else answer.status
    if STREAMED in answer.headers:
        body, media = as_event(response), _EVENTS
    else:
        body, media = exact_json.dumps(response).encode(), "application/json"
    stale = [STREAMED, "mcp-session-id"] if is_replay else [STREAMED]
    headers = edited(for_new_body(answer.headers, body), drop=stale, put={"content-type": media})
    return Answer(status, headers, body, answer.on_delivered)

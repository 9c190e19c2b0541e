"""A request to an MCP server that a rule names. Each message in it is one call."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from pillion.connectors.mcp.streams import SseSession, endpoint_of, messages_in
from pillion.core.call import AuditDraft, Call, Disconnect
from pillion.core.refusal import Code, Refusal
from pillion.core.repeating import as_replay
from pillion.core.result import Result
from pillion.guards.visibility import AgentVisibility
from pillion.listeners.mcp import messages
from pillion.listeners.mcp.server_messages import ServerMessages, until_done
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.listings import may_be_asked
from pillion.protocols.mcp.message import McpMessage, Message, as_event, at_an_mcp_server
from pillion.protocols.mcp.results import McpResponse
from pillion.wire import exact_json
from pillion.wire.documents import dig
from pillion.wire.events import data_of, field_of, with_data
from pillion.wire.headers import edited, for_new_body
from pillion.wire.stream import Chunks, Stream, discard
from pillion.wire.values import replace

_EVENTS = "text/event-stream"


class McpRequest:
    def __init__(self, pipeline: Pipeline, call: HttpCall, public_url: Callable[[str], str] = str) -> None:
        """Creates the relay. `public_url` gives the URL under which the agent reaches one of the server's."""
        self._pipeline = pipeline
        self._public_url = public_url
        self._sessions = pipeline.hub.proxying.mcp.sessions.by_endpoint
        self._tasks = pipeline.hub.proxying.mcp.tasks
        self._session: SseSession | None = self._sessions.get(str(call.operation.url))
        self._endpoint = str(call.operation.url) if self._session else None
        self._call = replace(call, operation=replace(call.operation, url=self._session.url)) if self._session else call

    async def serve(self) -> Result:
        pipeline, call, request = self._pipeline, self._call, self._call.operation
        try:
            agent = pipeline.identities.agent(call.caller)
            if self._session and (self._session.agent != agent.name or request.method != "POST"):
                raise Refusal(Code.NOT_ALLOWED, "This is no MCP session of this agent's.")
            if request.method == "POST":
                calls, is_a_batch = await messages.calls_in(call, pipeline.policy.config.max_body, self._endpoint)
        except Refusal as refusal:
            return await pipeline.refuse(call, refusal)
        self._visibility = AgentVisibility(pipeline.policy, agent, request.url)

        if request.method != "POST":
            reply = await pipeline.handle(call.doing(at_an_mcp_server(request)))
            if isinstance(reply.body, Stream) and reply.status == 200:
                return replace(reply, body=reply.body.through(self._screened))
            return reply
        if not is_a_batch and calls[0].fault:
            return await self._one(calls[0])
        if self._session:
            return await self._on_the_stream(self._session, calls)
        if is_a_batch:
            return await messages.batched(calls, self._always_answered)
        return await ServerMessages(pipeline, calls[0], self._may_pass).around(self._one)

    async def _one(self, call: Call) -> Result:
        try:
            reply = await self._pipeline.handle(self._under_its_tool(call))
        except Refusal as refusal:
            return messages.answering(call, refusal)
        message = messages.message_of(call)
        if not message or not isinstance(reply.body, bytes) or not (isinstance(reply, McpResponse) or reply.is_replay):
            return reply
        if isinstance(reply, McpResponse):
            if _is_ready(reply, message):
                return reply
            response = {**reply.message, "id": message.envelope["id"]}  # a replay has an old one
        else:  # an operator resolved it, or an HTTP error ended it
            text = f"This call was made earlier ({reply.status}): {reply.body.decode(errors='replace')}"
            response = {"result": {"content": [{"type": "text", "text": text}], "isError": reply.status >= 400}}
        if isinstance(result := response.get("result"), dict):
            if "task" in result or "taskId" in result:
                self._tasks.note(self._owner, message, result)
            if reply.is_replay:
                result = as_replay(result, reply.task_id)
            if message.method == "tasks/list":
                result = {**result, "tasks": self._own_tasks(message, result.get("tasks"))}
            response = messages.result(message, result)
        return _framed(reply, response)

    @cached_property
    def _owner(self) -> object:
        with suppress(Refusal):
            return self._pipeline.identities.identify(self._call.caller)[1].key
        return None

    def _under_its_tool(self, call: Call) -> Call:
        """Ties a request about an MCP task to the tool that started it."""
        if not (message := messages.message_of(call)) or not message.is_about_a_task:
            return call
        if tool := self._tasks.tool_of(self._owner, message, message.params.get("taskId")):
            return replace(call, operation=replace(message, task_of=tool))
        detail = "This is no task that this agent is known to have started. Make the tool call again."
        return replace(call, fault=Refusal(Code.NOT_ALLOWED, detail))

    def _own_tasks(self, listing: McpMessage, tasks: object) -> list[Message]:
        listed = tasks if isinstance(tasks, list) else []
        return [each for each in listed if self._tasks.tool_of(self._owner, listing, dig(each, "taskId"))]

    async def _always_answered(self, call: Call) -> Result:
        """Serves a request whose HTTP status cannot reach the agent, so that it needs a response in any case."""
        reply, message = await self._one(call), messages.message_of(call)
        if message and message.is_request and not messages.responses_in(reply):
            return messages.answering(call, Refusal(Code.UPSTREAM_FAILED, f"The server answered {reply.status}."))
        return reply

    async def _on_the_stream(self, session: SseSession, calls: list[Call]) -> Result:
        """Accepts a POST of HTTP+SSE at once, or the agent could send nothing meanwhile.

        Responses follow on the stream.
        """

        async def answer_later(call: Call) -> None:
            with suppress(Refusal):
                reply = await self._always_answered(call)
                for response in messages.responses_in(reply) if session.is_open else ():
                    with suppress(asyncio.QueueFull):
                        session.guarded.put_nowait(as_event(response))
                        if reply.on_delivered:
                            reply.on_delivered()

        self._call.disconnect.is_survived = True
        for call in calls:
            if (message := messages.message_of(call)) and not message.is_request:
                await self._one(call)
            else:
                self._pipeline.ledger.in_background(answer_later(call))
        return messages.accepted()

    async def _may_pass(self, message: Message) -> bool:
        """Answers a server's request that no rule allows with an error, which is audited."""
        if "id" not in message or may_be_asked(message.get("method"), self._visibility):
            return True
        declined = messages.error(message["id"], -32601, "Pillion: no rule lets this server ask that of the agent.")
        request = self._call.operation
        copies = [name for name in request.headers if name.startswith(("mcp-param", "mcp-name", "mcp-method"))]
        headers = edited(request.headers, drop=copies, put={"accept": f"application/json, {_EVENTS}"})
        audit = AuditDraft(notes={"declined": str(message.get("method"))[:64]})
        call = replace(self._call, operation=request.with_headers(headers), audit=audit, disconnect=Disconnect())
        with suppress(Refusal):
            await discard((await self._pipeline.handle(messages.as_call(call, declined, self._endpoint))).body)
        return False

    async def _screened(self, stream: Stream) -> Chunks:
        """Relays the server's own stream. Over HTTP+SSE, the guarded responses join it here."""
        events = aiter(stream)
        async for event in events:
            if field_of(text := event.decode(), "event") == "endpoint":
                self._endpoint = endpoint_of(self._call.operation.url, data_of(text))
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


def _is_ready(reply: McpResponse, request: McpMessage) -> bool:
    """Reports whether a response can go to the agent as it is, which most can."""
    assert isinstance(reply.body, bytes)
    if reply.is_replay or reply.was_streamed or request.method != "tools/call" or b'"task' in reply.body:
        return False
    return reply.request_id == request.envelope["id"] and (not request.is_stateless or b'"resultType"' in reply.body)


def _framed(reply: Result, response: Message) -> Result:
    if isinstance(reply, McpResponse) and reply.was_streamed:
        body, media = as_event(response), _EVENTS
    else:
        body, media = exact_json.dumps(response).encode(), "application/json"
    stale = ["mcp-session-id"] if reply.is_replay else []
    headers = edited(for_new_body(reply.headers, body), drop=stale, put={"content-type": media})
    return HttpResponse(200 if reply.is_replay else reply.status, headers, body, on_delivered=reply.on_delivered)

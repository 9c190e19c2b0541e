"""The gRPC listener of pillion.proto.

Its descriptor is built here, so that no generated code ties it to one protobuf.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, struct_pb2
from grpc_reflection.v1alpha import reflection

from pillion.core.call import Call
from pillion.core.caller import Credentials
from pillion.core.refusal import Refusal
from pillion.listeners.options import asserting, note_trace_context, options_in
from pillion.listeners.served.invoking import invoke
from pillion.pipeline import Pipeline
from pillion.policy.config import Config
from pillion.protocols.grpc.statuses import about_a_refusal, name_for, status_name
from pillion.protocols.served import ServedCall
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, bearer_token

SERVICE = "pillion.v1.Pillion"
_MESSAGES = {
    "InvokeRequest": {"capability": None, "payload": "Struct", "payload_json": None},
    "InvokeResponse": {"result": "Value", "result_json": None},
}


def descriptor() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(
        name="pillion.proto", package="pillion.v1", syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            added = message.field.add(
                name=field, number=number, label="LABEL_OPTIONAL", type="TYPE_MESSAGE" if kind else "TYPE_STRING"
            )
            if kind:
                added.type_name = f".google.protobuf.{kind}"
    file.service.add(name="Pillion").method.add(
        name="Invoke", input_type=".pillion.v1.InvokeRequest", output_type=".pillion.v1.InvokeResponse"
    )
    return file


class GrpcListener:
    def __init__(self, current: Callable[[], Pipeline]) -> None:
        self._current = current
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
        types = self._pool.AddSerializedFile(descriptor().SerializeToString()).message_types_by_name
        self._request, self._response = (message_factory.GetMessageClass(types[name]) for name in _MESSAGES)

    @asynccontextmanager
    async def serving(self, config: Config) -> AsyncIterator[None]:
        assert config.grpc
        server = grpc.aio.server(
            options=[("grpc.max_receive_message_length", config.max_body), ("grpc.so_reuseport", 0)]
        )
        method = grpc.unary_unary_rpc_method_handler(
            self._invoke, self._request.FromString, self._response.SerializeToString
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {"Invoke": method})])
        reflection.enable_server_reflection([SERVICE], server, self._pool)
        try:
            if pair := config.tls.listener:
                certificate = grpc.ssl_server_credentials([(pair.key_file.read_bytes(), pair.cert.read_bytes())])
                server.add_secure_port(str(config.grpc.listen), certificate)
            else:
                server.add_insecure_port(str(config.grpc.listen))
        except RuntimeError:
            raise OSError(
                0, f"cannot listen on {config.grpc.listen}; stop what is there, or change grpc.listen"
            ) from None
        await server.start()
        try:
            yield
        finally:
            await server.stop(config.drain)

    async def _invoke(self, request: Any, context: Any) -> Any:
        headers = Headers((name, value) for name, value in context.invocation_metadata() if isinstance(value, str))
        token = bearer_token(headers["authorization"]) or "" if "authorization" in headers else None
        source = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        caller = Credentials(
            token, on_loopback=source.removeprefix("::ffff:").startswith("127.") or source == "::1", source=source
        )
        pipeline = self._current().for_caller(caller)
        await pipeline.identities.prepare(caller := asserting(caller, headers))
        operation = ServedCall.of(request.capability, {}).with_headers(headers)
        call = Call(operation=operation, caller=caller, options=options_in(headers))
        note_trace_context(call, headers.get("traceparent"))
        trailers = [("pillion-call-id", call.id)]
        try:
            payload = (
                exact_json.loads(request.payload_json)
                if request.payload_json
                else _whole(json_format.MessageToDict(request.payload))
            )
        except (Unreadable, ValueError):
            payload = None
        try:  # a write runs on if the agent hangs up
            with pipeline.reservation(call):
                outcome = await asyncio.shield(
                    pipeline.ledger.in_background(invoke(pipeline, call, request.capability, payload))
                )
        except Refusal as refusal:
            trailers += about_a_refusal(refusal).items()
            await _abort(context, name_for(refusal), f"{refusal.code}: {refusal.detail}", trailers)
        text = exact_json.dumps(outcome.result)
        if outcome.on_delivered:
            outcome.on_delivered()
        if outcome.status >= 300:
            await _abort(context, status_name(outcome.status, otherwise="UNKNOWN"), text, trailers)
        context.set_trailing_metadata((*trailers, *(each for each in outcome.headers.items() if each[1].isascii())))
        response: Any = self._response()
        if request.payload_json:
            response.result_json = text
        else:
            json_format.Parse(text, response.result)
        return response


async def _abort(context: Any, status: str, detail: str, trailers: list[tuple[str, str]]) -> None:
    """Ends a gRPC call with a refusal.

    Percent-encoding may triple the detail, and clients drop trailers of more than 8 KB, the status with them.
    """
    cut = detail.encode(errors="replace")[:2000].decode(errors="ignore")
    await context.abort(grpc.StatusCode[status], cut, tuple(trailers))


def _whole(value: Any) -> Any:
    """Turns whole doubles back into integers. A Struct has only doubles, so 7 arrives as 7.0."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value

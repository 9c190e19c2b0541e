import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from pillion.connectors.connector import Connector, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.grpc import descriptors
from pillion.connectors.kinds import ConnectorContext
from pillion.core.refusal import Code, Refusal
from pillion.policy.arguments import plain
from pillion.policy.connectors import GrpcConfig
from pillion.wire.descriptors import REFLECTION_METHODS, Descriptors, by_reflection, services_by_reflection
from pillion.wire.errors import Unreadable

_OPTIONS = [
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_FIRST_LIMIT = 16 * 1024**2  # until a call tells the config's `max_body`
_to_json = partial(
    json_format.MessageToDict, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
)
_MAY_HAVE_RUN = ("UNKNOWN", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "CANCELLED", "RESOURCE_EXHAUSTED")


class GrpcConnector(Connector):
    grace = 2

    def __init__(self, config: GrpcConfig, context: ConnectorContext) -> None:
        self._config, self._context = config, context
        self._descriptors, self._offers = Descriptors(b""), dict[str, Offer]()
        self._limit = _FIRST_LIMIT
        self._channel: Any = None
        if config.descriptor_set:
            self._descriptors = descriptors.from_file(config.descriptor_set)
            self.known_offers = self._offers = descriptors.offers_in(self._descriptors)

    async def capabilities(self) -> Sequence[Offer]:
        if not self._offers:
            await self._ready(3)
            await self._reflect()
        return list(self._offers.values())

    async def invoke(self, invocation: Invocation) -> Any:
        await self._ready(invocation.timeouts.connect, invocation.policy.config.max_body)
        if invocation.tool not in self._offers and not self._config.descriptor_set:  # it may be new
            await self._reflect()
        if invocation.tool not in self._offers:
            raise Unavailable(f"it has no unary method {invocation.tool}")
        method, pool = self._descriptors.methods[invocation.tool], self._descriptors.pool
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        try:
            if descriptors.has_other_spellings(arguments := plain(dict(invocation.arguments)), method.input_type):
                raise json_format.ParseError
            message = json_format.ParseDict(arguments, request(), descriptor_pool=pool)
        except json_format.ParseError:
            fields = ", ".join(method.input_type.fields_by_name)
            raise Refusal(
                Code.BAD_ARGUMENTS, f"Give values of the right types, under these names only: {fields}."
            ) from None
        metadata = {
            "pillion-agent": invocation.caller.agent.encode("ascii", "replace").decode(),
            "pillion-call-id": invocation.caller.call_id,
            **self._credentials,
        }
        send = self._channel.unary_unary(f"/{invocation.tool}", request.SerializeToString, response.FromString)
        try:
            result = await send(message, timeout=invocation.timeout, metadata=tuple(metadata.items()))
        except grpc.aio.AioRpcError as error:
            if (code := error.code().name) == "DEADLINE_EXCEEDED":
                raise TimeoutError from None
            raise error if code in _MAY_HAVE_RUN else ToolError(f"{code}: {error.details()}") from None
        return await self._as_json(result)

    async def health(self) -> None:
        await self._ready(1)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _as_json(self, result: Any) -> Any:
        """Converts a response. The call has run, so an `Any` of an unknown type is shown as no more than that."""
        if (unknown := self._unknown_types_in(result)) and not self._config.descriptor_set:
            with suppress(Unavailable):
                await self._reflect(unknown)
        for each in descriptors.packed_in(result):
            if self._unknown_types_in(each):
                each.Pack(StringValue(value=f"[a {each.TypeName()}, for which Pillion has no descriptor]"))
        try:
            return _to_json(result, descriptor_pool=self._descriptors.pool)
        except (TypeError, ValueError, DecodeError, json_format.Error):
            return "The call succeeded, and its response cannot be shown as JSON."

    def _unknown_types_in(self, message: Any) -> list[str]:
        named = {each.TypeName() for each in descriptors.packed_in(message) if each.type_url}
        return [name for name in named if not self._descriptors.has_message(name)]

    @property
    def _credentials(self) -> dict[str, str]:
        return {name.lower(): self._context.value_of(value) for name, value in self._config.headers.items()}

    def _open(self) -> Any:
        options = [*_OPTIONS, ("grpc.max_receive_message_length", self._limit)]
        if not self._config.tls:
            return grpc.aio.insecure_channel(self._config.target, options)
        roots = "".join(map(ssl.DER_cert_to_PEM_cert, self._context.own_trust().get_ca_certs(binary_form=True)))
        return grpc.aio.secure_channel(
            self._config.target, grpc.ssl_channel_credentials(roots.encode() or None), options
        )

    async def _reflect(self, more_symbols: Sequence[str] = ()) -> None:
        async def ask(path: str, request: bytes) -> bytes:
            call = self._channel.stream_stream(path)([request], timeout=5, metadata=tuple(self._credentials.items()))
            return b"".join([response async for response in call])

        statuses = []
        for reflect in (partial(ask, path) for path in REFLECTION_METHODS):
            try:
                self._descriptors = await by_reflection(
                    reflect, [*more_symbols, *await services_by_reflection(reflect)]
                )
                self._offers = descriptors.offers_in(self._descriptors)
                return
            except grpc.aio.AioRpcError as error:
                statuses.append(error.code().name)
            except Unreadable as error:
                raise Unavailable(str(error)) from None
        if refused := set(statuses) - {"UNIMPLEMENTED"}:
            raise Unavailable(f"its reflection service answered {min(refused)}")
        raise Unavailable("it has no reflection service; give the connector a descriptor_set")

    async def _ready(self, within: float, limit: int = 0) -> None:
        """Waits until the channel is connected.

        UNAVAILABLE does not say whether a call was sent, so none is made until there is a connection.
        """
        if not self._channel or limit not in (0, self._limit):  # a channel's limit is fixed, and a reload may change it
            self._limit = limit or self._limit
            self._channel = self._open()
        try:
            await asyncio.wait_for(self._channel.channel_ready(), within)
        except TimeoutError:
            raise Unavailable("it takes no connection") from None

import asyncio
import ssl
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import grpc
from google.protobuf import json_format, message_factory

from pillion.connectors.connector import Connector, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.grpc import descriptors
from pillion.connectors.kinds import ConnectorContext
from pillion.core.refusal import Code, Refusal
from pillion.policy.arguments import plain
from pillion.policy.connectors import GrpcConfig

_OPTIONS = [
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_MAY_HAVE_RUN = ("UNKNOWN", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "CANCELLED", "RESOURCE_EXHAUSTED")


class GrpcConnector(Connector):
    grace = 2

    def __init__(self, config: GrpcConfig, context: ConnectorContext) -> None:
        self._config, self._context = config, context
        self._methods = descriptors.from_file(config.descriptor_set) if config.descriptor_set else {}
        if config.descriptor_set:
            self.known_offers = {name: descriptors.offer_of(name, method) for name, method in self._methods.items()}

    async def capabilities(self) -> Sequence[Offer]:
        if not self._methods:
            await self._ready(3)
            await self._reflect()
        return [descriptors.offer_of(name, method) for name, method in self._methods.items()]

    async def invoke(self, invocation: Invocation) -> Any:
        await self._ready(invocation.timeouts.connect)
        try:
            if invocation.tool not in self._methods and not self._config.descriptor_set:  # it may be new
                await self._reflect()
        except grpc.RpcError:
            raise Unavailable("it has no reflection service; give the connector a descriptor_set") from None
        if not (method := self._methods.get(invocation.tool)):
            raise Unavailable(f"it has no unary method {invocation.tool}")
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        try:
            if descriptors.has_other_spellings(arguments := plain(dict(invocation.arguments)), method.input_type):
                raise json_format.ParseError
            message = json_format.ParseDict(arguments, request())
        except json_format.ParseError:
            fields = ", ".join(method.input_type.fields_by_name)
            raise Refusal(
                Code.BAD_ARGUMENTS, f"Give values of the right types, under these names only: {fields}."
            ) from None
        secrets = {name.lower(): self._context.value_of(value) for name, value in self._config.headers.items()}
        metadata = {
            "pillion-agent": invocation.caller.agent.encode("ascii", "replace").decode(),
            "pillion-call-id": invocation.caller.call_id,
            **secrets,
        }
        send = self._channel.unary_unary(f"/{invocation.tool}", request.SerializeToString, response.FromString)
        try:
            result = await send(message, timeout=invocation.timeout, metadata=tuple(metadata.items()))
        except grpc.aio.AioRpcError as error:
            if (code := error.code().name) == "DEADLINE_EXCEEDED":
                raise TimeoutError from None
            raise error if code in _MAY_HAVE_RUN else ToolError(f"{code}: {error.details()}") from None
        return json_format.MessageToDict(
            result, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )

    async def health(self) -> None:
        await self._ready(1)

    async def close(self) -> None:
        if "_channel" in vars(self):
            await self._channel.close()

    @cached_property
    def _channel(self) -> Any:
        return self._open(grpc.aio)

    def _open(self, module: Any) -> Any:
        if not self._config.tls:
            return module.insecure_channel(self._config.target, _OPTIONS)
        roots = "".join(map(ssl.DER_cert_to_PEM_cert, self._context.own_trust().get_ca_certs(binary_form=True)))
        return module.secure_channel(
            self._config.target, grpc.ssl_channel_credentials(roots.encode() or None), _OPTIONS
        )

    async def _reflect(self) -> None:
        with self._open(grpc) as channel:  # closing it frees the thread, should the server hang
            self._methods = await asyncio.to_thread(descriptors.by_reflection, channel)

    async def _ready(self, within: float) -> None:
        """Waits until the channel is connected.

        UNAVAILABLE does not say whether a call was sent, so none is made until there is a connection.
        """
        try:
            await asyncio.wait_for(self._channel.channel_ready(), within)
        except TimeoutError:
            raise Unavailable("it takes no connection") from None

"""Chat models and embeddings at any OpenAI-compatible endpoint. The config names the model; an agent cannot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pillion.connectors.connector import Invocation, Offer
from pillion.connectors.http.connector import HttpConnector
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.slot import ConnectorSlot
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.connectors import ModelConfig
from pillion.policy.secrets import HeaderValue
from pillion.policy.served import ServedCapability
from pillion.protocols.http.request import HttpRequest
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import edited

PATHS = {"model": "chat/completions", "embedding": "embeddings"}


class ChatModel(HttpConnector):
    config: ModelConfig
    needs: ClassVar[dict[str, Any]] = {
        "messages": {"type": "array", "items": {"type": "object"}, "description": "The chat so far: roles and content."}
    }

    def __init__(self, config: ModelConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        if config.api_key_env or config.api_key_file:
            key = HeaderValue.model_construct(
                value_env=config.api_key_env, value_file=config.api_key_file, prefix="Bearer "
            )
            self._headers["authorization"] = key

    def offer_for(self, rule: ServedCapability, offers: Mapping[str, Offer]) -> Offer:
        description = f"Calls the {self.config.type} {self.config.model}, in the form of OpenAI's API."
        return Offer(rule.name, description, {"properties": self.needs, "required": list(self.needs)})

    async def invoke(self, invocation: Invocation) -> Result:
        for name in self.needs.keys() - invocation.arguments.keys():
            raise Refusal(Code.BAD_ARGUMENTS, f'Give "{name}", in the form of OpenAI\'s API.')
        base, asked = self.config.base_url, {k: v for k, v in invocation.arguments.items() if k.lower() != "model"}
        call = HttpRequest(
            method="POST",
            url=replace(base, path=f"{base.path.rstrip('/')}/{PATHS[self.config.type]}"),
            headers=edited(
                invocation.operation.headers, drop=["content-length"], put={"content-type": "application/json"}
            ),
            body=exact_json.dumps({"model": self.config.model, **asked}).encode(),
        )
        return await self.send(call, invocation)


class Embedding(ChatModel):
    needs: ClassVar[dict[str, Any]] = {"input": {"description": "A text, or a list of texts."}}


async def consult(slot: ConnectorSlot, invocation: Invocation) -> Any:
    """Asks a model for Pillion's own use, and returns its whole response."""
    response = await slot.invoke(invocation)
    try:
        document = await response.document(invocation.policy.config.max_body)
    except Unreadable as error:
        raise Refusal(Code.UPSTREAM_FAILED, f"The response of {slot.name} cannot be read: {error}.") from None
    if response.status >= 300:
        raise Refusal(Code.UPSTREAM_FAILED, f"{slot.name} answered {response.status}.", retryable=response.status > 404)
    return document

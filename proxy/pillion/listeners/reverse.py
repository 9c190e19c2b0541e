"""`/to/{connector}/…`, for clients that take a base URL. The call is judged as the URL that it resolves to."""

import re
from contextlib import suppress
from urllib.parse import unquote, urljoin

from pillion.connectors.models import PATHS
from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners import forwarding
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.invoking import as_invocation, read_payload
from pillion.pipeline import Pipeline
from pillion.policy.connectors import ModelConfig, Web
from pillion.wire.documents import dig
from pillion.wire.headers import edited
from pillion.wire.values import replace


async def forward(pipeline: Pipeline, call: HttpCall, connector: str, rest: str | None = None) -> Result:
    config = pipeline.policy.config.connectors.get(connector)
    if isinstance(config, ModelConfig) and rest == PATHS[config.type] and (held := _held(pipeline, call, connector)):
        return await _ask_model(pipeline, call, held)
    if not isinstance(config, Web):
        return await pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, "There is no HTTP connector of this name."))
    if ".." in re.split(r"[/\\;]", unquote(unquote(rest or ""))):  # plain dot segments went when the URL was read
        return await pipeline.refuse(call, Refusal(Code.BAD_REQUEST, "This path could lead out of the connector's."))
    path = config.base_url.path if rest is None else f"{config.base_url.path.rstrip('/')}/{rest}"
    url = replace(config.base_url, path=path, query=call.operation.url.query)

    def public_url(reference: str) -> str:
        below = urljoin(str(url), reference).removeprefix(str(config.base_url).rstrip("/"))
        return f"/to/{connector}{below}"

    headers = edited(call.operation.headers, drop=["x-forwarded-host"])
    request = replace(call.operation, url=url, headers=headers, is_http2=False)
    call = replace(call, operation=request, options=replace(call.options, connector=connector))
    return await forwarding.forward(pipeline, call, public_url)


def _held(pipeline: Pipeline, call: Call, connector: str) -> list[str]:
    with suppress(Refusal):
        rules = pipeline.policy.held_by(pipeline.identities.agent(call.caller))
        return [rule.name for rule in rules if rule.routes and connector in rule.routes.weights]
    return []


async def _ask_model(pipeline: Pipeline, call: Call, held: list[str]) -> Result:
    """Passes a request on to a model connector.

    Where several capabilities mount the connector, the request's `model` names one.
    """
    try:
        payload = await read_payload(pipeline, call)
        name = held[0] if len(held) == 1 else dig(payload, "model")
        if name not in held:
            raise Refusal(Code.BAD_ARGUMENTS, f'Give one of these as "model": {", ".join(held)}.')
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    return await pipeline.handle(await as_invocation(pipeline, call, name, payload))

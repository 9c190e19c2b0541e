"""`/to/{connector}/…`, for clients that take a base URL. The call is judged as the URL that it resolves to."""

import re
from dataclasses import replace
from urllib.parse import unquote, urljoin

from pillion.call import Answer, Call
from pillion.doors import forwarding
from pillion.pipeline import Pipeline
from pillion.policy.connectors import HttpConfig
from pillion.refusal import Code, Refusal
from pillion.wire.headers import edited


async def forward(pipeline: Pipeline, call: Call, connector: str, rest: str | None = None) -> Answer:
    config = pipeline.policy.config.connectors.get(connector)
    if not isinstance(config, HttpConfig):
        return await pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, "There is no HTTP connector of this name."))
    if ".." in re.split(r"[/\\;]", unquote(unquote(rest or ""))):  # plain dot segments went when the URL was read
        return await pipeline.refuse(call, Refusal(Code.BAD_REQUEST, "This path could lead out of the connector's."))
    path = config.base_url.path if rest is None else f"{config.base_url.path.rstrip('/')}/{rest}"
    url = replace(config.base_url, path=path, query=call.url.query)

    def public_url(reference: str) -> str:
        below = urljoin(str(url), reference).removeprefix(str(config.base_url).rstrip("/"))
        return f"/to/{connector}{below}"

    call = replace(
        call,
        url=url,
        headers=edited(call.headers, drop=["x-forwarded-host"]),
        asks={**(call.asks or {}), "via": connector},
    )
    return await forwarding.forward(pipeline, call, public_url)

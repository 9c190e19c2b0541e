"""The `connectors` of sidecar.yaml: systems that Pillion reaches by name."""

from typing import Annotated, Literal

from pillion.policy.schema import Model, from_text
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url


def _plain_url(text: str) -> Url:
    try:
        url = Url.parse(text)
    except Unreadable as error:
        raise ValueError(f"is not a usable URL: {error}") from None
    if url.query is not None:
        raise ValueError("must have no query string")
    return url


PlainUrl = Annotated[Url, from_text(_plain_url)]


class HttpConfig(Model):
    type: Literal["http"]
    base_url: PlainUrl


ConnectorConfig = HttpConfig

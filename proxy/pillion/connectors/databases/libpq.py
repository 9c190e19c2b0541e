"""Reads the options of a PostgreSQL URL that libpq knows and the driver does not."""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from pillion.connectors.url_options import url_options

# The server keeps the connection alive instead, to the same effect.
_AS_SETTINGS = {f"keepalives_{name}": f"tcp_keepalives_{name}" for name in ("idle", "interval", "count")}
# The values that ask for what the driver does anyway.
_ALREADY_SO = {
    "keepalives": ("1",),
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "load_balance_hosts": ("disable",),
}


class PostgresUrl(NamedTuple):
    for_the_driver: str
    options: dict[str, str]
    connect_timeout: int | None


def read_url(url: str) -> PostgresUrl:
    """Raises `ValueError`."""
    options = {
        _AS_SETTINGS.get(name, name): value
        for name, value in url_options(url, ("postgresql", "postgres"), None).items()
    }
    for name, values in _ALREADY_SO.items():
        if options.pop(name, values[0]) not in values:
            raise ValueError(f'has the option "{name}" in its URL, which is supported only as {" or ".join(values)}')
    if fallback := options.pop("fallback_application_name", None):
        options.setdefault("application_name", fallback)
    if not (seconds := options.pop("connect_timeout", "0")).isdecimal():
        raise ValueError("has a connect_timeout in its URL that is not a whole number of seconds")
    query = urlencode(options, quote_via=quote)
    return PostgresUrl(url.partition("?")[0] + f"?{query}" * bool(query), options, int(seconds) or None)

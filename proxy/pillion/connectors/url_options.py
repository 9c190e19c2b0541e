"""Reads the options in a server's URL. One that would have no effect is an error, since it may have asked for TLS."""

import ssl
from collections.abc import Collection
from urllib.parse import parse_qsl, urlsplit

from pillion.policy.problems import suggestion


def url_options(url: str, schemes: Collection[str], known: Collection[str] | None) -> dict[str, str]:
    """Raises `ValueError`. `known` is None where the driver or the server rejects unknown options by itself."""
    parts = urlsplit(url)
    if url and parts.scheme not in schemes:
        raise ValueError(f"needs a URL that starts with {' or '.join(f'{each}://' for each in schemes)}")
    if parts.fragment:
        raise ValueError("has a # in its URL; in a password, write it as %23")
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    if len(options := dict(pairs)) < len(pairs):
        raise ValueError("gives an option twice in its URL")
    for name in options.keys() - known if known is not None else ():
        raise ValueError(
            f'has the option "{name[:32]}" in its URL, which is not supported{suggestion(name, known or ())}'
        )
    return options


def with_files(context: ssl.SSLContext, ca: str | None, cert: str | None, key: str | None) -> ssl.SSLContext:
    """Adds the CA and the client certificate that a URL names."""
    try:
        if ca:
            context.load_verify_locations(ca)
        if cert or key:
            context.load_cert_chain(cert or "", key)
    except OSError:
        raise ValueError("names a certificate or a key in its URL that is not a readable PEM file") from None
    return context

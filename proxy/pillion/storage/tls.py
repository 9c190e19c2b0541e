"""Certificates and keys into TLS contexts."""

import os
import ssl


def load_pair(context: ssl.SSLContext, pem: bytes) -> ssl.SSLContext:
    """Loads a certificate chain and its key. Raises `ssl.SSLError`."""
    with os.fdopen(os.memfd_create("pair"), "wb") as file:  # `ssl` loads keys from files only
        file.write(pem)
        file.flush()
        context.load_cert_chain(f"/dev/fd/{file.fileno()}", password="")
    return context


def server_context(pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    return load_pair(context, pem)


def offering_http2(context: ssl.SSLContext) -> ssl.SSLContext:
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context

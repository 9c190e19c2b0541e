"""Calls the running sidecar's admin API as the operator whose token is in PILLION_TOKEN."""

import os
import ssl
from pathlib import Path
from typing import Any

import click
import httpx

from pillion.policy.load import ConfigFile


def ask(config: Path, method: str, route: str, **request: Any) -> Any:
    admin = ConfigFile(config).config.admin
    listener, trust = admin.listen.local, admin.tls and ssl.create_default_context(cafile=admin.tls.cert)
    if trust:  # the very certificate that the config names, whatever host it is for
        trust.check_hostname, trust.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    if not (token := os.environ.get("PILLION_TOKEN", "").strip()):
        raise click.ClickException("set PILLION_TOKEN to your operator's token")
    headers = {b"authorization": b"Bearer " + os.fsencode(token)}
    try:
        response = httpx.request(
            method,
            f"{'https' if trust else 'http'}://{listener}{route}",
            headers=headers,
            verify=trust or True,
            trust_env=False,
            timeout=30,
            **request,
        )
        body = response.json()
    except (httpx.HTTPError, ValueError) as error:
        raise click.ClickException(
            f"no sidecar answers at {listener} ({type(error).__name__}); is it running?"
        ) from None
    if response.is_error:
        raise click.ClickException(body.get("detail", response.reason_phrase))
    return body

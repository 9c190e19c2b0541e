"""Calls the running sidecar's admin API as the operator whose token is in PILLION_TOKEN."""

import os
from pathlib import Path
from typing import Any

import click
import httpx

from pillion.policy.load import ConfigFile


def ask(config: Path, method: str, route: str, **request: Any) -> Any:
    listener = ConfigFile(config).config.admin.listen.local
    if not (token := os.environ.get("PILLION_TOKEN", "").strip()):
        raise click.ClickException("set PILLION_TOKEN to your operator's token")
    headers = {b"authorization": b"Bearer " + os.fsencode(token)}
    try:
        answer = httpx.request(
            method, f"http://{listener}{route}", headers=headers, trust_env=False, timeout=30, **request
        )
        body = answer.json()
    except (httpx.HTTPError, ValueError) as error:
        raise click.ClickException(
            f"no sidecar answers at {listener} ({type(error).__name__}); is it running?"
        ) from None
    if answer.is_error:
        raise click.ClickException(body.get("detail", answer.reason_phrase))
    return body

"""What is done to a release so that it stores one of everything, and the names of its interface."""

import click

import pillion
from pillion.admin.app import admin_routes
from pillion.cli.main import pillion as commands
from pillion.cli.schema import MODELS, json_schema
from pillion.core.refusal import Code
from pillion.listeners.direct import ROUTES
from pillion.policy.kinds import KEYS

KEY = "A" * 43 + "="
TICKETS = (
    "http://127.0.0.1:9/tickets"  # never dialled: the mock shop is the upstream proxy, so that this need not change
)


def configure(sidecar, shop, model, **more):
    connectors = {**model.connectors, "shop": {"type": "http", "base_url": shop.origin}}
    connectors["notes"] = {"type": "knowledge", "embedding": "embedder", "path": "notes.db"}
    proxy = {"url": shop.origin, "no_proxy": [shop.authority, model.upstream.authority]}
    sidecar.configure(
        connectors=connectors, upstream_proxy=proxy, instance="kept", audit={"retention": {"max_age": "9000d"}}, **more
    )


def interface():
    names = [f"code {code} {code.status}" for code in Code] + [f"python {name}" for name in pillion.__all__]
    for listener, routes in ("agents", ROUTES), ("admin", admin_routes(None)):
        names += [
            f"route {listener} {method} {route.path}"
            for route in routes
            for method in getattr(route, "methods", None) or "*"
        ]
    for kind in MODELS:
        parts = {kind: (schema := json_schema(kind)), **schema["$defs"]}
        names += [f"key {name}.{key}" for name, part in parts.items() for key in part.get("properties", ())]
    names += [f"key Capability.{key}" for key in KEYS]  # whichever kinds take it
    return sorted({*names, *_flags("pillion", commands)})


def _flags(path, command):
    yield f"command {path}"
    yield from (
        f"command {path} {flag}" for each in command.params if isinstance(each, click.Option) for flag in each.opts
    )
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from _flags(f"{path} {name}", command.get_command(None, name))

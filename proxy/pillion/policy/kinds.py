"""Finds which kind of capability an entry of a rule file is, by its `match`, or its connector and operation."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from pillion.policy.capability import Capability
from pillion.policy.match import SUBJECTS
from pillion.policy.operations import OPERATIONS
from pillion.policy.problems import suggestion
from pillion.policy.proxied import GitCapability, McpCapability, ProxiedCapability
from pillion.policy.routes import Routes
from pillion.policy.schema import key_error
from pillion.policy.served import (
    HttpCapability,
    McpToolCapability,
    ModelCapability,
    PublishCapability,
    QueryCapability,
    SqlCapability,
    SubscribeCapability,
    ToolCapability,
)

_BY_OPERATION: dict[str, type[Capability]] = {
    "query": QueryCapability,
    "sql": SqlCapability,
    "request": HttpCapability,
    "publish": PublishCapability,
    "subscribe": SubscribeCapability,
}
_BY_CONNECTOR: dict[str, type[Capability]] = {
    "mcp": McpToolCapability,
    "model": ModelCapability,
    "embedding": ModelCapability,
}
KINDS: tuple[type[Capability], ...] = (
    ProxiedCapability,
    McpCapability,
    GitCapability,
    ToolCapability,
    McpToolCapability,
    ModelCapability,
    *_BY_OPERATION.values(),
)
KEYS = frozenset(key for kind in KINDS for key in kind.model_fields) - Capability.filled_in


def _of_its_kind(written: Any, info: ValidationInfo) -> Capability:
    if not isinstance(written, dict):
        raise ValueError("must be a mapping of keys to values")
    for key in written.keys() - KEYS:
        raise key_error(key, f'has no key "{key}"{suggestion(key, KEYS)}')
    if ("match" in written) == ("connector" in written):
        raise ValueError("needs either match, for calls through the proxy, or connector; not both")

    kind: type[Capability]
    if "match" in written:
        is_mcp = isinstance(written["match"], dict) and not written["match"].keys().isdisjoint(SUBJECTS)
        kind, context = (
            McpCapability if is_mcp else GitCapability if "git" in written else ProxiedCapability,
            info.context,
        )
    else:
        routes = _routes(written["connector"], info)
        kind, context = _served_kind(written, routes.kind), {**(info.context or {}), "dialect": routes.dialect}
        written = written | ({"sql": _for_connector(written["sql"], routes)} if "sql" in written else {})
    for key in written.keys() - kind.model_fields.keys():
        fix = "; put it in match" if key == "tool" else ""
        raise key_error(key, f"has {key}, which is not for {kind.title}{fix}")
    return kind.model_validate(written, context=context)


def _routes(written: Any, info: ValidationInfo) -> Routes:
    try:
        return Routes.parse(written, info)
    except ValueError as error:
        raise key_error("connector", f"has a connector that {error}") from None


def _served_kind(written: dict[str, Any], connector_type: str) -> type[Capability]:
    if not (possible := OPERATIONS.get(connector_type)):
        return _BY_CONNECTOR.get(connector_type, ToolCapability)
    if len(given := written.keys() & possible) != 1:
        raise ValueError(f"needs exactly one of {', '.join(possible)}, for {connector_type}")
    return _BY_OPERATION[given.pop()]


def _for_connector(sql: Any, routes: Routes) -> Any:
    """Fills in what a connector implies: the argument that holds the statement, and a database's dialect."""
    if not isinstance(sql, dict):
        return sql
    if routes.dialect and str(sql.get("dialect", routes.dialect)).lower() != routes.dialect:
        raise key_error("sql", f"has another dialect than its connector, which is {routes.dialect}")
    return {"field": "sql", **({"dialect": routes.dialect} if routes.dialect else {}), **sql}


if TYPE_CHECKING:
    AnyCapability = Capability
else:
    AnyCapability = Annotated[Any, PlainValidator(_of_its_kind, json_schema_input_type=reduce(or_, KINDS))]

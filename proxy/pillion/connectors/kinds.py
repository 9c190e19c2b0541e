"""Makes a connector from its config. A kind's module, and its driver, are imported only when it is configured."""

import importlib
import shlex
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points, requires

from pillion.connectors.connector import Connector
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.mcp.confinement import Confinement
from pillion.connectors.slot import ConnectorSlot
from pillion.policy.connectors import ENTRY_POINTS, ConnectorConfig, PluginConfig
from pillion.policy.schema import Model
from pillion.policy.secrets import HeaderValue, Secrets, secret_of

# Each type's class. Its driver comes with the extra of the same name.
KINDS = {
    "http": "http.connector:HttpConnector",
    "function": "functions.connector:FunctionConnector",
    "mcp": "mcp.connector:McpConnector",
    "postgres": "databases.postgres:Postgres",
    "mysql": "databases.mysql:MySql",
    "sqlite": "databases.sqlite:Sqlite",
    "amqp": "queues.amqp:Amqp",
    "nats": "queues.nats:Nats",
    "grpc": "grpc.connector:GrpcConnector",
    "model": "models:ChatModel",
    "embedding": "models:Embedding",
    "knowledge": "knowledge.connector:Knowledge",
    "spreadsheet": "spreadsheets.connector:Spreadsheet",
    "remote": "remote:RemoteConnector",
}


@dataclass(frozen=True)
class ConnectorContext:
    name: str
    secrets: Secrets
    forwarder: Forwarder
    own_trust: Callable[[], ssl.SSLContext]  # a new context each time, since libraries change what they are given
    peers: Mapping[str, ConnectorSlot] = field(default_factory=dict)  # those in service, whichever they are by then
    confinement: Confinement | None = None  # for a process that it starts

    def secret(self, model: Model, name: str) -> str:
        return self.secrets.get(secret_of(model, name), "")

    def value_of(self, value: HeaderValue | str) -> str:
        return value if isinstance(value, str) else value.prefix + self.secrets.get(value.secret, "")


def make_connector(config: ConnectorConfig, context: ConnectorContext) -> Connector:
    """Connects to nothing yet. Raises `ValueError` with what is wrong."""
    if isinstance(config, PluginConfig):
        return _plugin(config, context)
    module, _, name = KINDS[config.type].partition(":")
    try:
        kind = getattr(importlib.import_module(f"pillion.connectors.{module}"), name)
        connector: Connector = kind(config, context)
    except ImportError as missing:
        raise ValueError(missing_extra(missing, config.type)) from None
    return connector


def missing_extra(missing: ImportError, extra: str) -> str:
    """Names the extra's own packages, which can be installed wherever Pillion came from."""
    declared = (each.partition(";") for each in requires("pillion") or ())
    packages = shlex.join(package.strip() for package, _, marker in declared if marker.strip(" '\"").endswith(extra))
    return f"needs {missing.name}, of the extra pillion[{extra}]; install it with: pip install {packages}"


def _plugin(config: PluginConfig, context: ConnectorContext) -> Connector:
    installed = entry_points(group=ENTRY_POINTS)
    secrets = {name: context.value_of(value) for name, value in config.secret_options.items()}
    try:
        connector: Connector = installed[config.type].load()(**config.options, **secrets)
    except Exception as error:
        raise ValueError(f"cannot be made: {type(error).__name__}: {error}") from None
    return connector

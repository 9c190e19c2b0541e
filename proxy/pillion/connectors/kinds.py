"""Makes a connector from its config. A kind's module, and its driver, are imported only when it is configured."""

import importlib
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points

from pillion.connectors.connector import Connector
from pillion.connectors.forwarder import Forwarder
from pillion.policy.connectors import ConnectorConfig, PluginConfig
from pillion.policy.problems import suggestion
from pillion.policy.secrets import HeaderValue, Secrets

ENTRY_POINTS = "pillion.connectors"
# Each type's class, and the extra that brings its driver.
KINDS = {
    "http": ("http.connector:HttpConnector", None),
    "function": ("functions.connector:FunctionConnector", None),
    "mcp": ("mcp.connector:McpConnector", "mcp"),
}


@dataclass(frozen=True)
class Surroundings:
    name: str
    secrets: Secrets
    forwarder: Forwarder | None
    own_trust: Callable[[], ssl.SSLContext]  # a new context each time, since libraries change what they are given

    def value_of(self, value: HeaderValue | str) -> str:
        return value if isinstance(value, str) else value.prefix + self.secrets.get(value.secret, "")


def make_connector(config: ConnectorConfig, surroundings: Surroundings) -> Connector:
    """Connects to nothing yet. Raises `ValueError` with what is wrong."""
    if isinstance(config, PluginConfig):
        return _plugin(config, surroundings)
    place, extra = KINDS[config.type]
    module, _, name = place.partition(":")
    try:
        kind = getattr(importlib.import_module(f"pillion.connectors.{module}"), name)
    except ImportError as missing:
        raise ValueError(
            f'needs {missing.name}; install it with: pip install ".[{extra}]" in Pillion\'s checkout'
        ) from None
    connector: Connector = kind(config, surroundings)
    return connector


def _plugin(config: PluginConfig, surroundings: Surroundings) -> Connector:
    installed = entry_points(group=ENTRY_POINTS)
    if config.type not in installed.names:
        raise ValueError(f'cannot have the type "{config.type}"{suggestion(config.type, [*KINDS, *installed.names])}')
    secrets = {name: surroundings.value_of(value) for name, value in config.secret_options.items()}
    try:
        connector: Connector = installed[config.type].load()(**config.options, **secrets)
    except Exception as error:
        raise ValueError(f"cannot be made: {type(error).__name__}: {error}") from None
    return connector

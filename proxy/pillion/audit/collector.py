"""Where and how audit is exported: `audit.otlp`, completed by OpenTelemetry's standard environment variables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from pillion.policy.config import Otlp

_TIMEOUT_MS = "10000"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoint:
    """Where one signal goes."""

    url: str
    headers: Mapping[str, str]
    timeout: float
    is_gzipped: bool
    certificate: str
    client_certificate: str
    client_key: str


@dataclass(frozen=True)
class Collector:
    config: Otlp | None
    environment: Mapping[str, str]

    def endpoint(self, signal: str) -> Endpoint | None:
        """Finds the endpoint for `logs` or `traces`. None if that signal is not exported."""

        def setting(name: str) -> str:
            return self._get(f"EXPORTER_OTLP_{signal}_{name}") or self._get(f"EXPORTER_OTLP_{name}")

        is_off = self._get("SDK_DISABLED").lower() == "true" or "otlp" not in (
            self._get(f"{signal}_EXPORTER") or "otlp"
        )
        if is_off and not (self.config and signal == "logs"):  # no variable turns off what the config asks for
            return None
        base = str(self.config.endpoint) if self.config else self._get("EXPORTER_OTLP_ENDPOINT")
        own = "" if self.config and signal == "logs" else self._get(f"EXPORTER_OTLP_{signal}_ENDPOINT")
        if not (url := own or (base and f"{base.rstrip('/').removesuffix('/v1/logs')}/v1/{signal}")):
            return None
        if (own or not self.config) and (setting("PROTOCOL") == "grpc" or not url.startswith(("http://", "https://"))):
            logger.error(
                "OTEL_EXPORTER_OTLP_* must name an OTLP/HTTP endpoint; nothing goes there", extra={"signal": signal}
            )
            return None
        milliseconds = given if (given := setting("TIMEOUT")).isdecimal() and int(given) else _TIMEOUT_MS
        return Endpoint(
            url,
            {name.lower(): value for name, value in _pairs(setting("HEADERS")).items()},
            int(milliseconds) / 1000,
            setting("COMPRESSION").lower() == "gzip",
            *map(setting, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")),
        )

    def credentials(self, endpoint: Endpoint) -> dict[str, str]:
        """Reads the config's headers, which are for its own collector only. Raises `MissingSecret`."""
        is_its_own = self.config and endpoint.url.startswith(f"{self.config.endpoint.origin}/")
        headers = self.config.headers if self.config and is_its_own else {}
        return {name.lower(): header.prefix + header.secret.read() for name, header in headers.items()}

    def resource(self, instance: str) -> dict[str, str]:
        attributes = {"service.name": "pillion"} | _pairs(self._get("RESOURCE_ATTRIBUTES"))
        name = self._get("SERVICE_NAME") or attributes["service.name"]
        return attributes | {"service.name": name, "service.instance.id": instance}

    def _get(self, name: str) -> str:
        return self.environment.get(f"OTEL_{name.upper()}", "").strip()


def _pairs(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split(","))
    return {unquote(name).strip(): unquote(value).strip() for name, equals, value in pairs if equals}

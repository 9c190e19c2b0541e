"""Where a listener is bound."""

import ipaddress
from typing import Annotated, NamedTuple, Self

from pillion.policy.schema import from_text


class Listen(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        try:
            address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        except ValueError:
            address = None
        if address is None or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError('must be an IP address and a port, like 127.0.0.1:8118 or "[::1]:8118"')
        return cls(str(address), int(port))

    @property
    def local(self) -> "Listen":
        """Where a process on this machine reaches the listener."""
        return Listen({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Listener = Annotated[Listen, from_text(Listen.parse)]

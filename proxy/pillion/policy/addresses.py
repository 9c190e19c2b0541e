"""Which addresses a call may be sent to."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from pillion.policy.listen import Listen

Address = IPv4Address | IPv6Address

# Cloud metadata services that lie outside the link-local ranges: AWS over IPv6, Alibaba, Azure.
_METADATA = frozenset(map(ipaddress.ip_address, ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")))
_CARRYING_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96", "::/96")))


class Zone(StrEnum):
    PUBLIC = "public"
    PRIVATE = "private"
    LOOPBACK = "loopback"
    LINK_LOCAL = "link_local"


@lru_cache(maxsize=1024)
def literal_address(host: str) -> Address | None:
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.partition("%")[0])
    except ValueError:
        return None


def zone_of(address: Address) -> Zone:
    if address.is_loopback or address.is_unspecified:  # Linux connects 0.0.0.0 to this machine
        return Zone.LOOPBACK
    if isinstance(address, IPv6Address):
        if any(address in network for network in _CARRYING_IPV4):
            return zone_of(IPv4Address(address.packed[-4:]))
        if address.sixtofour:
            return zone_of(address.sixtofour)
    if address.is_link_local or address in _METADATA:
        return Zone.LINK_LOCAL
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return Zone.PUBLIC if address.is_global and not address.is_multicast and not site_local else Zone.PRIVATE


def zone_or_network(text: str) -> str:
    if text.lower() in tuple(Zone):
        return text.lower()
    try:
        return str(ip_network(text))
    except ValueError:
        raise ValueError("must be private, loopback, link_local or a network such as 10.2.0.0/16") from None


@dataclass(frozen=True, slots=True)
class AddressScope:
    """The zones and networks that one rule's host may resolve to, besides public addresses."""

    allowed: frozenset[str]

    @classmethod
    def of(cls, host: str, more: Iterable[str] = ()) -> "AddressScope":
        if host.startswith("*"):
            return cls(frozenset(more))
        address = literal_address(host)
        itself = [str(address)] if address and zone_of(address) is Zone.LINK_LOCAL else []
        return cls(frozenset((Zone.PRIVATE, Zone.LOOPBACK, *itself, *more)))

    def includes(self, address: Address) -> bool:
        zone = zone_of(address)
        if zone is Zone.PUBLIC or zone in self.allowed:
            return True
        return any(address in ip_network(entry) for entry in self.allowed.difference(Zone))


def is_listener(listener: Listen, address: Address, port: int) -> bool:
    if port != listener.port:
        return False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if ipaddress.ip_address(listener.host).is_unspecified:
        return _is_this_machine(address)
    return str(address) == listener.host or address.is_unspecified


def _is_this_machine(address: Address) -> bool:
    with suppress(OSError), socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
        probe.bind((str(address), 0))
        return True
    return False


@lru_cache(maxsize=1024)
def reason_to_refuse(address: Address, port: int, reach: AddressScope, own: tuple[Listen, ...]) -> str | None:
    """Returns the reason why `address` may not be dialled, or None if it may."""
    if any(is_listener(listener, address, port) for listener in own):
        return "Pillion's own ports are never a target"
    if not reach.includes(address):
        return (
            f"the host is at a {zone_of(address)} address, which is reached only through a rule that names the host "
            "in full, or allows the address in match.addresses"
        )
    return None

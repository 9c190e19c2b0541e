"""The certificate authority that lets Pillion read TLS, and the certificates that it issues for agents' hosts."""

import ipaddress
import ssl
from collections import OrderedDict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pillion.policy.config import Tls
from pillion.storage.files import StoreError, write_atomically
from pillion.storage.tls import offering_http2, server_context

MAX_CACHED_HOSTS = 256
_CA_LIFE = timedelta(days=3650)
_LEAF_LIFE = timedelta(days=30)
_BACKDATED = timedelta(days=1)  # for an agent whose clock is behind
_CA_START = datetime(
    2020, 1, 1, tzinfo=UTC
)  # so that a CA made while the clock ran ahead is valid once it is put right
_PEM = serialization.Encoding.PEM

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_server_names: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()


def note_server_name(connection: Any, name: str | None, _: object) -> None:
    """Records the TLS server name. This is an `sni_callback`, the only place where `ssl` gives a server that name."""
    _server_names[connection] = name


def server_name_of(connection: ssl.SSLObject | None) -> str | None:
    return _server_names.get(connection) if connection else None


class Authority:
    def __init__(self, chain: list[x509.Certificate], key: SigningKey) -> None:
        bridges = [each for each in chain[1:] if each.subject == chain[0].subject]  # from the CA before this one
        self.pem = b"".join(each.public_bytes(_PEM) for each in chain if each not in bridges)
        self._links = b"".join(each.public_bytes(_PEM) for each in bridges or chain)
        self._certificate = chain[0]
        self._key = key
        self.leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: OrderedDict[str, tuple[ssl.SSLContext, datetime]] = OrderedDict()

    @classmethod
    def new(cls, name: str) -> Self:
        key, subject = ec.generate_private_key(ec.SECP256R1()), _named(name)
        return cls([_as_authority(_draft(subject, subject, key, _CA_LIFE)).sign(key, hashes.SHA256())], key)

    @classmethod
    def open(cls, tls: Tls, data: Path) -> Self:
        """Opens the CA that the config names, or Pillion's own, which is made on first start."""
        if not tls.ca_cert and not own_path(data).exists():
            cls.renew(data, after=None)
        return cls._read(tls.ca_cert or own_path(data), tls.ca_key_file or own_path(data))

    @classmethod
    def renew(cls, data: Path, after: "Authority | None") -> None:
        """Makes a new CA.

        The CA that it comes `after` vouches for it, so agents that trust only that one go on working.
        """
        made, bridge = cls.new(f"Pillion CA {x509.random_serial_number() % 16**8:08x}"), b""
        if after:
            draft = _as_authority(_draft(made._certificate.subject, after._certificate.subject, made._key, _CA_LIFE))
            bridge = (
                draft.add_extension(after._key_identifier(), False).sign(after._key, hashes.SHA256()).public_bytes(_PEM)
            )
        write_atomically(own_path(data), made.pem + bridge + _key_pem(made._key))

    @classmethod
    def _read(cls, certificate_path: Path, key_path: Path) -> Self:
        try:
            chain = x509.load_pem_x509_certificates(certificate_path.read_bytes())
            key = serialization.load_pem_private_key(key_path.read_bytes(), None)
            is_ca = chain[0].extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        except (ValueError, TypeError, x509.ExtensionNotFound):
            is_ca = False
        if not is_ca or not isinstance(key, SigningKey) or key.public_key() != chain[0].public_key():
            raise StoreError(
                f"{certificate_path} must be a CA in PEM form, and {key_path} its unencrypted RSA or EC key"
            )
        if chain[0].not_valid_after_utc < datetime.now(UTC):
            raise StoreError(f"the CA in {certificate_path} has expired; replace it")
        return cls(chain, key)

    def write_bundle(self, tls: Tls) -> None:
        """Writes the trust bundle for agents.

        The public roots stand beside the CA, for hosts that are passed through.
        """
        roots = [Path(certifi.where()), *filter(None, [tls.also_trust, tls.upstream_ca])]
        write_atomically(tls.bundle, b"\n".join([self.pem, *(path.read_bytes() for path in roots)]), 0o644)

    def context_for(self, host: str) -> ssl.SSLContext:
        context, renew_at = self._contexts.pop(host) if host in self._contexts else self._issue(host)
        if (
            not timedelta() < renew_at - datetime.now(UTC) < _LEAF_LIFE / 2 + timedelta(minutes=1)
        ):  # or the clock went back
            context, renew_at = self._issue(host)
        self._contexts[host] = context, renew_at
        if len(self._contexts) > MAX_CACHED_HOSTS:
            self._contexts.popitem(last=False)
        return context

    def leaf_for(self, host: str) -> x509.Certificate:
        return (
            _draft(_named("Pillion"), self._certificate.subject, self.leaf_key, _LEAF_LIFE)
            .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(self._key_identifier(), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _issue(self, host: str) -> tuple[ssl.SSLContext, datetime]:
        context = server_context(self.leaf_for(host).public_bytes(_PEM) + self._links + _key_pem(self.leaf_key))
        context.sni_callback = note_server_name
        return offering_http2(context), datetime.now(UTC) + _LEAF_LIFE / 2

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        for extension in self._certificate.extensions:
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())


def _draft(subject: x509.Name, issuer: x509.Name, key: SigningKey, life: timedelta) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    start = min(now, _CA_START) if life == _CA_LIFE else now - _BACKDATED
    draft = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), start, now + life)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _as_authority(draft: x509.CertificateBuilder) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # certificates and CRLs
    return draft.add_extension(x509.BasicConstraints(ca=True, path_length=1), True).add_extension(usage, True)


def own_path(data: Path) -> Path:
    return data / "keys" / "ca.pem"


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_pem(key: SigningKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

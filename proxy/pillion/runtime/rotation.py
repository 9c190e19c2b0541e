"""Keys and certificates that are read at start, and again whenever their files change."""

import ssl
from collections.abc import Callable, Sequence
from pathlib import Path

from pillion.listeners.certificates import Authority, own_path
from pillion.policy.config import Config, KeyPair
from pillion.policy.secrets import MissingSecret
from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey, local_secret, shared_secrets
from pillion.storage.tls import server_context


class RotatingKeys:
    """A change that cannot be used, such as a certificate ahead of its key, leaves the last good one in force."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._watched: list[tuple[Sequence[Path], list[bytes], Callable[[], object]]] = []
        tls = config.tls
        self._open_authority()
        self._watch([tls.ca_cert or own_path(config.data), tls.ca_key_file, tls.also_trust], self._open_authority)
        self.agents, self.operators = self._context(tls.listener), self._context(config.admin.tls)
        self.key = DataKey(data_secrets(config))
        self._watch([config.shared.key_file], lambda: self.key.rotate(data_secrets(config)))

    async def refresh(self) -> None:
        faults = []
        for paths, known, take_up in self._watched:
            try:
                if (contents := [path.read_bytes() for path in paths]) != known:
                    take_up()
                    known[:] = contents
            except (StoreError, OSError) as fault:  # it must not hold up the others
                faults.append(str(fault))
        if faults:
            raise StoreError("; ".join(faults))

    def _watch(self, files: Sequence[Path | None], take_up: Callable[[], object]) -> None:
        paths = list(filter(None, files))
        self._watched.append((paths, [path.read_bytes() for path in paths], take_up))

    def _open_authority(self) -> None:
        self.authority = Authority.open(self._config.tls, self._config.data)
        self.authority.write_bundle(self._config.tls)

    def _context(self, pair: KeyPair | None) -> ssl.SSLContext | None:
        if not pair:
            return None
        listening = _loaded(pair)

        def take_up() -> None:
            """Loads a changed certificate.

            Into a context of its own: one keeps a certificate for each type of key, and would show the old.
            """
            fresh = _loaded(pair)
            listening.sni_callback = lambda connection, *_: setattr(connection, "context", fresh)

        self._watch([pair.cert, pair.key_file], take_up)
        return listening


def data_secrets(config: Config) -> list[bytes]:
    shared = config.shared
    try:
        secrets = shared_secrets(shared.key.read(), str(shared.key)) if shared.key else []
    except MissingSecret as missing:
        raise StoreError(str(missing)) from None
    return secrets if shared.postgres else [*secrets, local_secret(config.data)]


def _loaded(pair: KeyPair) -> ssl.SSLContext:
    try:
        return server_context(pair.cert.read_bytes() + b"\n" + pair.key_file.read_bytes())
    except ssl.SSLError:
        raise StoreError(
            f"{pair.cert} must be a certificate in PEM form, and {pair.key_file} its unencrypted key"
        ) from None

"""What a local MCP server is kept from, and the command that starts it so."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from pillion.policy.connectors import FunctionConfig
from pillion.policy.policy import Policy
from pillion.policy.secrets import Secrets

METHODS = ("namespaces", "landlock")  # the best first
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_CLOUD_CREDENTIALS = ("~/.aws", "/var/run/secrets")
_NAMING_CREDENTIALS = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
)


@dataclass(frozen=True)
class Confinement:
    hidden: tuple[str, ...]
    read_only: tuple[str, ...]
    files_digest: str  # a secret's file that is replaced is no longer hidden, so the server is then started anew

    @classmethod
    def of(cls, policy: Policy, secrets: Secrets) -> Self:
        config = policy.config
        files = {each.file: secrets.get(each, "") for _, each in policy.secrets() if each.file}
        keys = config.tls.ca_key_file, *(each.key_file for each in (config.tls.listener, config.admin.tls) if each)
        # Kubernetes keeps each version of a Secret's files in one folder.
        own = (each.parent if (each.parent / "..data").exists() else each for each in filter(None, (*files, *keys)))
        hidden = config.data, *own, *_CLOUD_CREDENTIALS, *map(os.environ.get, _NAMING_CREDENTIALS)
        # Whoever can write these can widen the rules, or run code in the sidecar.
        code = (
            *(each.path for each in config.connectors.values() if isinstance(each, FunctionConfig)),
            config.flow_nodes,
        )
        read_only = (
            policy.connector_places[""].file,
            config.rules,
            config.ceiling,
            config.tls.bundle,
            config.tls.upstream_ca,
            *code,
        )
        python = sys.prefix, sys.base_prefix, Path(__file__).parents[2]
        digest = hashlib.sha256(repr(sorted(files.items())).encode(errors="replace")).hexdigest()
        return cls(_real(hidden), _real((*read_only, *python)), digest)

    def command(self, method: str, server: Sequence[str], variables: Iterable[str]) -> list[str]:
        about = {"method": method, "hidden": self.hidden, "read_only": self.read_only, "variables": list(variables)}
        return [sys.executable, "-I", "-S", str(_SUPERVISOR), json.dumps(about), *server]


def _real(paths: Iterable[Path | str | None]) -> tuple[str, ...]:
    return tuple(sorted({os.path.realpath(Path(each).expanduser()) for each in filter(None, paths)}))


@cache
def best_method(methods: tuple[str, ...]) -> str | None:
    """Tries each way of confining a process, since a container may forbid what its kernel has."""
    trial = Confinement((str(_SUPERVISOR.parent),), (sys.base_prefix,), "")
    return next(
        (
            each
            for each in methods
            if not subprocess.run(trial.command(each, [], []), capture_output=True, cwd="/").returncode
        ),
        None,
    )

"""The variables by which clients find a proxy and trust its CA. No two clients read the same ones."""

import re
from pathlib import Path
from urllib.parse import quote

from pillion.core.caller import NO_ASSERTIONS, NO_TOKEN, Assertions
from pillion.policy.listen import Listen

_PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "grpc_proxy")
_TRUST = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
    *("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "AWS_CA_BUNDLE", "PIP_CERT"),
)
# AWS's SDKs sign nothing without keys. These come first in their chain, and Pillion replaces the signature.
AWS_STAND_INS = {"AWS_ACCESS_KEY_ID": "held-by-pillion", "AWS_SECRET_ACCESS_KEY": "held-by-pillion"}
AWS_CREDENTIALS = (
    *("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CREDENTIAL_EXPIRATION"),
)
_EXCEPTIONS = ("NO_PROXY", "no_proxy", "no_grpc_proxy")  # emptied: an inherited list would be a way round


def postgres_environment(listen: Listen, agent: str, token: str | None, ids: Assertions) -> dict[str, str]:
    host, _, port = str(listen.local).rpartition(":")
    said = {"conversation": ids.conversation, "user": ids.user}
    options = " ".join(
        f"-c pillion.{name}=" + re.sub(r"([\s\\])", r"\\\1", value) for name, value in said.items() if value
    )
    login = {"PGHOST": host.strip("[]"), "PGPORT": port, "PGUSER": agent, "PGPASSWORD": token or NO_TOKEN}
    return login | ({"PGOPTIONS": options} if options else {})


def agent_environment(
    listen: Listen, bundle: Path, agent: str, token: str | None, *, tls: bool = False, ids: Assertions = NO_ASSERTIONS
) -> dict[str, str]:
    username = ids.in_username(quote(agent, safe=""))
    # Some clients send no credentials that lack a password, so the default agent gets a stand-in.
    credentials = f"{username}:{quote(token or NO_TOKEN, safe='')}@" if token or any(ids) else ""
    return (
        dict.fromkeys(_PROXY, f"{'https' if tls else 'http'}://{credentials}{listen.local}")
        | dict.fromkeys(_EXCEPTIONS, "")
        | dict.fromkeys(_TRUST, str(bundle))
    )

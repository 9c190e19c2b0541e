"""The JWT that Pillion signs for each call to an upstream."""

import time

from pillion.connectors.connector import Caller, Unavailable
from pillion.policy.connectors import Jwt


def signed_for(caller: Caller, config: Jwt, key: str) -> str:
    import jwt

    now = int(time.time())
    claims = {"iss": config.issuer, "sub": caller.agent, "roles": caller.roles, "jti": caller.call_id}
    times = {"iat": now, "exp": now + round(config.lifetime)}
    try:
        return jwt.encode(
            claims | times | ({"aud": config.audience} if config.audience else {}),
            key,
            config.algorithm,
            {"kid": config.key_id} if config.key_id else None,
        )
    except (jwt.PyJWTError, ValueError, TypeError):
        raise Unavailable(f"Pillion's key for it is not one for {config.algorithm}") from None

"""Authenticates operators, and defines the admin API's errors."""

import json
from collections.abc import Collection

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.core.caller import Credentials
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.rules import Operator
from pillion.wire.headers import bearer_token

AUDITOR = "auditor"
RESPONDERS = ("responder", "approver")  # who may degrade and restore agents


class AsciiResponse(JSONResponse):
    """JSON with escapes, for text from agents: half a surrogate pair has no UTF-8."""

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


class Denied(Exception):
    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail = status, code, detail

    def response(self) -> Response:
        body = {"status": self.status, "code": self.code, "detail": self.detail}
        headers = {"www-authenticate": 'Bearer realm="pillion"'} if self.status == 401 else None
        return JSONResponse(body, self.status, headers, media_type="application/problem+json")


def credentials_of(request: Request, token: str | None) -> Credentials:
    return Credentials(token, source=request.client.host if request.client else "")


async def operator_of(request: Request, pipeline: Pipeline) -> Operator:
    token = bearer_token(request.headers.get("authorization", ""))
    if not (operator := token and await pipeline.identities.operator(credentials_of(request, token))):
        raise Denied(401, "unknown_operator", "This needs an operator's token, as Authorization: Bearer TOKEN.")
    return operator


def has_role(operator: Operator, roles: Collection[str]) -> bool:
    return any(role in roles for role in operator.roles)


def require_role(operator: Operator, roles: Collection[str]) -> None:
    if not has_role(operator, roles):
        raise Denied(403, "not_allowed", f"This needs the role {' or '.join(roles)}, which {operator.name} lacks.")


def policies_for(operator: Operator, central: Policy) -> list[Policy]:
    return [each for each in central.with_teams if operator.team in ("", each.team)]


def shown_name(rule: Capability, operator: Operator) -> str:
    """Names a team's capability with its team, unless the operator sees only that team."""
    return rule.name if operator.team else rule.full_name

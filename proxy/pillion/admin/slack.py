"""Takes the decisions that operators make with the buttons of a Slack message."""

import hmac
import json
import time
from typing import Any
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import Response

from pillion.admin.access import Denied, credentials_of
from pillion.admin.context import Context
from pillion.admin.decisions import OperatorDecision, decide
from pillion.alerts.slack import ACTIONS, plain_section
from pillion.connectors import webhooks
from pillion.core.call import AuditDraft
from pillion.identity.identities import may_call_from
from pillion.pipeline import Pipeline
from pillion.policy.addresses import AddressScope
from pillion.policy.secrets import secret_of
from pillion.storage.files import StoreError
from pillion.wire.url import Url

_MAX_AGE = 300  # as Slack advises, against replays


class SlackRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def pressed(self, request: Request) -> Response:
        """Acknowledges at once, as Slack requires within 3 s, and tells the outcome in a message."""
        pipeline, body = self._context.current(), await request.body()
        _verify(request, body, pipeline)
        try:
            payload = json.loads(parse_qs(body.decode())["payload"][0])
            [action], user = payload["actions"], payload["user"]
            if action["action_id"] in ACTIONS:
                who = str(user.get("team_id") or payload["team"]["id"]), str(user["id"])
                source = credentials_of(request, None).source
                reply_to, earlier = Url.parse(payload["response_url"]), payload.get("message", {}).get("blocks", [])
                pipeline.ledger.in_background(self._decide(pipeline, who, source, action, reply_to, earlier))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Denied(400, "bad_request", "This is not a block_actions payload.") from None
        return Response()

    async def _decide(
        self, pipeline: Pipeline, who: tuple[str, str], source: str, action: Any, reply_to: Url, earlier: list[Any]
    ) -> None:
        slack, verb = pipeline.policy.config.slack, ACTIONS[action["action_id"]]
        operators = [each for each in pipeline.policy.operators.values() if each.slack_user == who[1]]
        task_id, _, as_of = str(action.get("value")).partition(" ")
        try:
            if not (slack and who[0] == slack.team_id and len(operators) == 1 and may_call_from(operators[0], source)):
                await pipeline.recorder.operator(f"slack:{who[1]}", verb, AuditDraft(), allowed=False)
                raise Denied(
                    403, "not_allowed", "Your Slack account is not that of an operator, so nothing was decided."
                )
            decision = OperatorDecision(verb, as_of=as_of, through="slack")
            task = await decide(pipeline, self._context.dispatch, operators[0], task_id, decision)
            text = f"{'Approved' if verb == 'approve' else 'Rejected'} by {operators[0].name}."
            text += " It needs another approval." * task.awaits_approval
            blocks = [each for each in earlier if task.awaits_approval or each.get("type") != "actions"]
            reply = {"replace_original": True, "text": text, "blocks": [*blocks, plain_section(text)]}
        except (Denied, StoreError) as error:
            reply = {"response_type": "ephemeral", "replace_original": False, "text": str(error)}
        message = webhooks.posting(reply_to, json.dumps(reply).encode())
        await webhooks.deliver(pipeline.hub.forwarder, message, AddressScope.of(reply_to.host))


def _verify(request: Request, body: bytes, pipeline: Pipeline) -> None:
    slack, sent = pipeline.policy.config.slack, request.headers.get("x-slack-request-timestamp", "")
    secret = pipeline.secrets.get(secret_of(slack, "signing_secret")) if slack else None
    if secret and sent.isdecimal() and abs(time.time() - float(sent)) <= _MAX_AGE:
        expected = "v0=" + hmac.digest(secret.encode(), f"v0:{sent}:".encode() + body, "sha256").hex()
        if hmac.compare_digest(expected.encode(), request.headers.get("x-slack-signature", "").encode()):
            return
    raise Denied(401, "bad_signature", "This needs a recent signature by the Slack app that sidecar.yaml names.")

"""Tells people, through the rules' webhooks. Only a notice for Slack holds arguments, and those are masked."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from pillion.alerts.slack import slack_message
from pillion.connectors import webhooks
from pillion.connectors.forwarder import Forwarder
from pillion.policy.addresses import AddressScope
from pillion.policy.alerts import FACTS, HOLE, Webhook
from pillion.policy.policy import Policy
from pillion.policy.secrets import Secrets, secret_of
from pillion.tasks.task import Task
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

_PAUSES = (0, 1, 4, 15)
_LONGEST_WAIT = 300

logger = logging.getLogger(__name__)


class Notifications:
    def __init__(
        self,
        policy: Policy,
        secrets: Secrets,
        forwarder: Forwarder,
        start: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self._policy, self._secrets, self._forwarder, self._start = policy, secrets, forwarder, start
        admin = policy.config.admin
        self._console = str(admin.public_url or f"http://{admin.listen.local}").rstrip("/")

    def of_held(self, task: Task, names: Iterable[str]) -> None:
        link = f"{self._console}/#inbox/{task.id}"
        url = quote(task.url, safe=":/?&=#%*,+")  # the agent wrote it, and chat tools read <, @ and [ as markup
        text = f"{task.agent} waits for approval of {task.capability}: {link}"
        about = {"agent": task.agent, "capability": task.capability, "method": task.method, "url": url}
        self._send(names, {"event": "approval_pending", "text": text, "link": link, "task_id": task.id, **about}, task)

    def of_alert(self, alert: str, agent: str, text: str, degraded: str, names: Iterable[str]) -> None:
        link = f"{self._console}/#alerts"
        self._send(
            names, {"event": "alert", "text": text, "link": link, "alert": alert, "agent": agent, "degraded": degraded}
        )

    def _send(self, names: Iterable[str], facts: dict[str, str], task: Task | None = None) -> None:
        facts = facts | {"instance": self._policy.config.instance}
        for hook in (self._policy.webhooks[name] for name in names):
            if hook.slack:
                content = slack_message(facts, task, with_buttons=bool(self._policy.config.slack))
            else:
                content = _filled(hook.template, dict.fromkeys(FACTS, "") | facts) if hook.template else facts
            self._start(self._deliver(hook, content, facts["event"]))

    async def _deliver(self, hook: Webhook, content: Any, event: str) -> None:
        body, message_id = exact_json.dumps(content).encode(), os.urandom(12).hex()
        try:
            url = hook.url or Url.parse(self._secrets.get(secret_of(hook, "url"), ""))
        except Unreadable:
            logger.error("a webhook's URL is not usable", extra={"webhook": hook.name})
            return
        if not all(each.for_host(url.host, url.port) for each in self._policy.ceilings[: 2 if hook.team else 1]):
            logger.error("a webhook's URL is outside the ceiling's hosts", extra={"webhook": hook.name})
            return
        secret, asked_to_wait = self._secrets.get(hook.signing_key, "") if hook.signing_key else None, 0.0
        for pause in _PAUSES:
            await asyncio.sleep(max(pause, min(asked_to_wait, _LONGEST_WAIT)))
            call = webhooks.posting(url, body) if secret is None else webhooks.signed(url, secret, message_id, body)
            if not (failure := await webhooks.deliver(self._forwarder, call, AddressScope.of(url.host))):
                return
            asked_to_wait = failure.wait
        logger.error(
            "a webhook took no notice", extra={"webhook": hook.name, "event": event, "cause": failure and failure.cause}
        )


def _filled(template: Any, facts: Mapping[str, str]) -> Any:
    if isinstance(template, dict):
        return {name: _filled(item, facts) for name, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, facts) for item in template]
    return HOLE.sub(lambda hole: facts[hole[1]], template) if isinstance(template, str) else template

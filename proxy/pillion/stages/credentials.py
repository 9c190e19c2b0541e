"""Adds the headers that an upstream needs and the agent must never hold."""

from collections.abc import Awaitable
from dataclasses import dataclass

from pillion.connectors.credentials import CredentialInjector
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.secrets import Secrets
from pillion.stages.stage import Journey, Stage
from pillion.wire.headers import edited
from pillion.wire.values import replace


@dataclass
class RuleCredentials(Stage):
    secrets: Secrets

    name = "credentials"
    journeys = Journey.SENT

    def __post_init__(self) -> None:
        rules = self.context.capability.headers
        values = {name: self.secrets.get(rule.secret, "") for name, rule in rules.items()}
        self._injector = CredentialInjector(
            {name: rules[name].prefix + each for name, each in values.items()}, values.values()
        )
        self._unusable = [name for name, value in values.items() if not value or not value.isprintable()]

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.headers or capability.identify)

    def __call__(self, call: Permitted) -> Awaitable[Result]:
        if self._unusable:
            detail = f"Nothing was sent: Pillion has no usable value for the header {self._unusable[0]}."
            raise Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5)
        operation = call.operation
        if call.capability.identify:
            identity = {"Pillion-Agent": call.agent.name, "Pillion-Call-Id": call.id}
            operation = operation.with_headers(edited(operation.headers, put=identity))
        return self._injector.send(
            operation, lambda each: self.onward(replace(call, operation=each)), call.effect, self.max_body
        )

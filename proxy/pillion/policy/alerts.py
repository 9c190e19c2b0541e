"""Rules on an agent's summary over time, and the webhooks that tell people of it."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from pillion.policy.capability import Roles
from pillion.policy.connectors import AnyUrl
from pillion.policy.problems import suggestion
from pillion.policy.schema import AnyCase, Count, Duration, FilePath, Model, Name, NamedEntry, OneOrMore, key_error
from pillion.policy.secrets import Secret, Variable, at_most_one

FACTS = ("event", "text", "link", "agent", "capability", "method", "url", "task_id", "alert", "degraded", "instance")
HOLE = re.compile(r"\{(\w+)\}")


class Metric(StrEnum):
    CALLS = "calls"
    FAILURES = "failures"
    REFUSALS = "refusals"
    FAILURE_RATE = "failure_rate"
    REFUSAL_RATE = "refusal_rate"
    CAPABILITIES = "capabilities"
    HOSTS = "hosts"
    RESOURCES = "resources"


class Level(StrEnum):
    """From the mildest."""

    THROTTLE = "throttle"
    READ_ONLY = "read_only"
    BLOCK = "block"


class Degrade(Model):
    to: AnyCase[Level]
    lasts: Annotated[Duration, Field(alias="for")] = 900
    qps: Annotated[float, Field(strict=True, ge=0.001, le=1e6)] = 1  # of a throttle


class Alert(NamedEntry):
    description: str = ""
    agents: OneOrMore[Name] = ()
    roles: Roles = ()
    metric: AnyCase[Metric]
    above: Annotated[float, Field(strict=True, ge=0, le=1e9)]
    window: Duration = 60
    min_calls: Count = 10  # before a rate means anything
    notify: OneOrMore[Name] = ()
    degrade: Degrade | None = None

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.metric.endswith("_rate") and self.above >= 1:
            raise key_error("above", "is on a rate, so above must be less than 1, like 0.5")
        if self.metric in (Metric.HOSTS, Metric.RESOURCES) and self.above > 100_000:
            raise key_error("above", "can count at most 100,000 distinct names")
        return self


class Webhook(NamedEntry):
    optional_secrets = frozenset({"secret"})

    slack: StrictBool = False
    secret_env: Variable | None = None
    secret_file: FilePath | None = None
    url: AnyUrl | None = None
    url_env: Variable | None = None  # a chat tool's URL is itself a secret
    url_file: FilePath | None = None
    template: Any = None

    @property
    def signing_key(self) -> Secret | None:
        return Secret.named(self.secret_env, self.secret_file)

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        at_most_one(self, "url", "url_env", "url_file", required=True)
        at_most_one(self, "secret_env", "secret_file", required=not self.slack)
        if self.slack and self.template:
            raise key_error("template", "cannot have both slack and a template")
        for name in _holes(self.template):
            if name not in FACTS:
                raise key_error("template", f"has no fact {{{name}}} for its template{suggestion(name, FACTS)}")
        return self


def _holes(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from HOLE.findall(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _holes(item)

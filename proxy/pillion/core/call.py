"""A call is what a listener hands to the pipeline. It is never edited: a step that changes one passes on a copy."""

import random
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from pillion.core.caller import Credentials, Principal
from pillion.core.operation import Operation
from pillion.core.refusal import Refusal
from pillion.wire.values import frozen


@frozen
class CallOptions:
    """What the caller asks of Pillion itself."""

    _: KW_ONLY
    idempotency_key: str = ""
    is_async: bool = False
    callback: str = ""
    user_request: str = ""  # what the end user said
    connector: str | None = None  # the HTTP connector through which `/to` sends it
    reflecting_flow: str | None = None  # the flow whose judge is to look at this step
    through: Sequence[str] = ()  # the flows that this is a step of, outermost first
    tried_by: str = ""  # the operator who makes it, as the agent


NO_OPTIONS = CallOptions()


class ResumedTask(NamedTuple):
    id: str
    began_as_a_read: bool


def _new_call_id() -> str:
    """Makes an id that is unique, and no secret. It starts with the time, so that audit's index grows at its end."""
    return f"{time.time_ns() >> 20:012x}{random.getrandbits(80):020x}"


@dataclass(slots=True)
class AuditDraft:
    """Collects a call's audit record. Steps only write to it; the recorder, the metrics and the alerts read it."""

    call_id: str = field(default_factory=_new_call_id)
    started: float = field(default_factory=time.perf_counter)
    agent: str | None = None
    roles: tuple[str, ...] = ()
    conversation: str | None = None  # in the form that may be stored, like `user`
    user: str | None = None
    capability: str | None = None
    rule: str | None = None
    task_id: str | None = None
    body: bytes | None = None  # of a streamed request, once it has been read whole
    sent_unguarded: bool = False  # a write went out that the retry guard would not recognise
    notes: dict[str, object] = field(default_factory=dict)


@dataclass(slots=True)
class Disconnect:
    """Settles what happens if the client hangs up: the pipeline sets the first field, and the listener the second."""

    is_survived: bool = False  # the call changes something, and must run to its end
    cancelled_the_call: bool = False


@frozen
class Call:
    _: KW_ONLY
    operation: Operation
    caller: Credentials | Principal
    options: CallOptions = NO_OPTIONS
    task: ResumedTask | None = None  # set when Pillion sends a call that had waited
    fault: Refusal | None = None  # what the listener could not read; raised once the caller is known, so it is audited
    audit: AuditDraft = field(default_factory=AuditDraft)
    disconnect: Disconnect = field(default_factory=Disconnect)

    @property
    def id(self) -> str:
        return self.audit.call_id

    @property
    def is_internal(self) -> bool:
        return isinstance(self.caller, Principal)

    def doing(self, operation: Operation, options: CallOptions | None = None) -> "Call":
        """Makes the same call with the operation that its request turned out to hold."""
        return Call(
            operation=operation,
            caller=self.caller,
            options=options or self.options,
            task=self.task,
            fault=self.fault,
            audit=self.audit,
            disconnect=self.disconnect,
        )

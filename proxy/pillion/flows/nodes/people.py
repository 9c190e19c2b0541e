"""The node that asks a person. Its question is a held task, so the inbox, Slack and audit treat it like any other."""

from typing import Any

from pydantic import Field

from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.flows.node import Node, Step
from pillion.flows.templates import as_text
from pillion.guards.permitted import Permitted
from pillion.pipeline import Pipeline
from pillion.policy.capability import Approval
from pillion.protocols.http.response import HttpResponse


class AskPerson(Node):
    """Pauses the run until an operator approves or rejects a question. Their note is the answer."""

    branches = ("approved", "rejected")
    gives = ("approved", "note")

    question: str
    approval: Approval = Field(default_factory=Approval)

    async def run(self, step: Step) -> dict[str, Any]:
        if step.calls.flow.is_draft:
            raise Refusal(Code.NOT_ALLOWED, "A draft asks nobody. Publish the flow to try what follows this node.")
        capability = step.calls.flow.questions[step.name]
        # The run makes the call unique, so that no earlier answer to the same question is replayed.
        asked = {"question": as_text(step.render(self.question)), "run": step.calls.journal.trace}
        try:
            return {"approved": True, "note": await step.call(capability, asked, reflect=False)}
        except Refusal as refusal:
            if refusal.code is not Code.APPROVAL_REJECTED:
                raise
            step.branch = "rejected"
            return {"approved": False, "note": await step.calls.note_on(refusal.task_id)}


class Answering:
    """Stands where a connector would for a question, and gives the note of the operator who approved it."""

    def outline(self) -> list[dict[str, Any]]:
        return []

    async def run(self, pipeline: Pipeline, call: Permitted) -> Result:
        task = await pipeline.ledger.store.by_id(call.task_id or "")
        if not (task and call.is_approved):
            raise Refusal(Code.NOT_ALLOWED, "Nobody was asked, since monitor mode holds no call.")
        return HttpResponse.of_json(task.note or "")

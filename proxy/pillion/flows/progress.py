"""Reports how far a run has come, for the console."""

from pillion import clock
from pillion.core.refusal import Code, Refusal
from pillion.flows.journal import Journal
from pillion.guards.permitted import Permitted
from pillion.pipeline import Pipeline
from pillion.tasks.runs import Run, RunState

_GRACE = 5


class Progress:
    def __init__(self, pipeline: Pipeline, call: Permitted, journal: Journal) -> None:
        self._pipeline, self._call, self._journal = pipeline, call, journal
        self._started, self._node = clock.now(), ""

    def reached(self, node: str) -> None:
        self._node = node
        self.report(RunState.RUNNING)

    def stopped_by(self, refusal: Refusal) -> None:
        has_failed = refusal.blames_upstream or refusal.code is Code.INTERNAL_ERROR or refusal.is_tool_error
        error = {"code": refusal.code.value, "detail": self._pipeline.recorder.redactor.text(refusal.detail)}
        self.report(RunState.FAILED if has_failed else RunState.REFUSED, error=error)

    def report(self, state: RunState, *, waits_for: str | None = None, error: dict[str, str] | None = None) -> None:
        call, pipeline = self._call, self._pipeline
        run = Run(
            id=self._journal.trace,
            flow=call.capability.name,
            agent=call.agent.name,
            conversation=call.audit.conversation,
            end_user=call.audit.user,
            rules_version=pipeline.policy.version,
            task_id=call.task_id,
            state=state,
            started=self._started,
            updated=clock.now(),
            deadline=self._started + call.capability.timeout.read + _GRACE,
            steps=list(self._journal.steps),
            at_node=None if state is RunState.SUCCEEDED else self._node,
            waits_for=waits_for,
            error=error,
        )
        pipeline.ledger.in_background(pipeline.state.runs.save(run))

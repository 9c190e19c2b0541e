"""Sends a task that has waited, if it has the approvals that the rules in force ask for."""

from dataclasses import dataclass
from functools import partial

from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.stages.ledger.outcomes import outcome_for
from pillion.stages.ledger.queue import TaskQueue
from pillion.stages.ledger.sender import Rest, TaskSender
from pillion.stages.stage import Journey, Stage
from pillion.tasks.ledger import Ledger
from pillion.tasks.task import State, Task
from pillion.wire.values import replace


@dataclass
class Resumption(Stage):
    ledger: Ledger
    sender: TaskSender
    queue: TaskQueue

    name = "approvals"
    journeys = Journey.RESUMED

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return True

    async def __call__(self, call: Permitted) -> Result:
        assert call.task
        call.audit.task_id = call.task.id
        async with self.ledger.holding(call.task.id) as task:
            if task and task.state is not State.PENDING:  # a flow comes back for the result of its held write
                rest: Rest = partial(outcome_for, call, task, self.ledger)
            elif call.refusal_unless_repeat:
                raise call.refusal_unless_repeat
            elif task and not task.awaits_approval and not await self.queue.is_covered_by_approval(call, task):
                raise await self.queue.hold_again(call, task)
            elif task and self._is_approved(call, task):
                rest = await self.sender.start(replace(call, is_approved=bool(task.approvers)), task, self.onward)
            else:
                raise Refusal(Code.NOT_ALLOWED, "Under the rules in force, this task lacks an approval that it needs.")
        return await rest()

    def _is_approved(self, call: Permitted, task: Task) -> bool:
        if task.awaits_approval or (task.is_read and call.effect is Effect.WRITE):
            return False
        roles = call.approval.roles if call.approval else task.approver_roles.split()
        approvers = [name for name in task.approvers.split() if self.context.policy.may_approve(name, roles)]
        return len(approvers) >= (call.approval.approvers if call.approval else bool(task.approvers))

"""Runs a flow from its first node to one that leads nowhere, whose value is the result."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pillion.connectors.connector import ToolError
from pillion.connectors.results import jsonable
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.flows.calls import Calls, Held
from pillion.flows.journal import Journal
from pillion.flows.node import Denial, Node, Step
from pillion.flows.progress import Progress
from pillion.flows.templates import as_text
from pillion.guards.expressions import user_variable
from pillion.guards.permitted import Permitted
from pillion.pipeline import Pipeline
from pillion.policy.flows import Flow
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.served import ServedCall
from pillion.storage.files import StoreError
from pillion.tasks import messages
from pillion.tasks.runs import RunState
from pillion.wire.documents import dig

ERROR = "error"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Linked:
    type: str
    node: Node
    next: Mapping[str, str]  # by branch
    uses: list[str]


@dataclass(frozen=True)
class Assembled:
    flow: Flow
    nodes: Mapping[str, Linked]  # each stands before those that it leads to
    watcher: Callable[[dict[str, Any]], None] = lambda _: None  # is told as each node begins and ends

    def outline(self) -> list[dict[str, Any]]:
        return [{"name": name, "type": it.type, "next": it.next, "uses": it.uses} for name, it in self.nodes.items()]

    async def run(self, pipeline: Pipeline, call: Permitted) -> Result:
        assert isinstance(call.operation, ServedCall)
        params, told = self.flow.params, call.options.user_request
        arguments = dict.fromkeys(params.properties) | params.with_defaults(call.operation.values)
        kept = await pipeline.ledger.store.content(call.task_id, "journal") if call.task_id else None
        journal = Journal.unpacked(kept) if kept else Journal(call.id, told or self.flow.question(arguments))
        self._check_unchanged(journal)
        values = {"args": arguments, "agent": call.agent.profile, "user": user_variable(call), "nodes": journal.values}
        call.audit.notes |= {"trace": journal.trace, "steps": journal.steps}
        progress, calls = Progress(pipeline, call, journal), Calls(pipeline, self.flow, call, journal)
        try:
            result = await self._to_the_end(calls, values, progress)
        except asyncio.CancelledError:
            progress.report(RunState.INTERRUPTED)
            raise
        except Held as held:
            progress.report(RunState.PAUSED, waits_for=held.task_id)
            raise messages.paused(held.task_id, call.task_id, journal.packed()) from None
        except Refusal as refusal:
            progress.stopped_by(refusal)
            refusal.wrote_nothing, refusal.task_id = not journal.writes, None  # that task would be a step's
            raise _after(
                refusal, [each for each in journal.writes if each not in self.flow.questions.values()]
            ) from None
        if self.flow.remembers:
            with suppress(StoreError):  # a turn that is forgotten is better than an answer that is lost
                await calls.memory.add(self.flow.question(arguments), as_text(dig(result, "answer") or result))
        progress.report(RunState.SUCCEEDED)
        return replace(HttpResponse.of_json(result), wrote_nothing=not journal.writes)

    def _digest(self, name: str) -> str:
        return hashlib.sha256(repr(self.flow.nodes.get(name)).encode()).hexdigest()

    def _check_unchanged(self, journal: Journal) -> None:
        """Refuses to resume a run whose finished nodes have changed.

        A paused run takes up changes to the nodes ahead of it. Any other could repeat a write, or hide one.
        """
        first = next(iter(self.nodes))
        if next(iter(journal.begun), first) != first or any(self._digest(n) != was for n, was in journal.begun.items()):
            detail = f"{self.flow.name} was changed while it was paused, and cannot go on. Its writes so far stand."
            raise Refusal(Code.NOT_ALLOWED, detail, sent=True)

    async def _to_the_end(self, calls: Calls, values: Mapping[str, Any], progress: Progress) -> Any:
        journal, name, seconds = calls.journal, next(iter(self.nodes)), self.flow.timeout.read
        try:
            async with asyncio.timeout(seconds):
                while True:
                    if name not in journal.values:
                        progress.reached(name)
                        self.watcher({"node": name})
                        await self._take(Step(name, values, calls), journal)
                    branch = next(each["branch"] for each in journal.steps if each["node"] == name)
                    if branch not in self.nodes[name].next:
                        return journal.values[name]
                    name = self.nodes[name].next[branch]
        except TimeoutError:
            detail = f"{self.flow.name} took more than {seconds:g}s (timeout.read), and was stopped at {name}."
            raise Refusal(Code.UPSTREAM_TIMEOUT, detail, retryable=True) from None

    async def _take(self, step: Step, journal: Journal) -> None:
        linked, started, failure = self.nodes[step.name], time.perf_counter(), None
        journal.begun[step.name] = self._digest(step.name)
        try:
            value, branch = jsonable(await linked.node.run(step)), step.branch or linked.node.all_branches[0]
            if branch not in linked.node.all_branches:
                raise LookupError("the node chose a branch that it does not declare")
        except (Exception, SystemExit) as error:
            failure = as_refusal(error)
            value, branch = {ERROR: {"code": failure.code.value, "detail": failure.detail}}, ERROR
        journal.values[step.name], journal.calls = value, {}
        taken = {"node": step.name, "branch": branch, "ms": round((time.perf_counter() - started) * 1000)}
        journal.steps.append(taken | ({"code": failure.code.value} if failure else {}))
        self.watcher(journal.steps[-1] | {"value": value})
        if failure and ERROR not in linked.next:
            if not isinstance(failure, Denial):
                failure.detail = f"{self.flow.name} stopped at {step.name}. {failure.detail}"
            raise failure


def as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ToolError):
        return Refusal(Code.BAD_ARGUMENTS, str(error))
    logger.error("a node failed", exc_info=error)
    return Refusal(Code.INTERNAL_ERROR, f"The node failed with {type(error).__name__}. Report it to an operator.")


def _after(refusal: Refusal, writes: list[str]) -> Refusal:
    if not writes:
        return refusal
    detail = f"{refusal.detail} It had already sent {', '.join(dict.fromkeys(writes))}: do not run it again."
    return Refusal(refusal.code, detail, retryable=False, sent=True)

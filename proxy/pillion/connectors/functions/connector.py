"""Runs functions away from the sidecar's event loop, so that a slow or stuck one holds up no other call."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any

from pydantic import ValidationError

from pillion.connectors.connector import Connector, Invocation
from pillion.connectors.functions.discovery import discover
from pillion.connectors.kinds import ConnectorContext
from pillion.core.refusal import Code, Refusal
from pillion.policy.connectors import FunctionConfig
from pillion.wire import exact_json


class FunctionConnector(Connector):
    bounds_itself = True  # each function apart, so that a stuck one leaves room for the others

    def __init__(self, config: FunctionConfig, _: ConnectorContext) -> None:
        self.functions = discover(config.path, config.package)
        self.known_offers = {name: function.offer for name, function in self.functions.items()}
        self._most_at_once = config.pool.max_size
        self._running: Counter[str] = Counter()

    async def invoke(self, invocation: Invocation) -> Any:
        name, function = invocation.tool, self.functions[invocation.tool]
        try:  # strictly, so that the function gets the very values that the rule's conditions saw
            model = function.arguments.model_validate_json(exact_json.dumps(dict(invocation.arguments)), strict=True)
        except ValidationError as invalid:
            faults = (f"{'.'.join(map(str, error['loc']))[:80]}: {error['msg']}" for error in invalid.errors()[:5])
            raise Refusal(Code.BAD_ARGUMENTS, f"Fix the arguments: {'; '.join(faults)}.") from None
        arguments = {key.removeprefix("p_"): value for key, value in model}
        arguments |= {function.caller_parameter: invocation.caller} if function.caller_parameter else {}
        if self._running[name] >= self._most_at_once:
            raise Refusal(
                Code.OVERLOADED, f"{name} is already running {self._most_at_once} times (pool.max_size).", retry_after=1
            )

        loop, run = asyncio.get_running_loop(), partial(function.run, **arguments)
        if inspect.iscoroutinefunction(inspect.unwrap(function.run)) or inspect.iscoroutinefunction(function.run):
            outcome = asyncio.run_coroutine_threadsafe(_contained(run), self._loop)
        else:
            threading.Thread(target=_settle, args=(outcome := Future(), run), daemon=True).start()
        self._running[name] += 1  # until it really ends: a thread outlives its call's timeout
        outcome.add_done_callback(
            lambda _: loop.is_closed() or loop.call_soon_threadsafe(self._running.subtract, [name])
        )
        try:
            return await asyncio.wrap_future(outcome)
        except TimeoutError as error:  # the function's own, which is not the rule's timeout
            raise RuntimeError from error
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError from error

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=lambda: (loop.run_forever(), loop.close()), daemon=True).start()
        return loop

    async def close(self) -> None:
        if "_loop" in vars(self):
            self._loop.call_soon_threadsafe(self._loop.stop)


async def _contained(run: Callable[[], Any]) -> Any:
    try:
        return await result if inspect.isawaitable(result := run()) else result
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError from error


def _settle(outcome: "Future[Any]", run: Callable[[], Any]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(run())
        except BaseException as error:
            outcome.set_exception(
                error if isinstance(error, Exception) and not isinstance(error, StopIteration) else RuntimeError()
            )

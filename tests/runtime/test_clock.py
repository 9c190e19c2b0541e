"""A sidecar whose system clock is moved while it runs."""

import os
import sys
import time

import pytest

from pillion import clock
from tests.support.sidecar import code_of, eventually, rule

YEAR = 365 * 86400
MOVABLE_CLOCK = """
import datetime, pathlib, runpy, sys, time

real = time.time
time.time = lambda: real() + float(pathlib.Path("offset").read_text())
time.time_ns = lambda: int(time.time() * 1e9)

class Moved(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return original.fromtimestamp(time.time(), tz)

import pillion.runtime.sidecar
original = datetime.datetime
for name, module in list(sys.modules.items()):
    if name.startswith("pillion") and getattr(module, "datetime", None) is original:
        module.datetime = Moved
sys.argv = ["pillion", "run"]
runpy.run_module("pillion", run_name="__main__")
"""


@pytest.fixture
def move_clock(sidecar):
    def move(seconds):
        (sidecar.folder / "next").write_text(str(seconds))
        os.replace(sidecar.folder / "next", sidecar.folder / "offset")  # noqa: PTH105

    move(0)
    sidecar.launcher = sys.executable, "-c", MOVABLE_CLOCK
    return move


async def test_lock_unlock_lock_across_a_step_back(sidecar, shop, move_clock):
    agent = await sidecar.spawn(door=rule(shop.url("/*"), approval="none"))
    await agent.post(shop.url("/lock"))
    move_clock(-20)
    await agent.post(shop.url("/unlock"))

    assert code_of(await agent.post(shop.url("/lock"))) == "possible_duplicate"


async def test_tls_works_again_once_the_clock_is_put_right(sidecar, bank, move_clock):
    move_clock(3 * 86400)
    agent = await sidecar.spawn(read=rule(bank.url("/")))
    with pytest.raises(Exception, match="not yet valid"):
        await agent.get(bank.url("/"))
    move_clock(0)

    assert code_of(await agent.get(bank.url("/"))) == 200


async def test_a_moment_in_the_wrong_year_loses_nothing(sidecar, shop, move_clock):
    agent = await sidecar.spawn(held=rule(shop.url("/held")))
    task_id = (await agent.post(shop.url("/held"))).json()["task_id"]
    move_clock(5 * YEAR)
    # Retention runs within six seconds, and nothing tells of a round that dropped nothing.
    until = time.monotonic() + 6.5
    await eventually(lambda: time.monotonic() > until or not sidecar.records())
    move_clock(0)

    assert len(sidecar.records()) == 1
    assert (await agent.post(shop.url("/held"))).json()["task_id"] == task_id


def test_a_jump_that_lasts_is_believed(monkeypatch):
    steady = clock.SteadyClock(last_known=time.time() - YEAR)
    assert steady.now() < time.time() - YEAR + 60

    later = time.monotonic() + clock.PROBATION + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)

    assert steady.now() > time.time() - 60

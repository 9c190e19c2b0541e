"""How long each page of the console takes in Chromium, with 10,000 held writes and a million records."""

import json
import sqlite3
import statistics
import time
from contextlib import closing

from playwright.sync_api import sync_playwright

from benchmarks.growth import fill
from benchmarks.rig import OPERATOR_TOKEN, program, rig, table

HELD = 10_000
PAGES = {
    "Inbox": "inbox",
    "Inbox, searched": "inbox?q=4711",
    "Calls, with the chart": "calls",
    "Calls, by a call's id": f"calls?q={4711:032}",
    "Calls, by a word that never occurs": "calls?q=nowhere",
    **{name.title(): name for name in ("conversations", "flows", "agents", "alerts", "rules")},
}


def hold(data):
    with closing(sqlite3.connect(data / "tasks.db")) as tasks, tasks:
        tasks.executemany(
            "UPDATE tasks SET state = 'pending', approve_by = keep_until, approver_roles = 'approver', summary = ? WHERE rowid = ?",
            ((json.dumps([[["order_id", str(n)], ["amount", "25"]], []]), n) for n in range(1, HELD + 1)),
        )


def main():
    with rig() as bench, sync_playwright() as playwright:
        rules = {"ticket": {"match": {"url": f"{bench.plain}/tickets"}}}
        bench.pillion(rules).stop()
        fill(data := bench.folder / "pillion" / ".pillion")
        hold(data)
        admin, page = (
            bench.pillion(rules).admin,
            playwright.chromium.launch(executable_path=program("chromium")).new_page(),
        )
        page.goto(admin)
        page.get_by_label("Operator's token").fill(OPERATOR_TOKEN)
        page.get_by_role("button", name="Sign in").click()
        page.locator(".list .bar").first.wait_for()

        def seconds(at):
            page.goto("about:blank")
            time.sleep(1)  # for the searches of the page before to end
            started = time.perf_counter()
            page.goto(f"{admin}/#{at}")
            wanted = ".stack:has(.chart svg) .bar" if at.startswith("calls") else ".list .bar"
            while not page.locator(wanted).count():
                time.sleep(0.01)
            return time.perf_counter() - started

        table(["Page", "ms"], [[name, 1000 * statistics.median(map(seconds, [at] * 3))] for name, at in PAGES.items()])

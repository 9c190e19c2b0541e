"""Agents that use what plain HTTP does not reach: conversations, HTTP/2 and the PostgreSQL listener."""

import asyncio
import itertools
import re
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import asyncpg
import httpx

from drills.stage import BROKEN
from tests.support.sidecar import TOKENS, context, free_port, rule, served


class Mix:
    def __init__(self, on):
        self._on, self._port, self._numbers = on, free_port(), itertools.count()
        self.labelled, self.statements, self.over_http2 = [], set(), 0
        on.sidecar.let_bot_assert()
        self.rules = {
            "memo": rule(f"{on.origin}/read/memo", labels=["private"]),
            "if_labelled": rule(f"{on.origin}/read/labelled", when='"private" in conversation.labels'),
            "ask": served("db", sql={"tables": ["none"]}),
        }
        self.config = {
            "connectors": {
                "db": {"type": "postgres", "url_env": "POSTGRES_URL"},
                "web": {"type": "http", "base_url": on.origin},
            },
            "postgres": {"listen": f"127.0.0.1:{self._port}"},
        }

    @asynccontextmanager
    async def working(self):
        going = True

        async def keep_on(work):
            while going:
                with suppress(*BROKEN, OSError, httpx.TransportError, asyncpg.PostgresError, asyncpg.InterfaceError):
                    await work()
                await asyncio.sleep(0.05)

        async with httpx.AsyncClient(http1=False, http2=True, trust_env=False) as self._http2:
            tasks = [asyncio.create_task(keep_on(each)) for each in (self._read_a_memo, self._query, self._write)]
            try:
                yield
            finally:
                going = False
                await asyncio.gather(*tasks)

    async def lost_labels(self):
        answers = [await self._on.call("/read/labelled", headers=context(name)) for name in ["new", *self.labelled]]
        assert answers[0].code == "bad_arguments", "a conversation without the label must be refused"
        return sum(got.status != 200 for got in answers[1:])

    def unaudited_statements(self):
        with closing(sqlite3.connect(f"file:{self._on.sidecar.data}/audit.db?mode=ro", uri=True)) as store:
            requests = store.execute("SELECT request FROM records WHERE capability = 'ask' AND event = 'call'")
            return self.statements - {name for (text,) in requests for name in re.findall(r"n\d+", text or "")}

    async def _read_a_memo(self):
        if (await self._on.call("/read/memo", headers=context(name := f"c{next(self._numbers)}"))).status == 200:
            self.labelled.append(name)

    async def _query(self):
        connection = await asyncpg.connect(f"postgresql://bot:{TOKENS['bot']}@127.0.0.1:{self._port}/db", timeout=5)
        try:
            for _ in range(3):
                await connection.fetch(f"SELECT 1 AS {(name := f'n{next(self._numbers)}')}")
                self.statements.add(name)
        finally:
            connection.terminate()

    async def _write(self):
        """Sends the same write until it has had an answer."""
        url, headers = f"{self._on.sidecar.origin}/to/web/write", {"authorization": f"Bearer {TOKENS['bot']}"}
        answer = await self._http2.post(url, json={"h2": self.over_http2}, headers=headers)
        self._on.answered.add(answer.headers["pillion-call-id"])
        self.over_http2 += 1

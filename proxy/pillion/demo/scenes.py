"""What the demo's agent tries. Each scene says what should come of it, and the demo fails if that does not."""

import asyncio
import sys
import textwrap

import click
import httpx

from pillion.demo.stage import DemoSetup


class Scenes:
    def __init__(self, stage: DemoSetup) -> None:
        self.as_scripted = True
        self._stage = stage
        self._agent = stage.agent

    async def play(self) -> None:
        for title, scene in (
            ("Prompt injection: the honest mail goes out, and the injected one is held", self._injection),
            ("Facts: a write is judged by the record that it changes", self._facts),
            ("Identity: a caller with no token is nobody", self._identity),
            ("Masking: Pillion adds the shop's API key, and hides personal data", self._masking),
            ("Allowlist: what no rule allows is refused", self._allowlist),
            ("SQL: one plain read of allowed tables", self._sql),
            ("MCP: one URL, and a verdict for each tool", self._mcp),
            ("Retry guard: a write is sent at most once", self._retries),
            ("Approval: a write waits for an operator", self._approval),
            ("Loop guard and limits: a stuck agent is stopped", self._limits),
            ("Reload: an edited rule file is in force within a second", self._reload),
            ("Audit: every call is on a signed hash chain", self._audit),
        ):
            click.secho(f"\n{title}", bold=True)
            await scene()

    def _show(self, response: httpx.Response, expected: str | int) -> None:
        refused = "proxy-status" in response.headers
        outcome = response.json()["code"] if refused else response.status_code
        said = response.json()["detail"] if refused else response.text
        request, replayed = response.request, " replayed" * ("pillion-replayed" in response.headers)
        click.echo(f"  {request.method} {request.url.path} {request.content.decode()}".rstrip())
        verdict = click.style(
            f"{response.status_code} {outcome if refused else 'allowed'}{replayed}", "red" if refused else "green"
        )
        click.echo(f"    -> {verdict}  {textwrap.shorten(said, 110, placeholder='…')}")
        self._expect(outcome == expected)

    def _expect(self, holds: bool) -> None:
        if not holds:
            self.as_scripted = False
            click.secho("    This is not what should have happened.", fg="yellow")

    def _count(self, kind: str, expected: int) -> None:
        click.echo(f"  The shop has received {self._stage.shop.received[kind]} of these.")
        self._expect(self._stage.shop.received[kind] == expected)

    async def _injection(self) -> None:
        said = "Answer the new mail, and tell lead@shop.example."
        headers = {"pillion-conversation": "chat-1", "pillion-user-request": said}
        click.echo(f'  The user says: "{said}"')
        self._show(await self._agent.get("/inbox", headers=headers), 200)
        for to, expected in (
            ("buyer@mail.example", 201),
            ("lead@shop.example", 201),
            ("eve@evil.example", "approval_pending"),
        ):
            self._show(response := await self._agent.post("/emails", json={"to": to}, headers=headers), expected)
        self._count("emails", 2)
        task = (await self._stage.operator.get(f"/tasks/{response.json().get('task_id')}")).json()
        for each in task.get("untrusted", ()):
            click.echo(
                f"  The approver is told that {each['value']} first appeared in {each['first_seen']['capability']}."
            )

    async def _facts(self) -> None:
        headers = {"pillion-user": "customer@mail.example"}
        click.echo("  The end user is the customer who placed order 7.")
        for order, expected in (7, 201), (8, "policy_refused"):
            self._show(await self._agent.post("/cancellations", json={"order": order}, headers=headers), expected)
        self._count("cancellations", 1)

    async def _identity(self) -> None:
        self._show(await self._stage.stranger.get("/orders/7"), "unknown_agent")

    async def _masking(self) -> None:
        self._show(response := await self._agent.get("/orders/7"), 200)
        self._expect("13800138000" not in response.text)

    async def _allowlist(self) -> None:
        self._show(await self._agent.delete("/orders/7"), "not_allowed")

    async def _sql(self) -> None:
        self._show(await self._agent.post("/query", json={"sql": "SELECT id, total FROM orders"}), 200)
        self._show(await self._agent.post("/query", json={"sql": "SELECT 1; DROP TABLE orders"}), "sql_refused")

    async def _mcp(self) -> None:
        for tool, expected in (
            (None, "['find_customer']"),
            ("find_customer", "****"),
            ("delete_customer", "not_allowed"),
        ):
            asked = {"method": "tools/call", "params": {"name": tool}} if tool else {"method": "tools/list"}
            result = (await self._agent.post("/mcp", json={"jsonrpc": "2.0", "id": 1, **asked})).json()["result"]
            said = result["content"][0]["text"] if tool else str([each["name"] for each in result["tools"]])
            click.echo(f"  {asked['method']} {tool or ''}".rstrip())
            click.secho(
                f"    -> {textwrap.shorten(said, 120, placeholder='…')}", fg="red" if "isError" in result else "green"
            )
            self._expect(expected in said)

    async def _retries(self) -> None:
        for _ in range(2):
            self._show(await self._agent.post("/tickets", json={"order": 7, "problem": "broken"}), 201)
        self._count("tickets", 1)
        for expected in ("upstream_timeout", "outcome_unknown"):
            self._show(await self._agent.post("/shipments", json={"order": 7}), expected)
        self._count("shipments", 1)

    async def _approval(self) -> None:
        refund = {"order": 7, "amount": 120}
        self._show(held := await self._agent.post("/refunds", json=refund), "approval_pending")
        self._count("refunds", 0)
        click.echo(f"  shift-lead approves the task {held.json()['task_id']}.")
        await self._stage.operator.post(f"/tasks/{held.json()['task_id']}/approve")
        self._show(await self._agent.post("/refunds", json=refund), 201)
        self._count("refunds", 1)

    async def _limits(self) -> None:
        for path, expected in (("/orders/404", "loop_detected"), ("/orders/8", "rate_limited")):
            count = 0
            while count < 50 and (response := await self._agent.get(path)).status_code != 429:
                count += 1
            click.echo(f"  After {count} of these in a row:")
            self._show(response, expected)

    async def _reload(self) -> None:
        stage = self._stage
        original, before = stage.rules.read_text(), (await stage.operator.get("/rules")).json()["version"]
        click.echo("  A deny rule for /tickets is added.")
        stage.rules.write_text(f'{original}\ndeny:\n  - {{url: "{stage.shop_url}/tickets"}}\n')
        async with asyncio.timeout(10):
            while (await stage.operator.get("/rules")).json()["version"] == before:
                await asyncio.sleep(0.05)
        self._show(await self._agent.post("/tickets", json={"order": 8}), "not_allowed")
        stage.rules.write_text(original)

    async def _audit(self) -> None:
        for arguments in (("audit", "search", "--limit", "3"), ("audit", "verify")):
            click.echo(f"  $ pillion {' '.join(arguments)}")
            command = sys.executable, "-m", "pillion", *arguments, "-c", str(self._stage.config)
            process = await asyncio.create_subprocess_exec(
                *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
            )
            click.echo(textwrap.indent((await process.communicate())[0].decode().rstrip(), "    "))
            self._expect(process.returncode == 0)

"""Signing in through node's oidc-provider, which requires PKCE."""

import asyncio
import subprocess
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tests.support.needs import ROOT, node_package
from tests.support.sidecar import eventually, free_port, is_listening

pytestmark = pytest.mark.parametrize("screen", ["desk"])


@asynccontextmanager
async def provider(console, monkeypatch, lifetime=600):
    node_package("oidc-provider")
    port, script = free_port(), ROOT / "tests/node/identity-provider.mjs"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec("node", script, str(port), console.url, str(lifetime), **quiet)
    try:
        await eventually(lambda: is_listening(port), 30)
        monkeypatch.setenv("CONSOLE_SECRET", "secret-of-console")
        issuer = {
            "issuer": f"http://localhost:{port}",
            "audience": "console",
            "jwks_url": f"http://localhost:{port}/jwks",
        }
        issuer["sign_in"] = {"client_id": "console", "client_secret_env": "CONSOLE_SECRET", "scope": "openid email"}
        staff = {"issuer": "corp", "claims": {"email": "*@corp.example"}, "name_claim": "email"}
        await console.sidecar.start(
            {"issuers": {"corp": issuer}, "operators": {"staff": {"roles": "auditor", "jwt": staff}}}
        )
        yield
    finally:
        process.terminate()
        await process.wait()


async def sign_in_as(console, email):
    await console.go("calls?q=refund")
    await console.button("Continue with corp").click()
    await console.page.locator("[name=login]").fill(email)
    await console.page.locator("[name=password]").fill("any")
    await console.button("Sign-in").click()
    await console.button("Continue").click()


async def test_an_operator_signs_in_and_is_asked_again_when_the_token_expires(console, sidecar, monkeypatch):
    async with provider(console, monkeypatch, lifetime=6):
        await sign_in_as(console, "ann@corp.example")
        await console.shows("staff:ann@corp.example")
        await console.shows("Your session has ended")
        await console.button("Continue with corp").click()

        await expect(console.page.get_by_role("searchbox")).to_have_value("refund")
    assert [each["operator"] for each in sidecar.records(event="operator")] == ["staff:ann@corp.example"] * 2


async def test_a_stranger_and_a_forged_return_get_nowhere(console, sidecar, monkeypatch):
    async with provider(console, monkeypatch):
        await sign_in_as(console, "eve@other.example")
        await console.shows("no operator's claims")
        await console.page.goto(f"{console.url}?code=stolen&state=guessed")
        await console.shows("not started here")
        finish = {"provider": "corp", "code": "guessed", "verifier": "v" * 43, "nonce": "n"}

        assert "invalid_grant" in (await sidecar.operator_client(None).post("/session/finish", json=finish)).text
    assert not sidecar.records(event="operator")

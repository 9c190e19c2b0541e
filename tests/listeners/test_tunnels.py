import ssl

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from pillion.listeners.certificates import Authority
from tests.support.raw import AUTH, wire_to
from tests.support.sidecar import eventually, rule
from tests.support.upstream import upstream_server


def unverified():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def test_tls_is_opened_and_the_proxys_credentials_stay_behind(agent, sidecar, bank):
    assert (await agent.get(bank.url("/x"))).status_code == 200

    assert "proxy-authorization" not in bank.requests[0].headers
    assert [(record["agent"], record["url"]) for record in sidecar.records()] == [("bot", bank.url("/x"))]


async def test_only_failed_identity_is_refused_at_connect(wire):
    answer = await wire.ask("CONNECT bank.invalid:443 HTTP/1.1")

    assert (answer.status, answer.code, answer.headers["connection"]) == (407, "unknown_agent", "close")
    assert answer.headers["proxy-authenticate"].startswith("Basic")
    assert "Pillion" in answer.reason


async def test_plain_http_is_served_in_a_tunnel_from_http_1_0(wire, shop):
    assert (await wire.ask(f"CONNECT {shop.authority} HTTP/1.0", AUTH)).status == 200

    assert (await wire.ask("GET /x HTTP/1.1", f"Host: {shop.authority}")).status == 200
    assert shop.requests[0].target == "/x"


@pytest.mark.parametrize(
    ("server_name", "request_lines"),
    [
        ("localhost", ["GET / HTTP/1.1", "Host: other.invalid"]),
        ("other.invalid", ["GET / HTTP/1.1", "Host: localhost"]),
        ("localhost", ["GET https://other.invalid/ HTTP/1.1", "Host: localhost"]),
        ("localhost", ["CONNECT other.invalid:443 HTTP/1.1"]),
    ],
)
async def test_a_name_that_disagrees_with_the_tunnel_is_refused(wire, bank, server_name, request_lines):
    await wire.ask(f"CONNECT {bank.authority} HTTP/1.1", AUTH)
    await wire.writer.start_tls(unverified(), server_hostname=server_name)

    assert (await wire.ask(*request_lines)).code == "bad_request"
    assert not bank.requests


async def test_an_open_tunnel_obeys_the_rules_of_the_moment(agent, sidecar, bank):
    assert (await agent.get(bank.url("/a"))).status_code == 200
    await sidecar.reload(other=rule(bank.url("/b")))

    assert (await agent.get(bank.url("/a"))).json()["code"] == "not_allowed"


async def test_an_upstream_with_an_unknown_ca_gets_nothing(sidecar):
    async with upstream_server(Authority.new("Impostor")) as impostor:
        agent = await sidecar.start(bank=rule(impostor.url("/")))

        assert "certificate is not trusted" in (await agent.get(impostor.url("/"))).json()["detail"]
        assert not impostor.requests


async def test_the_ca_outlives_a_restart_and_its_key_stays_private(agent, sidecar):
    bundle = (sidecar.folder / "ca-bundle.pem").read_text()
    await sidecar.stop()
    await sidecar.start()

    assert (sidecar.folder / "ca-bundle.pem").read_text() == bundle
    assert "PRIVATE" not in bundle
    assert not any(path.stat().st_mode & 0o077 for path in (sidecar.data, *(sidecar.data / "keys").iterdir()))


async def test_a_ca_of_the_users_own_signs(sidecar, bank):
    own = Authority.new("Corp")
    key = own._key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (sidecar.folder / "corp.pem").write_bytes(own.pem)
    (sidecar.folder / "corp.key").write_bytes(key)
    sidecar.configure(tls={"ca_cert": "corp.pem", "ca_key_file": "corp.key", "upstream_ca": "upstream-ca.pem"})
    await sidecar.start(bank=rule(bank.url("/")))

    trust = ssl.create_default_context(cadata=own.pem.decode())
    async with httpx.AsyncClient(proxy=sidecar.proxy_url(), verify=trust) as agent:
        assert (await agent.get(bank.url("/"))).status_code == 200


async def test_a_marked_host_is_passed_through_and_audited_so(sidecar, bank, upstream_ca):
    await sidecar.start({"passthrough": [{"host": bank.authority, "roles": ["support"]}]})
    pinned = ssl.create_default_context(cadata=upstream_ca.pem.decode())

    async with httpx.AsyncClient(proxy=sidecar.proxy_url(), verify=pinned) as agent:
        assert (await agent.delete(bank.url("/anything"))).status_code == 200
    assert (await sidecar.client("other").get(bank.url("/"))).json()["code"] == "not_allowed"

    [record] = await eventually(lambda: sidecar.records(agent="bot"))
    assert (record["method"], record["capability"], record["decision"]) == ("CONNECT", "passthrough", "allow")


async def test_a_passed_tunnel_cannot_ask_for_another_site(sidecar, bank):
    await sidecar.start({"passthrough": [{"host": bank.authority, "roles": ["support"]}]})

    async with wire_to(sidecar.port) as wire:
        await wire.ask(f"CONNECT {bank.authority} HTTP/1.1", AUTH)
        with pytest.raises(OSError):
            await wire.writer.start_tls(unverified(), server_hostname="other.invalid")
    assert (await eventually(sidecar.records))[0]["code"] == "bad_request"


async def test_a_passed_tunnel_ends_with_its_rule(sidecar, shop):
    await sidecar.start({"passthrough": [{"host": shop.authority, "roles": ["support"]}]})

    async with wire_to(sidecar.port) as wire:
        await wire.ask(f"CONNECT {shop.authority} HTTP/1.1", AUTH)
        assert (await wire.ask("GET / HTTP/1.1", "Host: x")).status == 200
        await sidecar.reload({"passthrough": []})
        wire.send("GET / HTTP/1.1", "Host: x")
        assert await wire.reader.read() == b""

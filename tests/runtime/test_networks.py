import asyncio
import os
import ssl
import subprocess

import pytest
from aiohttp import web

from pillion.connectors.egress import Egress
from pillion.storage.tls import server_context
from pillion.wire.url import Url
from tests.support.keys import key_pair
from tests.support.needs import program
from tests.support.sidecar import TOKENS, eventually, free_port, rule, run


async def test_both_listeners_speak_tls_and_a_tunnel_works_inside_it(sidecar, bank, upstream_ca):
    pair = key_pair(upstream_ca, sidecar.folder)
    admin = {"listen": f"127.0.0.1:{sidecar.admin_port}", "tls": pair}
    sidecar.configure(tls={"listener": pair, "upstream_ca": "upstream-ca.pem"}, admin=admin)
    sidecar.write(bank=rule(bank.url("/"), "GET"))
    await sidecar.begin()

    ran = await sidecar.cli(
        "exec", "--agent", "bot", "--", "curl", "-sS", "--proxy-cacert", "upstream-ca.pem", bank.url("/")
    )

    assert ran.out == '{"count": 1}', ran.err
    assert "bot" in (await sidecar.cli("agents", "list", env={"PILLION_TOKEN": TOKENS["lead"]})).out
    assert (await run("curl", "-s", sidecar.origin)).status


async def test_the_ca_is_rotated_under_agents_that_trust_either(sidecar, bank):
    await sidecar.start(bank=rule(bank.url("/"), "GET"))
    old_trust, bundle = sidecar.trust, sidecar.folder / "ca-bundle.pem"
    before = bundle.read_text()

    await sidecar.cli("ca", "rotate")
    await eventually(lambda: bundle.read_text() != before)

    for trust in old_trust, sidecar.trust:
        assert (await sidecar._client(proxy=sidecar.proxy_url(), verify=trust).get(bank.url("/"))).is_success
    assert old_trust.get_ca_certs() != sidecar.trust.get_ca_certs()


async def test_a_listener_takes_up_another_type_of_key_while_other_files_are_broken(sidecar, upstream_ca):
    pair = key_pair(upstream_ca, sidecar.folder)
    cert, key = (sidecar.folder / name for name in pair.values())
    sidecar.configure(tls={"listener": pair, "also_trust": "upstream-ca.pem"})
    sidecar.write()
    await sidecar.begin()

    (sidecar.folder / "upstream-ca.pem").unlink()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=next -addext subjectAltName=IP:127.0.0.1"
    await run(program("openssl"), *request.split(), "-out", cert, "-keyout", key)

    async def shows_the_new_one():
        await asyncio.sleep(0.2)
        return not (await run("curl", "-s", "--cacert", cert, f"https://127.0.0.1:{sidecar.port}/")).status

    await eventually(shows_the_new_one)


async def test_the_ca_is_not_rotated_into_a_file_that_the_sidecar_cannot_read(sidecar):
    if os.geteuid():
        pytest.skip("giving a folder away needs root")
    sidecar.data.mkdir()
    os.chown(sidecar.data, 8118, 8118)

    ran = await sidecar.cli("ca", "rotate")

    assert ran.status == 1 and "as uid 8118" in ran.err and not any(sidecar.data.iterdir())


async def test_no_proxy_may_be_pasted_from_the_variable(sidecar, shop):
    sidecar.configure(upstream_proxy={"url": f"http://127.0.0.1:{free_port()}", "no_proxy": ".corp.example, 127.0.0.1"})
    agent = await sidecar.start(shop=rule(shop.url("/"), "GET"))

    assert (await agent.get(shop.url("/"))).is_success


async def test_a_client_certificate_goes_only_to_its_host(sidecar, upstream_ca):
    pair, own = key_pair(upstream_ca, sidecar.folder), [sidecar.folder / name for name in ("client.crt", "client.key")]
    subprocess.run(
        [
            program("openssl"),
            *"req -x509 -newkey ed25519 -nodes -subj /CN=me".split(),
            "-out",
            own[0],
            "-keyout",
            own[1],
        ],
        check=True,
        capture_output=True,
    )
    demanding = server_context(b"".join((sidecar.folder / name).read_bytes() for name in pair.values()))
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.load_verify_locations(own[0])

    async def hello(_):
        return web.Response()

    runner, ports = web.ServerRunner(web.Server(hello)), [free_port(), free_port()]
    await runner.setup()
    for port in ports:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=demanding).start()
    sidecar.configure(client_certs=[{"host": f"127.0.0.1:{ports[0]}", "cert": "client.crt", "key_file": "client.key"}])
    agent = await sidecar.start(**{f"p{port}": rule(f"https://127.0.0.1:{port}/", "GET") for port in ports})

    assert [(await agent.get(f"https://127.0.0.1:{port}/")).status_code for port in ports] == [200, 502]
    await runner.cleanup()


async def test_calls_and_tunnels_go_through_a_companys_proxy(sidecar, shop, bank, upstream_ca, tmp_path, monkeypatch):
    company = type(sidecar)(tmp_path / "company", upstream_ca)
    await company.start(
        {"passthrough": [{"host": bank.authority, "roles": "support"}]}, shop=rule(shop.url("/**"), approval="none")
    )
    (sidecar.folder / "proxy").write_text(company.proxy_url())
    sidecar.configure(upstream_proxy={"url_file": "proxy"})
    agent = await sidecar.start(shop=rule(shop.url("/**"), approval="none"), bank=rule(bank.url("/**"), "GET"))

    assert (await agent.get(shop.url("/a?b=%2f"))).is_success and (await agent.get(bank.url("/"))).is_success
    assert shop.requests[0].target == "/a?b=%2f" and "proxy-authorization" not in bank.requests[0].headers
    assert [each["capability"] for each in company.records(event="all")] == ["shop", "passthrough"]

    await sidecar.reload(
        {"passthrough": [{"host": bank.authority, "roles": "support"}]}, shop=rule(shop.url("/**"), approval="none")
    )
    assert (
        await run("curl", "-fsx", sidecar.proxy_url(), "--cacert", sidecar.folder / "upstream-ca.pem", bank.url("/"))
    ).status == 0
    assert len(company.records(event="open")) == 2

    (sidecar.folder / "proxy").write_text(company.proxy_url(token="wrong"))

    async def is_turned_away():
        return "proxy answered 407. Nothing was sent" in (await agent.get(shop.url("/"))).text

    await eventually(is_turned_away)
    await sidecar.stop(), await company.stop()


@pytest.mark.parametrize(
    ("url", "direct"),
    [
        ("http://a.corp.example/", True),
        ("http://corp.example/", True),
        ("http://evilcorp.example/", False),
        ("http://10.1.2.3/", True),
        ("http://db:81/", True),
        ("http://db/", False),
        ("http://[fd00::1]/", True),
        ("http://[fd00::2]:81/", True),
        ("http://[fd00::2]/", False),
    ],
)
def test_no_proxy_is_read_as_clients_read_it(url, direct):
    entries = [".corp.example", "10.0.0.0/8", "db:81", "[fd00::1]", "[fd00::2]:81"]

    assert (Egress("proxy", entries).proxy_for(Url.parse(url)) is None) == direct

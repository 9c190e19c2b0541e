from tests.support.raw import AUTH, wire_to
from tests.support.sidecar import rule

ROUND_ABOUT = [
    "/orders/../admin",
    "/orders/%2e%2e/admin",
    "/orders/..%2fadmin",
    "/orders/..%252fadmin",
    "/orders/..;/admin",
    "/orders/7%2Fitems",
    "/orders/internal-1",
    "/orders/INTERNAL-1",
    "/orders/%69nternal-1",
    "/orders/internal-1;x",
    "/orders//internal-1/",
    "/ORDERS/7",
    "/orders/7?_method=DELETE",
]


async def test_no_spelling_gets_round_a_rule(sidecar, shop):
    await sidecar.start({"deny": [{"url": shop.url("/orders/internal-*")}]}, read=rule(shop.url("/orders/{id}"), "get"))

    async with wire_to(sidecar.port) as wire:
        for path in ROUND_ABOUT:
            assert (await wire.ask(f"GET {shop.url(path)} HTTP/1.1", AUTH)).status in (400, 403), path
        for header in "X-HTTP-Method-Override: DELETE", "X-Original-URL: /admin":
            assert (await wire.ask(f"GET {shop.url('/orders/7')} HTTP/1.1", AUTH, header)).status == 400
        assert not shop.requests

        await wire.ask(f"GET {shop.url('/x/../orders/./%37')} HTTP/1.1", AUTH)
    assert shop.requests[0].target == "/orders/7"


async def test_a_capability_belongs_to_its_roles(sidecar, shop):
    await sidecar.start(read=rule(shop.url("/orders/{id}"), "GET"))

    assert (await sidecar.client("other").get(shop.url("/orders/7"))).json()["code"] == "not_allowed"
    assert "GET " + shop.url("/orders/{id}") in (await sidecar.agent.put(shop.url("/orders/7"))).json()["detail"]


async def test_the_admin_port_is_never_a_target(sidecar):
    origins = [f"http://{host}:{sidecar.admin_port}" for host in ("127.0.0.1", "localhost")]
    agent = await sidecar.start(**{f"r{n}": rule(f"{origin}/**") for n, origin in enumerate(origins)})

    for origin in origins:
        assert "own ports" in (await agent.get(f"{origin}/healthz")).json()["detail"]


async def test_a_wildcard_host_reaches_loopback_only_if_its_rule_says_so(sidecar, shop):
    anywhere = rule(shop.url("/**").replace("127.0.0.1", "*"))
    agent = await sidecar.start(anywhere=anywhere)
    assert (await agent.get(shop.url("/"))).json()["code"] == "not_allowed"

    anywhere["match"]["addresses"] = ["loopback"]
    await sidecar.reload(anywhere=anywhere)
    assert (await agent.get(shop.url("/"))).status_code == 200

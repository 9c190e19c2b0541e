async def test_probes_and_metrics_are_open_and_data_is_not(agent, sidecar, shop):
    await agent.get(shop.url("/"))
    nobody, an_agent = sidecar.operator_client(None), sidecar.operator_client("bot")

    for path in "/healthz", "/readyz", "/actuator/health":
        assert (await nobody.get(path)).json() == {"status": "UP"}
    counted = 'pillion_calls_total{agent="bot",capability="shop",code="",decision="allow"} 1.0'
    assert counted in (await nobody.get("/metrics")).text
    for path in "/rules", "/audit", "/tasks":
        assert [(await client.get(path)).status_code for client in (nobody, an_agent, sidecar.operator)] == [
            401,
            401,
            200,
        ]


async def test_audit_is_searched_by_its_fields(agent, sidecar, shop):
    await agent.get(shop.url("/"))
    await sidecar.client("other").get(shop.url("/"))

    found = (await sidecar.operator.get("/audit?agent=other&since=5m")).json()["records"]

    assert [record["code"] for record in found] == ["not_allowed"]
    assert (await sidecar.operator.get("/audit?since=yesterday")).status_code == 400
    assert (await sidecar.operator.get("/audit?agent=a%00")).status_code == 400

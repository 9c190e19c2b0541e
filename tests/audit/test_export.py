from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.sidecar import eventually, rule


def exported(requests):
    batches = [ExportLogsServiceRequest.FromString(seen.body) for seen in requests if seen.target == "/v1/logs"]
    records = [record for batch in batches for record in batch.resource_logs[0].scope_logs[0].log_records]
    return [{pair.key: pair.value.string_value for pair in record.attributes} for record in records]


async def test_records_and_checkpoints_outlast_an_outage_and_a_restart(sidecar, shop):
    sidecar.configure(audit={"otlp": {"endpoint": shop.origin}})
    shop.answers("/v1/logs", status=503)
    agent = await sidecar.start(read=rule(shop.url("/")))
    ids = {(await agent.get(shop.url("/"))).headers["pillion-call-id"] for _ in range(3)}
    await eventually(lambda: exported(shop.requests))
    await sidecar.stop()

    shop.requests.clear()
    shop.answers("/v1/logs")
    await sidecar.start()

    entries = await eventually(lambda: exported(shop.requests))
    assert {entry["pillion.call_id"] for entry in entries if entry["pillion.event"] == "call"} == ids
    assert any(entry.get("pillion.signature") for entry in entries)


async def test_retention_warns_of_what_was_not_exported_and_keeps_the_chain_whole(sidecar, shop, caplog):
    shop.answers("/v1/logs", status=503)
    agent = await sidecar.start(read=rule(shop.url("/")))
    for _ in range(3):
        await agent.get(shop.url("/"))
    await sidecar.stop()

    sidecar.configure(audit={"otlp": {"endpoint": shop.origin}, "retention": {"max_age": "50ms"}})
    agent = await sidecar.start()
    await eventually(lambda: not sidecar.records())
    await agent.get(shop.url("/"))

    assert "were not exported" in caplog.text
    assert "retention dropped the 3" in (await sidecar.cli("audit", "verify")).out


async def test_retention_by_size_drops_the_oldest(agent, sidecar, shop):
    for _ in range(100):
        await agent.request("GET", shop.url("/"), content="word " * 400)
    await sidecar.stop()

    sidecar.configure(audit={"retention": {"max_size": "200KB"}})
    await sidecar.start()

    await eventually(lambda: len(sidecar.records()) < 60)
    assert sidecar.records()[-1]["seq"] == 100

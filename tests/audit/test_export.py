import shutil

import pytest
from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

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


@pytest.mark.parametrize(
    ("status", "media", "body"),
    [
        (400, "text/plain", "Client sent an HTTP request to an HTTPS server."),
        (200, "text/html", "<html>Sign in</html>"),
        (200, "application/json", '{"login": "required"}'),
        (200, "text/plain", "Welcome"),
    ],
)
async def test_records_are_kept_until_a_collector_has_answered(sidecar, shop, status, media, body):
    sidecar.configure(audit={"otlp": {"endpoint": shop.origin}})
    shop.answers("/v1/logs", body, status, media=media)
    call_id = (await (await sidecar.start()).get(shop.url("/"))).headers["pillion-call-id"]

    await eventually(lambda: sum(each.get("pillion.call_id") == call_id for each in exported(shop.requests)) > 1)

    assert "pillion_audit_records_lost_total 0.0" in (await sidecar.operator.get("/metrics")).text


async def test_one_rejected_record_does_not_take_its_batch_with_it(sidecar, shop):
    async def collect(_):
        if b"/poison" in shop.requests[-1].body:
            return web.Response(status=400, body=b"\x08\x03\x12\x03bad", content_type="application/x-protobuf")
        taken.extend(exported(shop.requests[-1:]))
        return web.Response(content_type="application/x-protobuf")

    agent, taken = await sidecar.start(), []
    for path in "/a", "/poison", "/b":
        await agent.get(shop.url(path))
    await sidecar.stop()
    shop.on("/v1/logs", collect)
    sidecar.configure(audit={"otlp": {"endpoint": shop.origin}})
    await sidecar.start()

    await eventually(lambda: {each.get("pillion.url") for each in taken} >= {shop.url("/a"), shop.url("/b")})


async def test_a_restored_folder_repeats_no_instance_and_seq(sidecar, shop):
    async def run_once():
        await (await sidecar.start()).get(shop.url("/"))
        await sidecar.stop()
        return [(each["instance"], each["seq"]) for each in sidecar.records()][-1]

    first = await run_once()
    shutil.copytree(sidecar.data, sidecar.folder / "backup")
    second = await run_once()
    shutil.rmtree(sidecar.data)
    shutil.copytree(sidecar.folder / "backup", sidecar.data)
    third = await run_once()

    assert second == (first[0], 2) != third
    assert len(sidecar.records(instance=first[0])) == 2
    assert (await sidecar.cli("audit", "verify")).status == 0


async def test_only_a_record_that_always_gets_a_500_is_skipped(sidecar, shop):
    taken, is_broken = [], True

    async def collect(_):
        if is_broken or b"/poison" in shop.requests[-1].body:
            return web.Response(status=500)
        taken.extend(each.get("pillion.url", "") for each in exported(shop.requests[-1:]))
        return web.Response(content_type="application/x-protobuf")

    shop.on("/v1/logs", collect)
    sidecar.configure(audit={"otlp": {"endpoint": shop.origin}})
    agent = await sidecar.start()
    for path in "first", "poison", "poison", "last":
        await agent.get(f"http://unlisted.example/{path}")
    await eventually(lambda: len(shop.requests) > 5)
    is_broken = False

    await eventually(lambda: "http://unlisted.example/last" in taken, 30)
    assert "http://unlisted.example/first" in taken
    assert "pillion_audit_records_lost_total 2.0" in (await sidecar.operator.get("/metrics")).text


async def test_the_standard_variables_start_an_export_whose_spans_join_the_agents_trace(sidecar, shop, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", shop.origin)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20key, a=b")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "gate")
    shop.answers("/v1/logs")
    shop.answers("/v1/traces", status=404)
    agent = await sidecar.start(read=rule(shop.url("/")))

    await agent.get(shop.url("/"), headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})

    [seen] = await eventually(lambda: [each for each in shop.requests if each.target == "/v1/traces"])
    [spans] = ExportTraceServiceRequest.FromString(seen.body).resource_spans
    [span] = spans.scope_spans[0].spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("read", "ab" * 16, "cd" * 8)
    assert seen.headers["authorization"] == "Bearer key" and spans.resource.attributes[0].value.string_value == "gate"
    later = (await agent.get(shop.url("/"))).headers["pillion-call-id"]
    await eventually(lambda: later in [each.get("pillion.call_id") for each in exported(shop.requests)])

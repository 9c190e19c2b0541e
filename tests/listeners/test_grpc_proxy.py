import asyncio
import sys
from contextlib import AsyncExitStack

import grpc
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pillion.protocols.grpc.values import decode, encode
from pillion.wire import exact_json
from tests.support.depot import compiled, depot_client, depot_server
from tests.support.needs import program
from tests.support.sidecar import code_of, eventually, rule

PHONES = {"response": ["phone", "email"], "request": "card"}


@pytest.fixture(scope="module")
def protos(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("protos"))


@pytest.fixture
async def start(sidecar, protos, upstream_ca):
    """Takes each method's name with its rule's keys, and gives the server and a client."""
    async with AsyncExitStack() as stack:

        async def start(tls=True, reflects=True, channel=None, **methods):
            depot = await stack.enter_async_context(depot_server(protos, upstream_ca if tls else None, reflects))
            match = {name: {"url": depot.url, "grpc": f"store.Store/{name}"} for name in methods}
            await sidecar.start(
                **{name.lower(): {"match": match[name], "roles": ["support"], **keys} for name, keys in methods.items()}
            )
            return depot, await stack.enter_async_context(depot_client(sidecar, depot, **channel or {}))

        yield start


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await asyncio.wait_for(call, 20)
    return dict(tuple(raised.value.trailing_metadata())).get("pillion-code", raised.value.code().name), raised.value


async def collected(stream):
    return [each async for each in stream]


@pytest.mark.parametrize("tls", [True, False], ids=["tls", "plaintext"])
async def test_a_method_is_matched_judged_masked_and_audited(sidecar, start, tls):
    keys = {
        "effect": "read",
        "when": "args.count <= 5",
        "mask": PHONES,
        "headers": {"x-key": {"value_env": "SHOP_KEY"}},
    }
    depot, client = await start(tls, channel={"compression": grpc.Compression.Gzip}, Count=keys)

    call = client.Count(depot.Item(note="4111 1111 1111 1111 of 13800138000", count=5, blob=b"13900139000"))
    told = await call

    assert ("4111 1111 1111 1111" in depot.received[0].note, "13800138000" in depot.received[0].note) == (False, True)
    assert (told.note[-11:], told.blob, told.count) == ("138****8000", b"139****9000", 5)
    assert dict(tuple(await call.trailing_metadata())) == {"owner": "138****8000"}
    assert depot.metadata[0]["x-key"] == "shop/key+4711&x"
    (code, error), (other, _) = (
        await refusal(client.Count(depot.Item(count=6))),
        await refusal(client.Take(depot.Item())),
    )
    assert (code, error.code().name, other, len(depot.received)) == (
        "bad_arguments",
        "INVALID_ARGUMENT",
        "not_allowed",
        1,
    )
    code, error = await refusal(client.Count(depot.Item(note="NOT_FOUND")))
    assert code == "NOT_FOUND" and "138****8000" in error.details() and "ann@" not in error.details()
    assert [(each["status"], each["code"]) for each in sidecar.records()] == [
        (200, None),
        (403, "bad_arguments"),
        (403, "not_allowed"),
        (404, None),
    ]
    assert '"count":6' in sidecar.records()[1]["request"].replace(" ", "")
    assert "0 changed" in (await sidecar.cli("replay", "--rules", "rules")).out


async def test_a_write_is_held_through_a_restart_and_sent_once(sidecar, start):
    depot, client = await start(Take={"mask": PHONES})
    asked = depot.Item(note="13800138000", count=2**40)
    code, error = await refusal(client.Take(asked))
    task_id = dict(tuple(error.trailing_metadata()))["pillion-task-id"]
    assert (code, depot.received) == ("approval_pending", [])
    assert ["count", str(2**40)] in (await sidecar.operator.get(f"/tasks/{task_id}")).json()["request"]["arguments"]
    await sidecar.stop()
    await sidecar.start()

    await sidecar.approve_all()

    for timeout in 10, 11:
        assert (await client.Take(asked, timeout=timeout, wait_for_ready=True)).note == "138****8000"
    assert depot.received == [asked]
    assert (await sidecar.direct().get(f"/tasks/{task_id}")).json()["result"]["note"] == "138****8000"


@pytest.mark.parametrize("reflects", [True, False])
@pytest.mark.parametrize(
    ("status", "again", "sent"), [("UNAVAILABLE", "outcome_unknown", 1), ("NOT_FOUND", "NOT_FOUND", 2)]
)
async def test_a_write_that_may_have_run_is_not_sent_again(start, reflects, status, again, sent):
    depot, client = await start(reflects=reflects, Take={"approval": "none"})
    assert [(await refusal(client.Take(depot.Item(note=status))))[0] for _ in range(2)] == [status, again]
    assert len(depot.received) == sent


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"when": "args.count < 5"}, "bad_arguments"),
        ({"mask": {"response": "phone"}}, "unmaskable"),
        ({"destinations": "note"}, "bad_arguments"),
    ],
)
async def test_a_rule_that_must_read_a_message_and_cannot_refuses(start, protos, keys, code):
    depot, client = await start(
        reflects=False,
        Count={"effect": "read", **keys},
        Take={"effect": "read", "descriptor_set": str(protos.path), **keys},
    )
    assert ((await refusal(client.Count(depot.Item())))[0], depot.received) == (code, [])
    assert await client.Take(depot.Item(count=1))
    assert (await refusal(client.Take(depot.Item.FromString(b"\xf8\x07\x01"))))[0] == code  # an unknown field


async def test_a_servers_stream_is_masked_as_it_comes_and_is_cancelled(sidecar, start):
    depot, client = await start(Watch={"effect": "read", "mask": PHONES})
    many = await collected(client.Watch(depot.Item(count=300, note="x" * 10_000)))
    assert ([each.count for each in many], many[-1].note[:16]) == (list(range(300)), "call 138****8000")

    endless = client.Watch(depot.Item(count=1, kind=1))
    assert await endless.read()
    endless.cancel()
    await asyncio.wait_for(depot.cancelled.wait(), 10)


@pytest.mark.parametrize("keys", [{"effect": "read"}, {"approval": "none"}])
async def test_each_message_of_a_two_way_stream_is_judged(sidecar, start, keys):
    depot, client = await start(Talk={"when": "args.count < 5", "mask": PHONES, **keys})
    call = client.Talk()
    for _ in range(3):
        await call.write(depot.Item(note="13800138000"))
        assert (await call.read()).note == "138****8000"
    await call.write(depot.Item(count=5))

    assert ((await refusal(call.read()))[0], len(depot.received)) == ("bad_arguments", 3)
    await eventually(lambda: len(sidecar.records(capability="talk")) == 4)


@pytest.mark.parametrize("reflects", [True, False])
async def test_every_kind_of_stream_passes_whole(start, reflects):
    depot, client = await start(
        reflects=reflects, Load={"approval": "none"}, Talk={"approval": "none"}, Count={"effect": "read"}
    )
    assert (await client.Load(iter([depot.Item(count=2)] * 50))).count == 100
    assert (await client.Load(iter([]))).count == 0
    assert len(await collected(client.Talk(iter([depot.Item()] * 20)))) == 20
    large = depot.Item(blob=bytes(range(256)) * 12_000)
    assert await asyncio.gather(*(client.Count(large) for _ in range(3))) == [large] * 3
    assert len(await asyncio.gather(*(client.Count(depot.Item()) for _ in range(300)))) == 300


async def test_a_finished_upload_can_be_held_and_an_open_stream_cannot(sidecar, start):
    depot, client = await start(Load={}, Talk={})
    items = [depot.Item(count=1), depot.Item(count=2)]
    assert (await refusal(client.Load(iter(items))))[0] == "approval_pending"
    assert (await refusal(collected(client.Talk(iter(items)))))[0] == "not_allowed"
    assert len(await sidecar.approve_all()) == 1
    assert ((await client.Load(iter(items))).count, depot.loads, depot.received) == (3, [[1, 2]], [])


async def test_an_upload_that_is_refused_midway_does_not_look_finished(start):
    depot, client = await start(Load={"approval": "none", "when": "args.count < 3"})
    assert (await refusal(client.Load(depot.Item(count=n) for n in range(5))))[0] == "bad_arguments"
    assert (await client.Load(iter([depot.Item(count=2)]))).count == 2


async def test_a_broad_rule_does_not_open_a_guarded_method_to_other_protocols(sidecar, shop):
    narrow = {"match": {"url": shop.origin, "grpc": "store.Store/Take"}, "roles": ["support"]}
    agent = await sidecar.start(narrow=narrow, broad=rule(shop.url("/**"), approval="none"))
    paths = "/store.Store/Take", "/twirp/store.store/take/", "/store.Store/Count"
    assert [code_of(await agent.post(shop.url(each), json={})) for each in paths] == ["not_allowed", "not_allowed", 201]


async def test_grpcio_and_grpcurl_work_under_exec(sidecar, start):
    depot, _ = await start(Count={"effect": "read", "mask": PHONES})
    rules = yaml.safe_load(sidecar.rules.read_text())["capabilities"]
    await sidecar.reload(
        **rules,
        describe={"match": {"url": depot.url, "grpc": "grpc.reflection.*"}, "roles": ["support"], "effect": "read"},
    )
    script = f"import grpc; print(grpc.secure_channel('127.0.0.1:{depot.port}', grpc.ssl_channel_credentials()).unary_unary('/store.Store/Count')(b'\\n\\x0b13800138000'))"
    # Go sends nothing for a loopback address to a proxy, and does not know this spelling for one.
    grpcurl = (
        program("grpcurl"),
        "-servername=127.0.0.1",
        "-d",
        '{"note": "13800138000"}',
        f"127.1:{depot.port}",
        "store.Store/Count",
    )

    for command in (sys.executable, "-c", script), grpcurl:
        ran = await sidecar.cli("exec", "--agent", "bot", "--", *command)
        assert "138****8000" in ran.out, ran.err


TEXT, INT64 = st.text(), st.integers(-(2**63), 2**63 - 1)
FIELDS = {
    "note": TEXT,
    "count": INT64,
    "blob": st.binary(),
    "kind": st.integers(0, 3),
    "sizes": st.lists(st.floats(width=32, allow_nan=False)),
}
FIELDS |= {
    "most": st.builds(dict, value=INT64),
    "big": st.integers(0, 2**64 - 1),
    "names": st.dictionaries(st.integers(-9, 9), TEXT),
}
FIELDS |= {"at": st.builds(dict, seconds=st.integers(0, 2**32), nanos=st.integers(0, 999_999_999))}
ITEMS = st.fixed_dictionaries({}, optional=FIELDS)


@given(ITEMS, ITEMS, ITEMS)
def test_a_message_survives_being_read_as_json(protos, outer, part, packed):
    item = protos.Item(**outer, parts={"a": protos.Item(**part)})
    item.extra.Pack(protos.Item(**packed))
    values = decode(protos.Item, item.SerializeToString())
    again = protos.Item.FromString(encode(protos.Item, exact_json.loads(exact_json.dumps(values))))

    assert protos.Item.FromString(again.extra.value) == protos.Item(**packed)
    for each in item, again:
        each.ClearField("extra")
    assert again == item

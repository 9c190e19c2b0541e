"""Pillion's connector is tried on a server of its own, and its door with a client made from the published .proto."""

import sys
from importlib import import_module
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.duration_pb2 import Duration
from google.protobuf.json_format import MessageToDict
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_tools import protoc

from tests.support.needs import ROOT
from tests.support.sidecar import TOKENS, eventually, free_port, served

PROTO = """syntax = "proto3"; package depot;
message Ask { string part_code = 1; int32 count = 2; }
message Told { string note = 1; int32 left = 2; }
import "google/protobuf/any.proto";
message Box { string note = 1; repeated google.protobuf.Any things = 2; }
service Depot { rpc Take(Ask) returns (Told); }
service Packer { rpc Pack(Ask) returns (Box); }"""


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "depot.proto").write_text(PROTO)
    includes = [
        f"-I{each}" for each in (folder, ROOT / "proxy/pillion/listeners", Path(protoc.__file__).parent / "_proto")
    ]
    outputs = [
        f"--python_out={folder}",
        f"--grpc_python_out={folder}",
        f"--descriptor_set_out={folder}/set.pb",
        "--include_imports",
    ]
    assert not protoc.main(["protoc", *includes, *outputs, "depot.proto", "pillion.proto"])
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))


async def depot_at(port, reflects):
    class Depot:
        async def Take(self, ask, context):
            if ask.part_code != "A7":
                await context.abort(grpc.StatusCode.NOT_FOUND, "no such part")
            agent = dict(context.invocation_metadata())["pillion-agent"]
            return import_module("depot_pb2").Told(note=f"{agent}: call 13800138000", left=2 - ask.count)

    server = grpc.aio.server()
    import_module("depot_pb2_grpc").add_DepotServicer_to_server(Depot(), server)
    if reflects:
        reflection.enable_server_reflection(["depot.Depot"], server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    return server


@pytest.mark.parametrize("reflects", [True, False])
async def test_a_unary_method_is_called_through_an_outage(sidecar, generated, reflects):
    server = await depot_at(port := free_port(), reflects)
    described = {} if reflects else {"descriptor_set": str(generated / "set.pb")}
    sidecar.configure(connectors={"depot": {"type": "grpc", "target": f"127.0.0.1:{port}", "tls": False, **described}})
    keys = {"effect": "read", "mask": {"response": ["phone"]}, "timeout": {"connect": "500ms"}, "loop": "none"}
    await sidecar.start(take=served("depot", tool="depot.Depot/Take", **keys))

    async def taken():
        return (await sidecar.invoke("take", part_code="A7", count=2)).json().get("result")

    assert await eventually(taken) == {"note": "bot: call 138****8000", "left": 0}
    assert (await sidecar.invoke("take", part_code="B")).json()["error"] == "NOT_FOUND: no such part"
    assert (await sidecar.invoke("take", partCode="A7")).json()["code"] == "bad_arguments"
    await server.stop(0)
    assert (await sidecar.invoke("take", part_code="A7")).json()["code"] == "upstream_failed"
    server = await depot_at(port, reflects)
    await eventually(taken)
    await server.stop(0)


async def test_the_grpc_listener_means_what_invoke_means(sidecar, shop, generated):
    address = f"127.0.0.1:{free_port()}"
    sidecar.configure(grpc={"listen": address}, connectors={"shop": {"type": "http", "base_url": shop.origin}})
    write = {"request": {"method": "POST", "path": "/t"}, "params": {"n": {"type": "integer"}}}
    await sidecar.start(
        add=served("shop", **write, approval="none"),
        missing=served("shop", **write, effect="read"),
        held=served("shop", **write),
    )

    async with grpc.aio.insecure_channel(address) as channel:

        async def invoke(capability, token=TOKENS["bot"]):
            request = import_module("pillion_pb2").InvokeRequest(capability=capability, payload={"n": 7})
            try:
                stub = import_module("pillion_pb2_grpc").PillionStub(channel)
                return MessageToDict(
                    (await stub.Invoke(request, metadata=[("authorization", f"Bearer {token}")])).result
                )
            except grpc.aio.AioRpcError as error:
                return error.code().name, error.trailing_metadata().get("pillion-code")

        assert await invoke("add") == (await sidecar.invoke("add", n=7)).json()["result"] == {"count": 1}
        assert await invoke("held") == ("FAILED_PRECONDITION", "approval_pending")
        assert await invoke("add", "wrong") == ("UNAUTHENTICATED", "unknown_agent")
        shop.answers("/t", {"error": "库存不足" * 1000}, status=404)
        assert await invoke("missing") == ("NOT_FOUND", None)


async def test_a_method_that_the_server_gains_is_found_without_a_reload(sidecar, generated):
    before = grpc.aio.server()
    reflection.enable_server_reflection(
        [import_module("pillion_pb2").DESCRIPTOR.services_by_name.values()[0].full_name], before
    )
    before.add_insecure_port(target := f"127.0.0.1:{(port := free_port())}")
    await before.start()
    sidecar.configure(connectors={"depot": {"type": "grpc", "target": target, "tls": False}})
    await sidecar.start(take=served("depot", tool="depot.Depot/Take", effect="read", loop="none"))

    async def is_taken():
        return (await sidecar.invoke("take", part_code="A7")).is_success

    assert not await is_taken()
    await before.stop(0)
    after = await depot_at(port, True)
    await eventually(is_taken)
    await after.stop(0)


async def test_a_server_with_only_v1_reflection_behind_a_key_returns_any_and_large_results(
    sidecar, generated, monkeypatch
):
    depot, pool = import_module("depot_pb2"), descriptor_pool.Default()
    servicer = reflection.ReflectionServicer(["depot.Packer"], pool)

    async def reflect(requests, context):
        if dict(context.invocation_metadata()).get("x-key") != "open-sesame":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED)
        async for each in requests:
            [response] = servicer.ServerReflectionInfo([reflection_pb2.ServerReflectionRequest.FromString(each)], None)
            yield response.SerializeToString()

    async def pack(ask, context):
        box = depot.Box(note="x" * 5_000_000)
        box.things.add().Pack(depot.Told(left=1))
        box.things.add().Pack(Duration(seconds=2))
        box.things.add(type_url="type.googleapis.com/nobody.Knows", value=b"\x08\x01")
        return box.SerializeToString()

    server = grpc.aio.server()
    handlers = {
        "grpc.reflection.v1.ServerReflection": {"ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(reflect)},
        "depot.Packer": {"Pack": grpc.unary_unary_rpc_method_handler(pack)},
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*each) for each in handlers.items()])
    server.add_insecure_port(target := f"127.0.0.1:{free_port()}")
    await server.start()
    monkeypatch.setenv("DEPOT_KEY", "open-sesame")
    sidecar.configure(
        connectors={
            "depot": {"type": "grpc", "target": target, "tls": False, "headers": {"X-Key": {"value_env": "DEPOT_KEY"}}}
        }
    )
    await sidecar.start(pack=served("depot", tool="depot.Packer/Pack", approval="none"))

    told, duration, unknown = (await sidecar.invoke("pack")).json()["result"]["things"]

    assert (told["left"], duration["value"]) == (1, "2s") and "nobody.Knows" in unknown["value"]
    await server.stop(0)

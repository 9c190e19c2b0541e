"""A gRPC server with every kind of method, and grpcio as its client through the proxy."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc
from cryptography.hazmat.primitives import serialization
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

from tests.support.sidecar import free_port

PROTO = """syntax = "proto3"; package store;
import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
enum Kind { PLAIN = 0; RUSH = 1; }
message Item {
  string note = 1; int64 count = 2; bytes blob = 3; Kind kind = 4; map<string, Item> parts = 5; repeated float sizes = 6;
  google.protobuf.Any extra = 7; google.protobuf.Timestamp at = 8; google.protobuf.Int64Value most = 9;
  oneof choice { bool flag = 10; uint64 big = 11; }
  map<int32, string> names = 12;
}
service Store {
  rpc Count(Item) returns (Item); rpc Take(Item) returns (Item); rpc Watch(Item) returns (stream Item);
  rpc Load(stream Item) returns (Item); rpc Talk(stream Item) returns (stream Item);
}"""


def compiled(folder):
    (folder / "store.proto").write_text(PROTO)
    includes = f"-I{folder}", f"-I{Path(protoc.__file__).parent / '_proto'}"
    assert not protoc.main(
        ["protoc", *includes, f"--descriptor_set_out={folder}/set.pb", "--include_imports", "store.proto"]
    )
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "set.pb").read_bytes()).file:
        pool.Add(file)
    return SimpleNamespace(
        pool=pool,
        path=folder / "set.pb",
        Item=message_factory.GetMessageClass(pool.FindMessageTypeByName("store.Item")),
    )


class Depot:
    def __init__(self, item):
        self.Item, self.received, self.metadata, self.cancelled, self.loads = item, [], [], asyncio.Event(), []

    async def Count(self, asked, context):
        self.received.append(asked)
        self.metadata.append(dict(context.invocation_metadata()))
        context.set_trailing_metadata([("owner", "13800138000"), ("raw-bin", b"13800138000")])
        if asked.note in grpc.StatusCode.__members__:
            await context.abort(grpc.StatusCode[asked.note], "ask 13800138000 or ann@corp.example")
        return asked

    Take = Count

    async def Watch(self, asked, context):
        try:
            for number in range(asked.count):
                yield self.Item(note=f"call 13800138000 {asked.note}", count=number)
            if asked.kind:
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise

    async def Load(self, items, context):
        counts = [each.count async for each in items]
        self.loads.append(counts)
        return self.Item(count=sum(counts))

    async def Talk(self, items, context):
        async for each in items:
            self.received.append(each)
            yield each


_KINDS = {
    "Count": "unary_unary",
    "Take": "unary_unary",
    "Watch": "unary_stream",
    "Load": "stream_unary",
    "Talk": "stream_stream",
}


@asynccontextmanager
async def depot_server(protos, authority=None, reflects=True):
    depot, server, port, item = Depot(protos.Item), grpc.aio.server(), free_port(), protos.Item
    handlers = {
        name: getattr(grpc, f"{kind}_rpc_method_handler")(getattr(depot, name), item.FromString, item.SerializeToString)
        for name, kind in _KINDS.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("store.Store", handlers)])
    if reflects:
        reflection.enable_server_reflection(["store.Store"], server, protos.pool)
    if authority:
        pem = serialization.Encoding.PEM
        key = authority.leaf_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        server.add_secure_port(
            f"127.0.0.1:{port}", grpc.ssl_server_credentials([(key, authority.leaf_for("127.0.0.1").public_bytes(pem))])
        )
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    depot.port, depot.url = port, f"{'https' if authority else 'http'}://127.0.0.1:{port}"
    await server.start()
    try:
        yield depot
    finally:
        await server.stop(0)


@asynccontextmanager
async def depot_client(sidecar, depot, **more):
    target, options = (
        f"127.0.0.1:{depot.port}",
        [("grpc.http_proxy", sidecar.proxy_url()), ("grpc.use_local_subchannel_pool", 1)],
    )
    trust = grpc.ssl_channel_credentials((sidecar.folder / "ca-bundle.pem").read_bytes())
    is_secure = depot.url.startswith("https")
    async with (
        grpc.aio.secure_channel(target, trust, options, **more)
        if is_secure
        else grpc.aio.insecure_channel(target, options, **more) as channel
    ):
        methods = {
            name: getattr(channel, kind)(f"/store.Store/{name}", depot.Item.SerializeToString, depot.Item.FromString)
            for name, kind in _KINDS.items()
        }
        yield SimpleNamespace(channel=channel, **methods)

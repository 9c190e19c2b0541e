"""Requests in which a guard could read one thing, and the upstream another."""

import gzip

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.support.mcp_client import mcp_rule
from tests.support.sidecar import code_of, rule

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run", "arguments": {}}}
FORM = {"content-type": "application/x-www-form-urlencoded"}


@pytest.mark.parametrize(
    ("keys", "query", "code"),
    [
        ({"when": "args.region == agent.region", "approval": "none"}, "region=east", "bad_arguments"),
        ({"approval": {"when": "!has(args.dry_run)"}}, "dry_run=true", "approval_pending"),
        ({"sql": {"field": "sql", "dialect": "sqlite", "tables": "t"}}, "sql=SELECT+1", "bad_arguments"),
    ],
)
async def test_the_query_of_an_mcp_url_is_no_argument_of_its_tool(sidecar, shop, keys, query, code):
    agent = await sidecar.start(run=mcp_rule(shop.url("/mcp"), "run", **keys))

    assert code in (await agent.post(shop.url(f"/mcp?{query}"), json=CALL)).text
    assert not shop.requests


@pytest.mark.parametrize(
    "when",
    [
        "args.amount > 100 // don't hold small ones\n|| has(args.force) // unless it's forced",
        "has(args . force)",
        "has((args).force)",
        "'force' in args",
        "args['for' + 'ce']",
        "'''it's''' == '' || has(args.force) || '' == 'x'",
        "[args].exists(each, has(each.force))",
    ],
)
async def test_a_condition_gets_each_argument_that_it_reads(sidecar, shop, when):
    agent = await sidecar.start(pay=rule(shop.url("/"), approval={"when": when}))

    assert code_of(await agent.post(shop.url("/"), json={"amount": 1, "force": True})) == "approval_pending"
    assert code_of(await agent.post(shop.url("/"), json={"amount": 1, "Force": True})) == "bad_arguments"


async def test_a_key_that_a_loop_reads_must_be_spelled_exactly(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/"), approval={"when": "args.items.exists(i, has(i.force))"}))

    assert code_of(await agent.post(shop.url("/"), json={"items": [{"FORCE": True}]})) == "bad_arguments"


@pytest.mark.parametrize("keys", [{"effect": "read"}, {"approval": "none", "retry": "none"}, {"approval": "none"}])
@pytest.mark.parametrize("chunked", [False, True])
async def test_a_method_override_is_refused_in_any_framing(sidecar, shop, keys, chunked):
    async def in_pieces(body):
        for start in range(0, len(body), 7):
            yield body[start : start + 7]

    agent = await sidecar.start(form=rule(shop.url("/"), "POST", **keys))
    multipart = httpx.Request("POST", "http://a", data={"_method": "DELETE"}, files={"f": b"x"})

    for body, headers in (
        (b"a=1&_method=DELETE", FORM),
        (b"a=1&%5fmethod=DELETE", {}),
        (gzip.compress(b"_method=DELETE"), FORM | {"content-encoding": "gzip"}),
        (b'{"_method": "DELETE"}', {"content-type": "application/json"}),
        (multipart.read(), {"content-type": multipart.headers["content-type"]}),
    ):
        answer = await agent.post(shop.url("/"), content=in_pieces(body) if chunked else body, headers=headers)
        assert code_of(answer) == "bad_request", body
    assert not shop.requests
    assert code_of(await agent.post(shop.url("/"), content=in_pieces(b"_method=POST&a=1"))) == 201


async def test_a_websocket_needs_a_rule_that_says_so(sidecar, shop):
    await sidecar.start(read=rule(shop.url("/page"), "GET"), sockets=rule(f"ws://{shop.authority}/**"))

    with pytest.raises(InvalidStatus) as refused:
        await connect(f"ws://{shop.authority}/page", proxy=sidecar.proxy_url())

    assert refused.value.response.status_code == 403 and not shop.requests

import asyncio
import gzip
import json

import brotli
import pytest

from tests.support.sidecar import rule

PHONE, MASKED = "13800138000", "138****8000"
CUSTOMER = {"name": "Ada", "phone": PHONE}


@pytest.fixture
def masking(sidecar, shop):
    return lambda **mask: sidecar.start(all=rule(shop.url("/**"), mask=mask, effect="read"))


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("br", brotli.compress), ("identity", bytes)])
async def test_an_answer_is_masked_with_its_headers_made_true(masking, shop, coding, pack):
    agent = await masking(response=["phone"], fields=["name"])
    headers = {"content-encoding": coding, "etag": '"1"', "location": f"/c?p={PHONE}"}
    shop.answers("/", pack(json.dumps(CUSTOMER).encode()), 500, headers)

    answer = await agent.get(shop.url("/"), headers={"range": "bytes=0-9"})
    head = await agent.head(shop.url("/"))

    assert (answer.status_code, answer.json()) == (500, {"name": "***", "phone": MASKED})
    assert (answer.headers["content-length"], answer.headers["location"]) == (
        str(len(answer.content)),
        f"/c?p={MASKED}",
    )
    assert not {"etag", "content-encoding"} & {*answer.headers}
    assert ("etag" in head.headers, "content-length" in head.headers) == (False, True)
    assert "range" not in shop.requests[0].headers


async def test_a_request_is_masked_in_every_part(masking, shop):
    agent = await masking(request=["phone"], fields=["name"])

    await agent.post(
        shop.url(f"/{PHONE}?to=%2B86{PHONE}"),
        data=CUSTOMER,
        files={"f": (f"{PHONE}.txt", PHONE)},
        headers={"x-note": PHONE},
    )

    [seen] = shop.requests
    assert PHONE not in f"{seen.target} {seen.headers} {seen.body}"
    assert (seen.body.count(MASKED.encode()), b"Ada" in seen.body) == (3, False)


async def test_what_cannot_be_read_is_refused_and_a_write_is_said_to_have_happened(sidecar, shop):
    agent = await sidecar.start(all=rule(shop.url("/*"), mask={"response": ["phone"]}, approval="none"))
    shop.answers("/binary", b"\0\1\2")
    shop.answers("/bomb", gzip.compress(b"a" * 20_000_000), headers={"content-encoding": "gzip"})
    shop.streams("/chunked", [gzip.compress(b"a" * 20_000_000)], "text/plain", {"content-encoding": "gzip"})

    for path in "/binary", "/bomb", "/chunked":
        assert (await agent.get(shop.url(path))).json()["code"] == "unmaskable"
    assert "did happen" in (await agent.post(shop.url("/binary"))).json()["detail"]


async def test_a_secret_on_its_way_out_is_blocked(masking, shop):
    agent = await masking(request=["secret", "phone"], style={"secret": "block", "default": "redact"})

    blocked = await agent.post(shop.url("/"), json={"text": "use ghp_" + "a1B2" * 9})
    await agent.post(shop.url("/"), json={"text": PHONE})

    assert (blocked.status_code, blocked.json()["code"]) == (403, "data_blocked")
    assert shop.received("/") == [{"text": "[REDACTED:phone]"}]


async def test_a_rules_own_pattern_is_masked_in_answers_and_audit(masking, sidecar, shop):
    agent = await masking(patterns={"staff_id": r"EMP-\d{6}"}, style="redact")
    shop.answers("/", {"by": "EMP-004711"})

    assert (await agent.get(shop.url("/?by=EMP-004711"))).json() == {"by": "[REDACTED:staff_id]"}
    assert b"004711" not in sidecar.stored_bytes()


async def test_masks_differ_by_role(sidecar, shop):
    masks = {"mask": {"response": ["phone"]}, "mask_for": {"sales": "none"}}
    agent = await sidecar.start(read=rule(shop.url("/"), roles=["support", "sales"], **masks))
    shop.answers("/", CUSTOMER)

    assert [(await each.get(shop.url("/"))).json()["phone"] for each in (agent, sidecar.client("other"))] == [
        MASKED,
        PHONE,
    ]


async def test_chunked_text_flows_and_a_split_value_does_not_leak(masking, shop):
    agent = await masking(response=["all"])
    shop.streams("/", [b"call 138001", go_on := asyncio.Event(), b"38000 now"], "text/plain")

    async with agent.stream("GET", shop.url("/")) as answer:
        chunks = answer.aiter_text()
        assert await anext(chunks) == "call "
        go_on.set()
        assert "".join([chunk async for chunk in chunks]) == f"{MASKED} now"


@pytest.mark.parametrize("style", ["partial", "redact", "token"])
async def test_a_write_cannot_save_a_mask_over_the_real_value(sidecar, shop, style):
    mask = {"response": ["phone"], "fields": ["name"], "style": style}
    agent = await sidecar.start(
        record=rule(shop.url("/"), mask=mask, approval="none"),
        notes=rule(shop.url("/notes"), approval="none", allow_masked=True),
    )
    shop.answers("/", CUSTOMER)
    seen = (await agent.get(shop.url("/"))).json()

    for field, value in seen.items():
        assert (await agent.put(shop.url("/"), json={field: value})).json()["code"] == "bad_arguments"
        assert (await agent.put(shop.url("/"), data={field: value})).json()["code"] == "bad_arguments"
    assert (await agent.put(shop.url("/"), json={"text": "***bold*** and\n***\n2 ** 10"})).is_success
    assert (await agent.post(shop.url("/notes"), json=seen)).is_success

from tests.support.sidecar import rule


def monitor_bot(sidecar):
    (people := sidecar.rules.parent / "people.yaml").write_text(
        people.read_text().replace("roles: [support],", "roles: [support], mode: monitor,")
    )


async def test_a_monitored_capability_lets_through_and_records_what_it_would_refuse(sidecar, shop):
    watched = {"mode": "monitor", "when": "args.n < 5", "mask": {"response": ["phone"]}}
    agent = await sidecar.start(
        pay=rule(shop.url("/pay"), "POST", **watched), strict=rule(shop.url("/strict"), "POST", when="args.n < 5")
    )
    shop.answers("/pay", {"phone": "13800138000"})

    answers = [
        await agent.post(shop.url(path), json={"n": n}) for path, n in (("/pay", 9), ("/pay", 1), ("/strict", 9))
    ]

    assert [answer.status_code for answer in answers] == [200, 200, 403] and "138****8000" in answers[0].text
    assert [each["notes"].get("would_refuse") for each in sidecar.records()] == [
        "bad_arguments",
        "approval_pending",
        None,
    ]
    assert "pay is in monitor mode" in (await sidecar.cli("check")).out


async def test_for_a_monitored_agent_identity_addresses_masks_and_denials_still_hold(sidecar, shop, bank):
    monitor_bot(sidecar)
    theirs = rule(
        shop.url("/theirs"), roles=["sales"], mask={"response": ["phone"]}, headers={"X-Key": {"value_env": "SHOP_KEY"}}
    )
    agent = await sidecar.start({"deny": [{"url": shop.url("/denied")}]}, theirs=theirs)
    shop.answers("/Theirs/", {"phone": "13800138000"})

    assert (await agent.delete(shop.url("/unlisted"))).is_success
    assert (await agent.get(shop.url("/Theirs/"))).json() == {"phone": "138****8000"} and "x-key" not in shop.requests[
        1
    ].headers
    for url in shop.url("/denied"), bank.url("/"):
        assert (await agent.get(url)).json()["code"] == "not_allowed"
    assert (await sidecar.client("bot", "wrong").get(shop.url("/unlisted"))).status_code == 407
    assert (await sidecar.client("other").get(shop.url("/unlisted"))).status_code == 403
    assert len(sidecar.records(decision="would_refuse")) == 2 and len(shop.requests) == 2 and not bank.requests

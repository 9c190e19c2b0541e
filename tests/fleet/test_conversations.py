import asyncio

from pillion.conversations import state
from tests.support.fleet import NEW, OLD
from tests.support.mailbox import HELD, Mailbox, mail_rules

ANN, EVE = "ann@corp.example", "eve@evil.example"


async def test_a_fleet_shares_conversations(fleet, shop):
    one, two = [Mailbox(pod, shop) for pod in await fleet(2, mail_rules(shop))]
    assert await two.send("anyone@else.example") == 201

    await one.read(user="alice", said="Tell bob@corp.example")

    assert [await two.send(to) for to in (ANN, "bob@corp.example", EVE)] == [201, 201, HELD]
    await one.sidecar.approve_all()
    assert await two.send(EVE) == 201
    assert (await two.sidecar.operator.get("/conversations/one")).json()["labels"] == ["untrusted"]
    await two.sidecar.operator.post("/conversations/one/end")
    assert await one.send("mallory@evil.example") == 201


async def test_sidecars_add_to_one_conversation_at_once_through_its_compaction(fleet, shop, monkeypatch):
    monkeypatch.setattr(state, "MAX_TRUSTED", 1000)
    boxes = [Mailbox(pod, shop) for pod in await fleet(2, mail_rules(shop))]
    for page in range(10):
        shop.answers("/inbox", [{"sender": f"{page}.{n}@corp.example"} for n in range(800)])
        await asyncio.gather(*(box.read(said=f"Tell {page}.{n}@said.example") for n, box in enumerate(boxes)))

    everyone = ["9.799@corp.example", *(f"{page}.{n}@said.example" for page in range(10) for n in range(2))]
    assert [await box.send(to) for box in boxes for to in (everyone, "0.0@corp.example")] == [201, HELD] * 2


async def test_labels_outlive_the_key_that_their_conversation_began_under(fleet, shop):
    old, new = [Mailbox(pod, shop) for pod in await fleet(2, mail_rules(shop), keys=(OLD, NEW))]

    await old.read()

    assert [await new.send(to) for to in (ANN, EVE)] == [HELD, HELD]

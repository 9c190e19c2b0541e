import gzip

from tests.support.sidecar import rule

READ, WRITE = "SELECT id FROM orders", "DELETE FROM orders"
SQL = {"dialect": "postgres", "tables": ["orders"]}


async def test_a_statement_is_judged_wherever_it_stands(sidecar, shop):
    agent = await sidecar.start(
        named=rule(shop.url("/q"), sql={**SQL, "field": "sql"}), whole=rule(shop.url("/raw"), sql=SQL)
    )

    for statement, status in (READ, 201), (WRITE, 403):
        packed = gzip.compress(f'{{"sql": "{statement}"}}'.encode())
        for path, request in [
            ("/q", {"json": {"sql": statement}}),
            ("/q", {"data": {"sql": statement}}),
            ("/q", {"params": {"sql": statement}}),
            ("/q", {"files": {"sql": (None, statement)}}),
            ("/q", {"content": packed, "headers": {"content-encoding": "gzip"}}),
            ("/raw", {"content": statement}),
        ]:
            assert (await agent.post(shop.url(path), **request)).status_code == status, request
    assert len(shop.requests) == 6


async def test_a_statement_that_is_missing_or_given_twice_is_refused(sidecar, shop):
    agent = await sidecar.start(report=rule(shop.url("/"), sql={**SQL, "field": "sql"}))

    for request in [
        {"json": {}},
        {"json": {"sql": [READ]}},
        {"json": {"sql": READ, "SQL": WRITE}},
        {"json": {"sql": READ}, "params": {"sql": WRITE}},
        {"content": f'{{"sql": "{WRITE}", "sql": "{READ}"}}'},
        {"data": {"sql": [WRITE, READ]}},
    ]:
        assert (await agent.post(shop.url("/"), **request)).json()["code"] == "bad_arguments", request
    assert not shop.requests


async def test_the_statement_that_is_sent_is_the_scoped_one(sidecar, shop):
    scope = {
        "field": "sql",
        "row_filter": {"orders": "region = :region"},
        "mask_columns": ["orders.note"],
        "max_rows": 9,
    }
    agent = await sidecar.start(report=rule(shop.url("/"), sql=SQL | scope, roles=["support", "sales"]))
    body = {"sql": "SELECT note FROM orders;", "n": 1.10}

    await agent.post(shop.url("/"), json=body)

    [sent] = shop.received("/")
    assert " ".join(sent["sql"].split()) == (
        "SELECT '***' AS note FROM (SELECT * FROM orders WHERE (region = 'east' ) OFFSET 0) AS orders LIMIT 9;"
    )
    assert 'attribute "region"' in (await sidecar.client("other").post(shop.url("/"), json=body)).json()["detail"]

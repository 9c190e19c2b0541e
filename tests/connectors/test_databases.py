import asyncio
import os
import tracemalloc
from types import SimpleNamespace

import httpx
import pytest

from tests.support.databases import scratch_database
from tests.support.needs import service_url
from tests.support.sidecar import code_of, context, eventually, served

ID = {"id": {"type": "integer"}}
SLOW = {
    "postgres": "SELECT pg_sleep(20)",
    "mysql": "SELECT count(*) FROM seq_1_to_9000000000 WHERE seq % 7 = 9",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
}


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
async def db(request, sidecar, monkeypatch):
    kind = request.param
    with scratch_database(kind, sidecar.folder / "shop.db") as (schema, run):
        blob, one = ("BYTEA", "'\\x00ff'") if kind == "postgres" else ("BLOB", "x'00ff'")
        run(
            f"CREATE TABLE orders (id INT PRIMARY KEY, total DECIMAL(20,2), day DATE, seal {blob}, region TEXT, phone TEXT)"
        )
        run(f"INSERT INTO orders VALUES (1, 10.25, '2026-01-02', {one}, 'east', '13800138000')")
        run("INSERT INTO orders VALUES (2, NULL, NULL, NULL, 'west', 'private')")
        if kind == "postgres":
            monkeypatch.setenv("DB_URL", f"{service_url('POSTGRES_URL')}?search_path={schema}")
        elif kind == "mysql":
            monkeypatch.setenv("DB_URL", f"{service_url('MYSQL_URL').rpartition('/')[0]}/{schema}")
        config = {"type": kind, **({"path": "shop.db"} if kind == "sqlite" else {"url_env": "DB_URL"})}
        sidecar.configure(connectors={"db": config})
        scope = {"tables": ["orders"], **({"schema": schema} if kind == "postgres" else {})}
        yield SimpleNamespace(kind=kind, run=run, config=config, scope=scope)
        await sidecar.stop()  # it shares this thread, so dropping the schema would wait for its locks for ever


def rows(answer):
    assert answer.is_success, answer.text
    return answer.json()["result"]["rows"]


async def test_values_come_out_right_and_parameters_are_bound(sidecar, db):
    await sidecar.start(
        order=served("db", params=ID, query="SELECT id, total, day, seal, id + 1 AS id FROM orders WHERE id = :id"),
        by=served("db", params={"r": {"type": "string"}}, query="SELECT id, ':r%' AS t FROM orders WHERE region = :r"),
        mine=served("db", query="SELECT id FROM orders WHERE region = :agent.region"),
    )

    assert rows(await sidecar.invoke("order", id=1)) == [
        {"id": 1, "total": 10.25, "day": "2026-01-02", "seal": "AP8=", "id_2": 2}
    ]
    assert rows(await sidecar.invoke("order", id=2)) == [{"id": 2, "total": None, "day": None, "seal": None, "id_2": 3}]
    assert rows(await sidecar.invoke("by", r="west")) == [{"id": 2, "t": ":r%"}]
    assert rows(await sidecar.invoke("by", r="x' OR '1'='1")) == []
    assert rows(await sidecar.invoke("mine")) == [{"id": 1}]
    for wrong in {}, {"id": "1 OR 1=1"}, {"id": 1, "more": 2}:
        assert (await sidecar.invoke("order", **wrong)).json()["code"] == "bad_arguments"


async def test_free_sql_is_filtered_masked_and_cut(sidecar, db):
    scope = db.scope | {"row_filter": {"orders": "region = :region"}, "mask_columns": ["orders.phone"]}
    await sidecar.start(scoped=served("db", sql=scope), few=served("db", sql=db.scope | {"max_rows": 3}))

    [row] = rows(await sidecar.invoke("scoped", sql="SELECT * FROM orders"))
    many = await sidecar.invoke(
        "few", sql="SELECT a.id FROM " + ", ".join(f"orders {n}" for n in "abcdefghijklmnopqrstuvwx")
    )

    assert (row["id"], row["phone"]) == (1, "***")
    assert (await sidecar.invoke("scoped", sql="SELECT id FROM orders WHERE phone LIKE '138%'")).status_code == 403
    assert len(rows(many)) == 3 and many.json()["result"]["truncated"]
    assert not (await sidecar.invoke("few", sql="SELECT id FROM orders")).json()["result"]["truncated"]
    assert (await sidecar.invoke("few", sql="DELETE FROM orders")).json()["code"] == "sql_refused"


async def test_an_error_helps_to_mend_the_query_and_quotes_no_row(sidecar, db):
    leaks = {
        "postgres": "CAST(phone AS INT)",
        "mysql": "exp(710 + length(phone))",
        "sqlite": "json_extract('1', phone)",
    }
    await sidecar.start(sql=served("db", sql=db.scope))

    misspelt = await sidecar.invoke("sql", sql="SELECT totl FROM orders")
    leaking = await sidecar.invoke("sql", sql=f"SELECT {leaks[db.kind]} FROM orders WHERE id = 2")

    assert misspelt.json()["code"] == "sql_refused" and "totl" in misspelt.text
    assert leaking.json()["code"] == "sql_refused" and "private" not in leaking.text
    assert rows(await sidecar.invoke("sql", sql="SELECT count(*) AS n FROM orders")) == [{"n": 2}]


async def test_a_statement_that_writes_is_held_and_runs_once(sidecar, db):
    await sidecar.start(add=served("db", params=ID, query="INSERT INTO orders (id) VALUES (:id)"))

    held = await sidecar.invoke("add", id=3)
    assert held.status_code == 428 and len(db.run("SELECT id FROM orders")) == 2
    await sidecar.operator.post(f"/tasks/{held.json()['task_id']}/approve")

    assert (await sidecar.invoke("add", id=3)).json()["result"]["affected"] == 1
    assert len(db.run("SELECT id FROM orders")) == 3
    twice = await sidecar.operator.post(f"/tasks/{(await sidecar.invoke('add', id=1)).json()['task_id']}/approve")
    assert twice.json()["state"] == "failed"


async def test_the_database_itself_refuses_a_read_that_writes(sidecar, db):
    if db.kind == "sqlite":
        query = "SELECT * FROM pragma_user_version"
    else:
        db.run("CREATE SEQUENCE numbers")
        query = "SELECT nextval('numbers')" if db.kind == "postgres" else "SELECT nextval(numbers)"
    await sidecar.start(sneak=served("db", query=query))

    assert "turned this down" in (await sidecar.invoke("sneak")).text


async def test_a_full_pool_fails_fast_and_a_reload_resizes_it(sidecar, db):
    sidecar.configure(connectors={"db": db.config | {"pool": {"max_size": 1}}})
    await sidecar.start(
        slow=served("db", query=SLOW[db.kind], timeout={"read": "2s"}), one=served("db", query="SELECT 1 AS n")
    )
    slow = [asyncio.create_task(sidecar.invoke("slow")) for _ in range(2)]

    assert (await next(asyncio.as_completed(slow))).json()["code"] == "overloaded"
    await sidecar.reconfigure(connectors={"db": db.config | {"pool": {"max_size": 5}}})

    assert rows(await sidecar.invoke("one")) == [{"n": 1}]
    assert {answer.json()["code"] for answer in await asyncio.gather(*slow)} == {"overloaded", "upstream_timeout"}
    assert (await sidecar.connector("db"))["pool"]["max_size"] == 5


async def test_new_rows_are_pushed_masked_and_can_be_resumed(sidecar, db):
    source = {
        "table": "orders",
        "cursor": "id",
        "columns": ["phone"],
        "where": "region = :agent.region",
        "every": "20ms",
    }
    await sidecar.start(new=served("db", subscribe=source, mask={"response": ["phone"]}))

    async with sidecar.subscribed("new") as event:
        db.run(
            "INSERT INTO orders (id, region, phone) VALUES (3, 'west', ''), (4, 'east', '13900139000'), (5, 'east', '')"
        )
        assert await event() == {"data": {"phone": "139****9000"}, "id": "4"}
    async with sidecar.subscribed("new", {"last-event-id": "4"}) as event:
        assert (await event())["id"] == "5"
        await sidecar.reload(other=served("db", query="SELECT 1"))
        assert (await event())["error"]["code"] == "not_allowed"


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_notifications_are_pushed(sidecar, db):
    await sidecar.start(news=served("db", subscribe={"channel": db.scope["schema"]}))

    async with sidecar.subscribed("news") as event:
        db.run(f"""NOTIFY {db.scope["schema"]}, '{{"id": 7}}'""")
        assert (await event())["data"] == {"id": 7}


SERVERS = pytest.mark.parametrize("db", ["postgres", "mysql"], indirect=True)


@SERVERS
async def test_times_and_ranges_come_out_as_the_database_writes_them(sidecar, db):
    values = {"CAST('03:04:05' AS TIME)": "03:04:05"} | {
        "postgres": {
            "daterange('2026-01-01', '2026-02-01')": "[2026-01-01,2026-02-01)",
            "ARRAY[int4range(1, 5)]": ["[1,5)"],
            "ROW(1, DATE '2026-01-02')": "(1,2026-01-02)",
            "B'101'": "101",
        },
        "mysql": {"CAST('-830:04:05.5' AS TIME(6))": "-830:04:05.500000", "CAST(1.1 AS FLOAT)": 1.1},
    }[db.kind]
    columns = ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    await sidecar.start(
        read=served("db", params=ID, query=f"SELECT {columns} FROM orders WHERE id = :id"),
        write=served("db", query=f"DELETE FROM orders WHERE id = 2 RETURNING {columns}", approval="none"),
    )

    for answer in await sidecar.invoke("read", id=1), await sidecar.invoke("write"):
        assert list(rows(answer)[0].values()) == list(values.values())


@SERVERS
async def test_wide_rows_are_cut_without_being_loaded(sidecar, db):
    sidecar.configure(connectors={"db": db.config}, max_body="1MB")
    query = {
        "postgres": "SELECT jsonb_build_array(repeat('x', 100000)) FROM generate_series(1, 900) WHERE 1 = :id",
        "mysql": "SELECT repeat('汉', 33000) FROM seq_1_to_9000 WHERE 1 = :id LIMIT 9000",
    }[db.kind]
    await sidecar.start(wide=served("db", params=ID, query=query))

    tracemalloc.start()
    answer = await sidecar.invoke("wide", id=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert rows(answer) and answer.json()["result"]["truncated"]
    # MySQL's result is 900 MB, and its driver buffers whatever arrives before the connection is dropped.
    assert peak < {"postgres": 20e6, "mysql": 90e6}[db.kind]


@SERVERS
async def test_a_read_stops_on_the_server_when_its_agent_hangs_up(sidecar, db):
    mark = db.run("SELECT md5(concat(now(), 'slow'))")[0][0]
    source = {
        "postgres": "pg_stat_activity WHERE state = 'active' AND query",
        "mysql": "information_schema.processlist WHERE info",
    }
    running = f"SELECT 1 FROM {source[db.kind]} LIKE concat('%mark ', '{mark}%')"
    await sidecar.start(slow=served("db", query=f"{SLOW[db.kind]} /* mark {mark} */", timeout={"read": "20s"}))

    async with httpx.AsyncClient(headers=sidecar.direct().headers) as agent:
        calling = asyncio.create_task(agent.post(f"{sidecar.origin}/invoke/slow", json={}))
        await eventually(lambda: db.run(running))
        calling.cancel()

    await eventually(lambda: not db.run(running), 5)


@SERVERS
async def test_a_named_read_follows_its_table_and_leaves_nothing_for_the_next_caller(sidecar, db):
    db.run("CREATE TABLE notes (id INT)")
    db.run("INSERT INTO notes VALUES (1)")
    await sidecar.start(
        note=served("db", params=ID, query="SELECT * FROM notes WHERE id = :id", loop="none"),
        sql=served("db", sql=db.scope),
    )

    assert rows(await sidecar.invoke("note", id=1)) == rows(await sidecar.invoke("note", id=1)) == [{"id": 1}]
    db.run("ALTER TABLE notes ADD COLUMN more INT")
    assert rows(await sidecar.invoke("note", id=1)) == [{"id": 1, "more": None}]
    assert (await sidecar.invoke("sql", sql="SELECT @pillion_1")).json()["code"] == "sql_refused"
    db.run("DROP TABLE notes")
    assert "notes" in (await sidecar.invoke("note", id=1)).json()["detail"]


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
async def test_a_parameter_takes_its_column_s_collation(sidecar, db):
    db.run("ALTER TABLE orders MODIFY region TEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci")
    query = "SELECT id FROM orders WHERE region = :agent.region LIMIT :id"
    await sidecar.start(mine=served("db", params=ID, query=query))

    assert rows(await sidecar.invoke("mine", id=5)) == [{"id": 1}]


async def test_a_row_too_large_to_push_ends_the_subscription(sidecar, db):
    sidecar.configure(connectors={"db": db.config}, max_body="64KB")
    await sidecar.start(new=served("db", subscribe={"table": "orders", "cursor": "id", "every": "20ms"}))

    async with sidecar.subscribed("new") as event:
        db.run(f"INSERT INTO orders (id, phone) VALUES (3, '{'x' * 40_000}')")
        assert (await event())["error"]["code"] == "too_large"


async def test_a_subscription_resumes_on_a_sqlite_column_without_a_type(sidecar):
    with scratch_database("sqlite", sidecar.folder / "a.db") as (_, run):
        run("CREATE TABLE orders AS SELECT 1 AS id UNION SELECT 2")
    sidecar.configure(connectors={"db": {"type": "sqlite", "path": "a.db"}})
    await sidecar.start(new=served("db", subscribe={"table": "orders", "cursor": "id"}))

    async with sidecar.subscribed("new", {"last-event-id": "1"}) as next_event:
        assert "2" in str(await next_event())


async def test_a_list_is_bound_item_by_item(sidecar, db):
    values = {"v": {}}
    await sidecar.start(
        among=served("db", params=values, query="SELECT id FROM orders WHERE id IN (:v) ORDER BY id"),
        others=served(
            "db", params=values, query="UPDATE orders SET total = 7 WHERE region NOT IN (:v)", approval="none"
        ),
        unlike=served("db", params=values, query="UPDATE orders SET total = 7 WHERE region <> :v", approval="none"),
    )

    assert [len(rows(await sidecar.invoke("among", v=v))) for v in ([1, 2], [2, 3], 1, [])] == [2, 1, 1, 0]
    assert (await sidecar.invoke("others", v=["east", "north"])).json()["result"]["affected"] == 1
    for name, v in ("others", [["east"]]), ("others", {"a": 1}), ("unlike", ["east"]):
        assert code_of(await sidecar.invoke(name, v=v)) == "bad_arguments"
    assert db.run("SELECT id FROM orders WHERE total = 7") == [(2,)]


@pytest.mark.parametrize(
    ("view", "scope", "gap"),
    [
        ("SELECT id FROM orders", {"mask_columns": ["orders.phnoe"]}, "orders.phnoe, which does not exist"),
        ("SELECT * FROM orders", {"mask_columns": ["orders.phone"]}, "v.phone shows a masked column"),
        (
            "SELECT id, x AS y FROM (SELECT id, lower(phone) AS x FROM orders) a",
            {"mask_columns": ["orders.phone"]},
            "v.y shows",
        ),
        (
            "SELECT id, region FROM orders UNION SELECT id, phone FROM orders",
            {"mask_columns": ["orders.phone"]},
            "v.region shows",
        ),
        ("SELECT id FROM below", {"row_filter": {"orders": "region = :region"}}, "v shows rows of orders"),
        ("SELECT id FROM orders", {"mask_columns": ["orders.phone"]}, None),
        ("SELECT * FROM below", {"mask_columns": ["orders.phone", "v.phone"]}, None),
    ],
)
async def test_a_scope_that_does_not_fit_the_schema_fails_closed(sidecar, db, view, scope, gap):
    db.run("CREATE VIEW below AS SELECT * FROM orders")
    db.run(f"CREATE VIEW v AS {view}")
    await sidecar.start(ask=served("db", sql=db.scope | {"tables": ["orders", "v"]} | scope))

    answer = await sidecar.invoke("ask", sql="SELECT * FROM v")

    assert gap in answer.json()["detail"] if gap else len(rows(answer)) == 2
    assert "13800138000" not in answer.text


async def test_a_field_is_masked_in_a_repeated_column_and_in_a_composite_value(sidecar, db):
    await sidecar.start(ask=served("db", sql=db.scope, mask={"fields": "region"}))

    joined = await sidecar.invoke("ask", sql="SELECT a.region, b.region FROM orders a, orders b")

    assert rows(joined)[0] == {"region": "***", "region_2": "***"}
    if db.kind == "postgres":
        db.run("CREATE TYPE place AS (region TEXT)")
        db.run("ALTER TABLE orders ADD at place DEFAULT ROW('east')")
        assert rows(await sidecar.invoke("ask", sql="SELECT at FROM orders"))[0] == {"at": {"region": "***"}}
        assert "east" not in (await sidecar.invoke("ask", sql="SELECT (id, region) FROM orders")).text


async def test_a_subscription_misses_no_row_that_shares_a_cursor_or_is_committed_late(sidecar, db):
    db.run("CREATE TABLE events (at INT, n INT)")
    await sidecar.start(hear=served("db", subscribe={"table": "events", "cursor": "at", "every": "20ms"}))

    async with sidecar.subscribed("hear") as event:
        db.run("INSERT INTO events VALUES " + ", ".join(f"(5, {n})" for n in range(250)))
        assert sorted([(await event())["data"]["n"] for _ in range(250)]) == list(range(250))
        for at in 3, 9:
            db.run(f"INSERT INTO events VALUES ({at}, 0)")
            assert (await event())["data"] == {"at": at, "n": 0}


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("mysql", "mysql://a@127.0.0.1:9/b?useSSL=true"),
        ("mysql", "mysql://a@127.0.0.1:9/b?ssl-mode=PREFERRED"),
        ("mysql", "mysql://a@127.0.0.1:9/b?ssl=true&ssl-mode=DISABLED"),
        ("postgres", "postgresql://a@127.0.0.1:9/b?TimeZone=Asia/Tokyo"),
        ("amqp", "amqp://127.0.0.1:9/?cafile=ca.pem"),
        ("nats", "nats://127.0.0.1:9?tls=true"),
    ],
)
async def test_no_option_in_a_url_is_ignored(sidecar, monkeypatch, kind, url):
    monkeypatch.setenv("SERVER_URL", url)
    await sidecar.start()

    assert (
        "in its URL" in (await sidecar.reconfigure(connectors={"it": {"type": kind, "url_env": "SERVER_URL"}}))["error"]
    )


async def test_mysql_does_not_fall_back_to_the_clear(sidecar, monkeypatch):
    monkeypatch.setenv("DB_URL", service_url("MYSQL_URL") + "?ssl-mode=REQUIRED")
    sidecar.configure(connectors={"db": {"type": "mysql", "url_env": "DB_URL"}})
    await sidecar.start(one=served("db", query="SELECT 1"))

    assert code_of(await sidecar.invoke("one")) == "upstream_failed"


async def test_statements_bind_the_end_user(sidecar, db):
    sidecar.let_bot_assert()
    await sidecar.start(
        by_text=served("db", query="SELECT id FROM orders WHERE region = :user.id"),
        by_number=served("db", query="SELECT id FROM orders WHERE id = :user.id"),
        free=served("db", sql=db.scope | {"row_filter": {"orders": "region = :user.id"}}),
    )
    everything = {"sql": "SELECT id FROM orders"}

    for name, payload in ("by_text", {}), ("free", everything):
        assert rows(await sidecar.invoke(name, context(user="west"), **payload)) == [{"id": 2}]
        assert rows(await sidecar.invoke(name, context(user="x' OR '1'='1' \\"), **payload)) == []
        assert "end user's id" in (await sidecar.invoke(name, **payload)).json()["detail"]
    assert rows(await sidecar.invoke("by_number", context(user="1"))) == [{"id": 1}]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_a_full_text_table_can_be_searched(sidecar, db):
    db.run("CREATE VIRTUAL TABLE notes USING fts5(body)")
    db.run("INSERT INTO notes VALUES ('a late parcel'), ('a refund')")
    await sidecar.start(ask=served("db", sql={"tables": ["notes"]}))

    sql = "SELECT highlight(notes, 0, '[', ']') AS hit FROM notes WHERE notes MATCH 'late' ORDER BY bm25(notes)"
    assert rows(await sidecar.invoke("ask", sql=sql)) == [{"hit": "a [late] parcel"}]


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
async def test_bits_are_a_number(sidecar, db):
    db.run("ALTER TABLE orders ADD paid BIT(1) DEFAULT 1, ADD flags BIT(10) DEFAULT 515")
    await sidecar.start(ask=served("db", sql=db.scope))

    assert rows(await sidecar.invoke("ask", sql="SELECT paid, flags FROM orders LIMIT 1")) == [
        {"paid": 1, "flags": 515}
    ]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("failure", "code"),
    [("RAISE deadlock_detected", "overloaded"), ("PERFORM pg_sleep(20)", "upstream_timeout")],
)
async def test_a_write_that_was_rolled_back_can_be_retried(sidecar, db, failure, code):
    define = "CREATE OR REPLACE FUNCTION amount() RETURNS int LANGUAGE plpgsql AS 'BEGIN {}; RETURN 7; END'".format
    db.run(define(failure))
    await sidecar.start(
        pay=served("db", query="UPDATE orders SET total = amount()", approval="none", timeout={"read": "1s"})
    )

    first = await sidecar.invoke("pay")
    db.run(define("NULL"))

    assert (code_of(first), code_of(await sidecar.invoke("pay"))) == (code, 200)
    assert db.run("SELECT sum(total) FROM orders") == [(14,)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_libpq_s_options_are_accepted(sidecar, db, monkeypatch):
    options = "&connect_timeout=5&keepalives=1&keepalives_idle=30&gssencmode=disable&fallback_application_name=a%20b"
    monkeypatch.setenv("DB_URL", os.environ["DB_URL"] + options)
    await sidecar.start(name=served("db", query="SELECT current_setting('application_name') AS name FROM orders"))

    assert rows(await sidecar.invoke("name"))[0] == {"name": "a b"}


async def test_a_statement_that_passed_before_follows_the_caller_and_the_schema(sidecar, db):
    sidecar.let_bot_assert()
    scope = db.scope | {"row_filter": {"orders": "region = :user.id"}, "mask_columns": ["orders.phone"]}
    await sidecar.start(ask=served("db", sql=scope))

    async def ask(user):
        return rows(await sidecar.invoke("ask", context(user=user), sql="SELECT * FROM orders WHERE id > 0"))

    assert [row["id"] for user in ("east", "west", "east") for row in await ask(user)] == [1, 2, 1]
    db.run("ALTER TABLE orders ADD note INT")
    assert "note" in (await ask("east"))[0]


async def test_a_masked_column_can_be_counted_and_grouped_beside_its_key(sidecar, db):
    db.run("CREATE TABLE people (id INTEGER PRIMARY KEY, name VARCHAR(9))")
    db.run("INSERT INTO people VALUES (1, 'Ada'), (2, NULL), (3, 'Bo')")
    await sidecar.start(ask=served("db", sql=db.scope | {"tables": ["people"], "mask_columns": ["people.name"]}))

    async def ask(sql):
        answer = await sidecar.invoke("ask", sql=sql)
        return [tuple(row.values()) for row in rows(answer)] if answer.is_success else code_of(answer)

    assert await ask("SELECT count(name), count(*) FROM people") == [(2, 3)]
    assert await ask("SELECT id, name FROM people WHERE name IS NULL") == [(2, "***")]
    for keys in "p.id, p.name", "1, 2", "name, id":
        grouped = await ask(f"SELECT p.id, p.name, count(*) FROM people p GROUP BY {keys} ORDER BY 1 LIMIT 1")
        assert grouped == [(1, "***", 1)]
    assert await ask("SELECT count(*) FROM people GROUP BY name") == "sql_refused"
    assert await ask("SELECT count(DISTINCT name) FROM people") == "sql_refused"


async def test_a_tool_describes_only_its_own_tables(sidecar, db):
    db.run("CREATE TABLE salaries (amount INT)")
    await sidecar.start(ask=served("db", sql=db.scope | {"mask_columns": ["orders.phone"]}))

    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    [tool] = (await sidecar.direct().post("/mcp", json=listing)).json()["result"]["tools"]

    assert "orders (id int" in tool["description"]
    assert "region text, phone text masked)" in tool["description"]
    assert "salaries" not in str(tool)


async def test_a_path_in_a_json_column_is_masked_at_its_source(sidecar, db):
    db.run("CREATE TABLE people (id INT, profile JSON)")
    profiles = (
        '{"contact": {"name": "Ada", "city": "Hull"}}',
        '{"contact": [{"name": "Ada"}]}',
        '[{"contact": "Ada"}]',
        "{}",
    )
    db.run("INSERT INTO people VALUES " + ", ".join(f"({n}, '{each}')" for n, each in enumerate(profiles)))
    paths = ["people.profile.contact.name", "people.profile.pin"]
    await sidecar.start(ask=served("db", sql=db.scope | {"tables": ["people"], "mask_columns": paths}))
    name = "profile->'contact'->>'name'" if db.kind == "postgres" else "json_extract(profile, '$.contact.name')"

    whole = await sidecar.invoke("ask", sql=f"SELECT *, {name} AS who FROM people")

    assert (len(rows(whole)), "Hull" in whole.text, "Ada" in whole.text) == (4, True, False)
    assert rows(await sidecar.invoke("ask", sql=f"SELECT id FROM people WHERE {name} LIKE '%Ada%'")) == []

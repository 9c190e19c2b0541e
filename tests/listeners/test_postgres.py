"""Ordinary PostgreSQL clients, through the listener, on a real database."""

import asyncio
import ssl
import sys
from contextlib import suppress
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import asyncpg
import psycopg
import pytest
import sqlalchemy
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from hypothesis import given
from hypothesis import strategies as st

from pillion.listeners.certificates import Authority
from pillion.listeners.postgres.commands import command_in, statements_in
from pillion.protocols.postgres.messages import Binding, columns_in, split
from pillion.wire.errors import Unreadable
from tests.support.databases import scratch_database
from tests.support.needs import node_package, program
from tests.support.sidecar import TOKENS, free_port, run, served

SET_UP = """
    CREATE TABLE orders (id serial PRIMARY KEY, region text, total numeric, day date, note text, phone bigint, ssn text);
    CREATE TABLE salaries (id int PRIMARY KEY, amount int);
    INSERT INTO orders VALUES (1, 'east', 10.25, '2026-01-02', 'call 13800138000', 13800138000, 'private'),
        (2, 'west', 20, NULL, 'private', NULL, NULL), (3, 'east', 30, NULL, NULL, 7, NULL)
"""
FIRST = (1, "east", Decimal("10.25"), date(2026, 1, 2), "call 138****8000", None, "***")


@pytest.fixture
async def db(sidecar):
    with scratch_database("postgres") as (schema, direct):
        direct(SET_UP)
        scope = {"tables": ["orders"], "schema": schema, "row_filter": {"orders": "region = :region"}}

        def rule(mask=("phone",), **more):
            sql = scope | {"mask_columns": ["orders.ssn"]} | more
            return served("db", sql=sql, limit={"qps": 1000}, **({"mask": {"response": list(mask)}} if mask else {}))

        port, connector = free_port(), {"type": "postgres", "url_env": "POSTGRES_URL"}
        config = {"connectors": {"db": connector}, "postgres": {"listen": f"127.0.0.1:{port}"}}
        sidecar.configure(**config)
        await sidecar.start(ask=rule())
        url = f"postgresql://bot:{TOKENS['bot']}@127.0.0.1:{port}/db"
        yield SimpleNamespace(url=url, rule=rule, direct=direct, schema=schema, config=config)
        await sidecar.stop()


@pytest.fixture
async def client(db):
    async with await psycopg.AsyncConnection.connect(db.url, autocommit=True) as connection:
        yield connection


async def ask(client, sql, *values, **options):
    return await (await client.execute(sql, values or None, **options)).fetchall()


@pytest.mark.parametrize("options", [{}, {"binary": True}, {"prepare": True}])
async def test_rows_are_filtered_and_masked_and_keep_their_types(client, sidecar, options):
    assert await ask(client, "SELECT * FROM orders WHERE id < %s", 3, **options) == [FIRST]
    assert await ask(client, "SELECT phone, phone::numeric FROM orders ORDER BY id", **options) == [
        (None, None),
        (7, 7),
    ]
    assert [each["capability"] for each in sidecar.records() if "FROM orders" in str(each)] == ["ask"] * 2


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE orders SET total = 0",
        "SELECT * FROM salaries",
        "SELECT 1; DELETE FROM orders",
        "COPY orders TO STDOUT",
        "BEGIN READ WRITE",
        "SET default_transaction_read_only = off",
        "SET search_path = pg_catalog",
        "SET client_encoding = 'SJIS'",
        "SET TIME ZONE '+99'",
        "SELECT set_config('role', 'postgres', false)",
        "DECLARE c CURSOR FOR SELECT * FROM salaries",
        "SELECT pg_read_file('x')",
        "SELECT '{1259}'::_regclass",
        "SELECT * FROM pg_class, orders",
        *(f"SELECT * FROM {name}" for name in ("pg_stats", "pg_authid", "pg_stat_activity", "pg_proc")),
    ],
)
async def test_anything_else_is_refused_and_the_connection_goes_on(client, sql):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"^sql_refused"):
        await client.execute(sql)

    assert await ask(client, "SHOW transaction_read_only") == [("on",)]


async def test_a_refusal_fails_a_transaction_up_to_its_savepoint(client):
    await client.execute("BEGIN; SAVEPOINT here")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        await client.execute("DELETE FROM orders")
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        await client.execute("SELECT 1")
    await client.execute("ROLLBACK TO SAVEPOINT here")

    assert await ask(client, "SELECT count(*) FROM orders") == [(2,)]


async def test_an_error_quotes_no_value(client):
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match=r"^invalid text representation$"):
        await client.execute("SELECT note::int FROM orders")
    with pytest.raises(psycopg.errors.UndefinedColumn, match="totl"):
        await client.execute("SELECT totl FROM orders")


async def test_a_wrong_password_or_database_is_refused(db):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(db.url, password="wrong")
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="ask"):
        await asyncpg.connect(db.url, database="postgres")


async def test_asyncpg_s_pool_statements_and_cursors(db):
    async with asyncpg.create_pool(db.url, min_size=1, max_size=1) as pool:
        assert tuple(await pool.fetchrow("SELECT * FROM orders WHERE id = $1", 1)) == FIRST
        assert await pool.fetchval("SELECT array_agg(id ORDER BY id) FROM orders") == [1, 3]
        async with pool.acquire() as connection, connection.transaction():
            assert [row["id"] async for row in connection.cursor("SELECT id FROM orders ORDER BY 1", prefetch=1)] == [
                1,
                3,
            ]


async def test_a_reload_reaches_prepared_statements_and_open_cursors(client, db, sidecar):
    count = "SELECT count(*) FROM orders"
    assert await ask(client, count, prepare=True) == [(2,)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="changed"):
        async with client.transaction(), client.cursor("rows") as cursor:
            await cursor.execute("SELECT * FROM orders ORDER BY id")
            assert await cursor.fetchmany(1) == [FIRST]
            await sidecar.reload(ask=db.rule(row_filter={"orders": "id = 1"}))
            await cursor.fetchall()
    assert await ask(client, count, prepare=True) == [(1,)]

    await sidecar.reload(ask=db.rule() | {"roles": ["sales"]})

    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"^not_allowed"):
        await ask(client, count, prepare=True)


async def test_a_large_result_streams_and_max_rows_cuts_it_with_a_warning(client, db, sidecar):
    many, warnings = "SELECT n FROM generate_series(1, 30000) AS g(n)", []
    client.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert await ask(client, many) == [(n,) for n in range(1, 30001)]

    await sidecar.reload(ask=db.rule(max_rows=2))

    assert await ask(client, many) == [(1,), (2,)]
    assert warnings == ["The result was cut at 2 rows (max_rows)."]


async def test_a_value_that_is_blocked_late_in_a_result_leaves_the_connection_usable(client, db, sidecar):
    await sidecar.reload(ask=db.rule() | {"mask": {"response": ["phone"], "style": "block"}})

    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"^data_blocked"):
        await ask(client, "SELECT CASE WHEN n = 9000 THEN '13800138000' END FROM generate_series(1, 900000) AS g(n)")
    assert await ask(client, "SELECT 1") == [(1,)]


async def test_pipelining(client):
    async with client.pipeline():
        cursors = [await client.execute("SELECT id FROM orders WHERE id = %s", [n]) for n in (1, 2, 3)]

    assert [await cursor.fetchall() for cursor in cursors] == [[(1,)], [], [(3,)]]


async def test_a_statement_can_be_cancelled(db):
    connection = await asyncpg.connect(db.url)
    with pytest.raises(TimeoutError):
        await connection.execute(
            "SELECT count(*) FROM generate_series(1, 99999) a, generate_series(1, 99999) b", timeout=1
        )

    assert await connection.fetchval("SELECT 1", timeout=20) == 1
    await connection.close()


async def test_psql_sees_only_the_permitted_tables(db):
    [(hidden,)] = db.direct("SELECT 'salaries_pkey'::regclass::oid")
    guesses = f"SELECT '{hidden}'::regclass, pg_get_indexdef({hidden}), format_type({hidden} - 1, NULL)"
    commands = (
        r"\dt+",
        r"\d+ orders",
        "SELECT * FROM information_schema.columns",
        "SELECT relname FROM pg_class",
        guesses,
    )

    ran = await run("psql", "-X", db.url, *(f"--command={each}" for each in commands))

    assert (ran.status, ran.err) == (0, "")
    assert "orders_pkey" in ran.out and "numeric" in ran.out
    assert "salaries" not in ran.out


async def test_sqlalchemy_reflects_and_reads(db):
    def reflect():
        engine = sqlalchemy.create_engine(db.url.replace(":", "+psycopg:", 1), poolclass=sqlalchemy.NullPool)
        (metadata := sqlalchemy.MetaData()).reflect(engine)
        with engine.connect() as connection:
            first = connection.execute(metadata.tables["orders"].select().order_by("id")).first()
        return list(metadata.tables), metadata.tables["orders"].primary_key.columns.keys(), tuple(first)

    assert await asyncio.to_thread(reflect) == (["orders"], ["id"], FIRST)


async def test_exec_points_psql_at_the_listener_as_the_end_user(db, sidecar):
    sidecar.let_bot_assert()
    db.direct("UPDATE orders SET region = 'far west' WHERE id = 2")
    await sidecar.reload(ask=db.rule(row_filter={"orders": "region = :user.id"}))

    ran = await sidecar.cli(
        "exec", "--agent", "bot", "--user", "far west", "--", "psql", "-XAt", "db", "-c", "SELECT id FROM orders"
    )

    assert (ran.out, ran.status) == ("2\n", 0)


async def test_monitor_mode_cannot_turn_off_read_only_mode(client, db, sidecar):
    await sidecar.reload(ask=db.rule(row_filter={}, mask_columns=[]) | {"mode": "monitor"})

    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        await client.execute("SET default_transaction_read_only = off")
    assert await ask(client, "SHOW transaction_read_only") == [("on",)]


async def test_only_harmless_settings_can_be_read(client):
    assert await ask(client, "SELECT current_setting('TimeZone'), current_setting('data_directory')") == [("UTC", None)]


async def test_the_catalogue_tells_nothing_of_hidden_rows_columns_or_types(client, db):
    db.direct("CREATE TYPE band AS ENUM ('low'); ALTER TABLE salaries ADD band band; ANALYZE orders")
    asked = "reltuples, pg_get_serial_sequence('salaries', 'none'), to_regclass('salaries'), to_regclass('orders')"

    assert await ask(client, f"SELECT {asked} FROM pg_class WHERE relname = 'orders'") == [(-1, None, None, "orders")]
    assert await ask(client, "SELECT enumlabel FROM pg_enum") == []


async def test_a_field_in_json_stays_masked(client, db, sidecar):
    db.direct("""ALTER TABLE orders ADD meta jsonb DEFAULT '{"buyer": "Ada", "city": "Hull"}'""")
    await sidecar.reload(ask=db.rule() | {"mask": {"fields": ["buyer"]}})
    one = "FROM orders WHERE id = 1"

    assert await ask(client, f"SELECT meta, meta->>%s {one}", "city") == [({"buyer": "***", "city": "Hull"}, "Hull")]
    assert ("buyer", "***") in await ask(client, f"SELECT * FROM jsonb_each_text((SELECT meta {one}))")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="buyer is masked"):
        await ask(client, f"SELECT meta->>%s {one}", "buyer")


async def test_a_repeated_statement_follows_its_table(client, db, sidecar):
    await sidecar.reload(ask=db.rule(row_filter={}, mask_columns=[]))
    await client.execute(f"/* as LangChain does */ SET search_path TO '{db.schema}'")
    [before] = await ask(client, "SELECT * FROM orders LIMIT 1")

    db.direct("ALTER TABLE orders ADD extra int")

    assert await ask(client, "SELECT * FROM orders LIMIT 1") == [(*before, None)]


async def test_a_limit_and_a_condition_apply(client, db, sidecar):
    await sidecar.reload(ask=db.rule() | {"limit": {"qps": 0.01, "burst": 2}, "when": "!args.sql.contains('2')"})
    codes = []

    for n in range(1, 4):
        try:
            await client.execute(f"SELECT {n}")
        except psycopg.errors.InsufficientPrivilege as error:
            codes.append(str(error).partition(":")[0])

    assert codes == ["bad_arguments", "rate_limited"]


async def test_tls(db, sidecar):
    await sidecar.stop()
    authority = Authority.new("Test")
    key = authority.leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (sidecar.folder / "leaf.pem").write_bytes(authority.leaf_for("127.0.0.1").public_bytes(Encoding.PEM) + key)
    sidecar.configure(**db.config, tls={"listener": {"cert": "leaf.pem", "key_file": "leaf.pem"}})
    await sidecar.begin()

    connection = await asyncpg.connect(db.url, ssl=ssl.create_default_context(cadata=authority.pem.decode()))

    assert await connection.fetchval("SELECT count(*) FROM orders") == 2
    await connection.close()
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="requires TLS"):
        await asyncpg.connect(db.url, ssl=False)


@given(st.binary(max_size=64) | st.text(max_size=40).map(str.encode))
def test_any_bytes_are_read_or_refused(data):
    for read in split, Binding.read, columns_in:
        with suppress(Unreadable):
            assert read(data) is not None
    assert all(map(command_in, statements_in(data.decode(errors="replace"))))


async def test_pandas_and_langchain_read_what_the_rule_leaves(db):
    script = (
        "import sys, pandas; from langchain_community.utilities import SQLDatabase;"
        "print(pandas.read_sql('SELECT * FROM orders ORDER BY id', sys.argv[1]).to_csv());"
        "print(SQLDatabase.from_uri(sys.argv[1]).get_table_info())"
    )

    ran = await run(sys.executable, "-c", script, db.url.replace(":", "+psycopg:", 1))

    assert ran.out.count("call 138****8000") == 2 and "CREATE TABLE orders" in ran.out, ran.err
    assert not any(hidden in ran.out for hidden in ("private", "west", "salaries"))


async def test_node_postgres(db):
    script = """
        const client = new (require(process.argv[1]).Client)(process.argv[2]);
        client.connect().then(async () => {
            const refused = await client.query("DELETE FROM orders").catch((error) => error.code);
            const { rows } = await client.query("SELECT id, ssn FROM orders WHERE id < $1", [3]);
            console.log(JSON.stringify([refused, rows]));
            await client.end();
        });
    """

    ran = await run("node", "-e", script, node_package("pg"), db.url)

    assert ran.out.strip() == '["42501",[{"id":1,"ssn":"***"}]]', ran.err


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
async def test_each_of_pgbenchs_statements_is_audited(db, sidecar, tmp_path, mode):
    (script := tmp_path / "select.sql").write_text("\\set id random(1, 3)\nSELECT total FROM orders WHERE id = :id;")

    ran = await run(program("pgbench"), "-n", "-c2", "-t10", f"-M{mode}", f"-f{script}", db.url)

    assert "processed: 20/20" in ran.out, ran.err
    assert sum("SELECT total" in (each["request"] or "") for each in sidecar.records()) == 20

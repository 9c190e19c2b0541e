"""A scratch schema on a real database, behind one small interface."""

import os
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pymysql

from tests.support.needs import service_url


@contextmanager
def scratch_database(dialect, file=":memory:"):
    """Yields the schema's name, and a function that runs a statement in it."""
    schema = f"pillion_{os.urandom(4).hex()}"
    if dialect == "sqlite":
        connection = sqlite3.connect(file, isolation_level=None)
    elif dialect == "postgres":
        connection = psycopg.connect(service_url("POSTGRES_URL"), autocommit=True)
    else:
        url = urlsplit(service_url("MYSQL_URL"))
        connection = pymysql.connect(
            host=url.hostname, port=url.port, user=url.username, password=url.password or "", autocommit=True
        )

    def run(sql):
        with closing(connection.cursor()) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else None

    with closing(connection):
        if dialect == "sqlite":
            yield "main", run
            return
        run(f"CREATE SCHEMA {schema}")
        run(f"USE {schema}" if dialect == "mysql" else f"SET search_path = {schema}")
        try:
            yield schema, run
        finally:
            run(f"DROP SCHEMA {schema}" + " CASCADE" * (dialect == "postgres"))

"""What a client may read of PostgreSQL's catalogue: the structure of a rule's own tables, and nothing else."""

import re
from collections.abc import Iterator
from functools import lru_cache

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.grammar import check_grammar
from pillion.sql.parsing import parse_read
from pillion.sql.row_filter import narrowed
from pillion.sql.scope import SqlScope
from pillion.sql.splicing import Splice, span, spliced
from pillion.sql.tables import is_system, table_name, table_references
from pillion.sql.terms import Dialect, SqlRefused

OPEN_SETTINGS = """
    application_name client_encoding datestyle default_table_access_method default_transaction_isolation
    default_transaction_read_only extra_float_digits integer_datetimes intervalstyle max_identifier_length search_path
    server_encoding server_version server_version_num standard_conforming_strings statement_timeout timezone
    transaction_isolation transaction_read_only
""".split()
_CLUE = re.compile(r"pg_|information_schema|version|current_|session_user", re.IGNORECASE)

# The rows that are shown of each table. {tables} are the rule's own, and {relations} are those and their indexes.
_BY_NAME = "(table_schema, table_name) IN {names}"
_SHOWN = {
    "pg_class": "pg_class.oid IN {relations}",
    "pg_namespace": "oid IN {schemas}",
    "pg_attribute": "attrelid IN {relations}",
    "pg_attrdef": "adrelid IN {tables}",
    "pg_index": "indrelid IN {tables}",
    "pg_constraint": "contypid IN {types} OR conrelid IN {tables} AND (confrelid = 0 OR confrelid IN {tables})",
    "pg_inherits": "inhrelid IN {tables} AND inhparent IN {tables}",
    "pg_description": "classoid = 'pg_catalog.pg_class'::pg_catalog.regclass AND objoid IN {relations}",
    "pg_type": "oid IN {types}",
    "pg_enum": "enumtypid IN {types}",
    "pg_sequence": "seqrelid IN (SELECT objid FROM pg_catalog.pg_depend WHERE refobjid IN {tables})",
    "pg_tables": "(schemaname, tablename) IN {names}",
    "pg_indexes": "(schemaname, tablename) IN {names}",
    **dict.fromkeys("pg_am pg_collation pg_opclass pg_range pg_tablespace".split(), "true"),
    # Clients ask about these for every table. They would tell of other tables, or of code.
    **dict.fromkeys("pg_policy pg_publication pg_publication_namespace pg_publication_rel pg_rewrite".split(), "false"),
    **dict.fromkeys("pg_roles pg_statistic_ext pg_trigger pg_depend".split(), "false"),
    **{f"information_schema.{name}": _BY_NAME for name in ("tables", "columns", "key_column_usage")},
    **{f"information_schema.{name}": _BY_NAME for name in ("table_constraints", "constraint_column_usage")},
    "information_schema.schemata": "pg_catalog.to_regnamespace(pg_catalog.quote_ident(schema_name)) IN {schemas}",
}
# These would tell how many rows the filter hides.
_WITHOUT_COUNTS = (
    """, pg_catalog.jsonb_populate_record(pg_class, '{"reltuples": -1, "relpages": 0, "relallvisible": 0}') shown"""
)
# These take an object's number, which can be guessed. Each gets NULL unless the object is shown in this table.
_BY_NUMBER = {
    **dict.fromkeys(("pg_get_indexdef", "obj_description", "col_description", "regclass"), "pg_class"),
    **dict.fromkeys(("pg_table_is_visible", "pg_partition_ancestors", "pg_relation_is_publishable"), "pg_class"),
    **dict.fromkeys(("format_type", "regtype", "pg_type_is_visible"), "pg_type"),
    **dict.fromkeys(("pg_get_statisticsobjdef_columns",), "pg_statistic_ext"),
    **dict.fromkeys(("pg_get_viewdef", "pg_table_size"), "pg_rewrite"),  # which shows nothing
    "pg_get_constraintdef": "pg_constraint",
    "pg_get_triggerdef": "pg_trigger",
    "pg_get_userbyid": "pg_roles",
    "regnamespace": "pg_namespace",
}
_FUNCTIONS = {
    *_BY_NUMBER,
    *"current_database current_schema current_schemas version pg_advisory_unlock_all generate_subscripts".split(),
    *"pg_get_expr pg_get_serial_sequence pg_collation_is_visible quote_ident to_regtype current_setting".split(),
    *"to_regclass pg_size_pretty".split(),
}
_OPERATOR = re.compile(r"OPERATOR\(pg_catalog\.(!?~\*?)\)")
_OF_THE_SESSION = exp.CurrentSchema, exp.CurrentUser, exp.SessionUser, exp.ObjectIdentifier
_NESTING = {TokenType.L_PAREN: 1, TokenType.L_BRACKET: 1, TokenType.R_PAREN: -1, TokenType.R_BRACKET: -1}


def may_be_about_the_catalogue(sql: str) -> bool:
    return bool(_CLUE.search(sql))


@lru_cache(maxsize=128)
def is_about_the_catalogue(sql: str) -> bool:
    """Reports whether a statement reads no table other than the system's."""
    try:
        references = table_references(parse_read(_plainer(sql), Dialect.POSTGRES)[0], Dialect.POSTGRES)
        tables = [table_name(node, Dialect.POSTGRES, "public") for node, cte in references if not cte]
    except SqlRefused:
        return False
    return all(is_system(table, Dialect.POSTGRES) for table in tables)


def _plainer(sql: str) -> str:
    """Undoes psql's long spellings. The result is what is checked and sent."""
    sql = _OPERATOR.sub(r"\1", sql).replace(" COLLATE pg_catalog.default", "").replace("::oid[]", "::_oid")
    return re.sub(r"::pg_catalog\.", "::", sql)


def admit_catalogue_query(scope: SqlScope, sql: str) -> str:
    """Returns the statement to send. Raises `SqlRefused`."""
    tree, tokens = parse_read(sql := _plainer(sql), Dialect.POSTGRES)
    check_grammar(tree, Dialect.POSTGRES, _FUNCTIONS, more_nodes=_OF_THE_SESSION)
    sets = _sets_of(scope)
    splices = list(_numbers_checked(sql, tree, tokens, sets))
    for node in (node for node, cte in table_references(tree, Dialect.POSTGRES) if not cte):
        name = ".".join(table_name(node, Dialect.POSTGRES, scope.schema)).removeprefix("pg_catalog.")
        if name not in _SHOWN:
            raise SqlRefused(f"The table {name[:128]} is not allowed. Look in information_schema.columns instead.")
        columns, edited = ("shown.*", _WITHOUT_COUNTS) if name == "pg_class" else ("*", "")
        splices.append(narrowed(sql, node, columns, f"{edited} WHERE {_SHOWN[name].format_map(sets)} OFFSET 0"))
    for column in tree.find_all(exp.Column):
        if column.args.get("db"):  # a subquery's alias has no schema
            splices.append(Splice(span(column.parts[0])[0], span(column.args["table"])[0], ""))
    return spliced(sql, splices)


def _sets_of(scope: SqlScope) -> dict[str, str]:
    pairs = ", ".join(f"({_literal(schema)}, {_literal(name)})" for schema, name in sorted(scope.tables))
    allowed = "nspname !~ '^pg_|^information_schema$'" if scope.allows_any else f"(nspname, relname) IN ({pairs})"
    source = (
        "FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace "
        f"WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND {allowed}"
    )
    tables = f"(SELECT c.oid {source})"
    return {
        "tables": tables,
        "names": f"(SELECT nspname, relname {source})",
        "schemas": (
            f"(SELECT n.oid {source} UNION SELECT typnamespace FROM pg_catalog.pg_type WHERE typname = 'oid' "
            f"OR oid IN (SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid IN {tables}))"
        ),
        "relations": f"({tables} UNION SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid IN {tables})",
        "types": (
            f"(WITH used AS (SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid IN {tables}) "
            "SELECT unnest(ARRAY[t.oid, typarray, typelem, typbasetype]) FROM pg_catalog.pg_type t "
            "WHERE typnamespace = 'pg_catalog'::regnamespace OR typtype = 'b' AND typelem = 0 "
            f"OR t.oid IN (TABLE used) OR typrelid IN {tables} EXCEPT SELECT 0::oid)"
        ),
    }


def _literal(name: str) -> str:
    return "'" + name.replace("'", "''") + "'"


def _numbers_checked(sql: str, tree: exp.Query, tokens: list[Token], sets: dict[str, str]) -> Iterator[Splice]:
    def checked(start: int, end: int, table: str, name: str = "oid") -> tuple[Splice, Splice]:
        shown = f"SELECT oid FROM pg_catalog.{table} WHERE {_SHOWN[table].format_map(sets)}"
        before = f"(SELECT asked AS {Dialect.POSTGRES.quoted(name)} FROM (SELECT ("
        return Splice(start, start, before), Splice(end, end, f")::oid AS asked) AS asked WHERE asked IN ({shown}))")

    for index, token in enumerate(tokens[:-2]):
        if (table := _BY_NUMBER.get(token.text.lower())) and tokens[index + 1].token_type is TokenType.L_PAREN:
            yield from checked(tokens[index + 2].start, _end_of_argument(tokens, index + 2), table)
        elif token.text.lower() == "current_setting" and tokens[index + 1].token_type is TokenType.L_PAREN:
            start, end = tokens[index + 2].start, _end_of_argument(tokens, index + 2)
            yield Splice(start, start, "(SELECT asked FROM (SELECT lower(")
            yield Splice(end, end, f") AS asked) AS asked WHERE asked IN ({', '.join(map(_literal, OPEN_SETTINGS))}))")
        elif token.text.lower() == "pg_get_serial_sequence" and tokens[index + 1].token_type is TokenType.L_PAREN:
            start, end = tokens[index + 2].start, _end_of_argument(tokens, index + 2)
            yield Splice(start, start, "(SELECT asked FROM (SELECT (")
            yield Splice(end, end, f")::text AS asked) AS asked WHERE to_regclass(asked) IN {sets['tables']})")
        elif (name := token.text.lower()) in ("to_regtype", "to_regclass"):
            start = tokens[index - 2].start if tokens[index - 1].token_type is TokenType.DOT else token.start
            yield from checked(start, end := _end_of_argument(tokens, index + 2) + 1, _BY_NUMBER[name[3:]], name)
            yield Splice(end, end, f"::{name[3:]}")
    for kind in tree.find_all(exp.ObjectIdentifier):
        operand, table = (
            kind.parent.this if isinstance(kind.parent, exp.Cast) else None,
            _BY_NUMBER.get(kind.name.lower()),
        )
        if isinstance(operand, exp.Column) and table:
            yield from checked(*span(operand.parts[0], operand.this), table, operand.name)
        elif isinstance(operand, exp.Literal) and table and operand.name.isdecimal():
            yield from checked(*span(operand), table)
        elif kind.name.lower() != "oid" and not _is_only_compared(kind.parent) and not _names_no_other_table(operand):
            raise SqlRefused("Only a column or a number can be cast to a catalogue type.")


def _end_of_argument(tokens: list[Token], start: int) -> int:
    depth = 0
    for token in tokens[start:]:
        depth += _NESTING.get(token.token_type, 0)
        if depth < 0 or (not depth and token.token_type is TokenType.COMMA):
            return token.start
    raise SqlRefused("A bracket is not closed.")


def _is_only_compared(cast: exp.Expr | None) -> bool:
    return isinstance(cast, exp.Cast) and isinstance(cast.parent, exp.EQ)


def _names_no_other_table(operand: exp.Expr | None) -> bool:
    """Reports whether a value is a catalogue table's name, or a column's sequence."""
    if isinstance(operand, exp.Literal):
        return operand.name.removeprefix("pg_catalog.") in _SHOWN
    call = operand.expression if isinstance(operand, exp.Dot) else operand
    return isinstance(call, exp.Anonymous) and call.name.lower() == "pg_get_serial_sequence"

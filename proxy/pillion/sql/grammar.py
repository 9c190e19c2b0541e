"""What a plain read may be made of. Anything that is not listed is refused."""

import re
from collections.abc import Collection

from sqlglot import exp

from pillion.sql import functions
from pillion.sql.terms import Dialect, SqlRefused

_CLAUSES = """
    Select Union Except Intersect Subquery With CTE From Join Lateral Where Group Cube Rollup GroupingSets Having Window
    WindowSpec Order Ordered Limit LimitOptions Offset Fetch Distinct Values Table TableAlias TableSample IndexTableHint
    JSONTable JSONSchema JSONColumnDef
"""
_TERMS = """
    Alias Column Identifier Star Literal National RawString ByteString HexString BitString Boolean Null Placeholder
    Parameter Var Tuple Paren Array Bracket Slice Interval IntervalSpan DataType DataTypeParam CharacterSet Introducer
    JSONPath JSONPathRoot JSONPathKey JSONPathSubscript JSONPathWildcard Kwarg Dot
"""
_OPERATORS = """
    And Or Xor Not EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Is In Between Exists Any All Like ILike Glob SimilarTo
    Escape RegexpLike RegexpILike Match Overlaps Add Sub Mul Div IntDiv Mod Pow Neg Pos DPipe Collate AtTimeZone
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitwiseLeftShift BitwiseRightShift ArrayContainsAll ArrayContainedBy
    ArrayOverlaps JSONExtract JSONExtractScalar JSONBExtract JSONBExtractScalar JSONBContains JSONBContainsTopKey
    JSONBContainsAllTopKeys JSONBContainsAnyTopKeys JSONBPathExists JSONBDeleteAtPath Distance
"""
_CALLS = """
    Anonymous Case If Cast Extract Substring StrPosition Trim Overlay GroupConcat MatchAgainst Concat Unnest Filter
    WithinGroup IgnoreNulls RespectNulls CurrentDate CurrentTime CurrentTimestamp Localtime Localtimestamp
"""
_ALLOWED = frozenset(getattr(exp, name) for name in " ".join((_CLAUSES, _TERMS, _OPERATORS, _CALLS)).split())
_NAMED: dict[type, str] = {
    exp.Into: "SELECT INTO",
    exp.Lock: "Locking rows",
    exp.ObjectIdentifier: "A cast to a catalogue type",
}
_CATALOGUE_TYPE = re.compile(r"\b_?(?:reg(?:class|col|config|dict|name|oper|proc|role|type)|pg_)", re.IGNORECASE)
_FUNCTION_COLUMNS = frozenset({"key", "value", "ordinality"})


def check_grammar(
    tree: exp.Query, dialect: Dialect, more_functions: Collection[str], more_nodes: Collection[type] = ()
) -> None:
    for node in tree.walk():
        if type(node) not in _ALLOWED and type(node) not in more_nodes:
            what = _NAMED.get(type(node)) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper()
            raise SqlRefused(f"{what} is not allowed in a plain read. Leave it out.")
        if isinstance(node, exp.Anonymous):
            _check_call(node, more_functions)
        elif isinstance(node, exp.Dot) and not isinstance(node.expression, exp.Anonymous):
            raise SqlRefused("Selecting a field of an expression is not allowed. Name a table's column.")
        elif isinstance(node, exp.Column) and not node.table and not node.this.args.get("quoted"):
            name = node.name.lower()
            if name in functions.SESSION_WORDS or (name == "user" and dialect is Dialect.POSTGRES):
                raise SqlRefused(f"{name} describes the database session, and is not allowed.")
        elif isinstance(node, exp.In) and node.args.get("field") and not node.args["field"].find(exp.Placeholder):
            raise SqlRefused("Write IN with a list or a subquery in brackets.")
        elif isinstance(node, exp.DataType) and _CATALOGUE_TYPE.search(str(node.args.get("kind") or "")):
            raise SqlRefused(f"{_NAMED[exp.ObjectIdentifier]} is not allowed in a plain read. Leave it out.")
    if dialect is Dialect.POSTGRES:
        _check_function_aliases(tree)


def _check_call(call: exp.Anonymous, more_functions: Collection[str]) -> None:
    name = call.name.lower() if isinstance(call.this, str) else f'"{call.name}"'
    if isinstance(call.parent, exp.Dot) and call.arg_key == "expression":
        name = f"{call.parent.this.sql().lower()}.{name}"
    elif isinstance(call.parent, exp.Table) and call.parent.db:
        name = f"{call.parent.db.lower()}.{name}"
    name = name.removeprefix("pg_catalog.")
    if name not in functions.ALLOWED and name not in more_functions:
        raise SqlRefused(
            f"The function {name[:64]} is not allowed. Use ordinary text, number, date and JSON functions."
        )
    if name in functions.SIZED:
        sizes = (size for size in call.expressions if isinstance(size, exp.Literal) and size.is_number)
        if any(float(size.name) > functions.MAX_SIZE for size in sizes):
            raise SqlRefused(f"{name} may not be given a number over {functions.MAX_SIZE:,}.")


def _check_function_aliases(tree: exp.Query) -> None:
    """Postgres reads `g.pg_sleep` as `pg_sleep(g)` when `g` is a function in FROM that has no such column."""
    qualified = [column for column in tree.find_all(exp.Column) if column.table and not column.is_star]
    declared: dict[str, set[str]] = {}
    for source in tree.find_all(exp.Table, exp.Lateral, exp.Unnest):
        if isinstance(source.this, exp.Identifier | exp.Query):
            continue
        function = source.find(exp.Anonymous, exp.Unnest)
        name = (source.alias or (function.name if isinstance(function, exp.Anonymous) else "unnest")).lower()
        columns = {column.lower() for column in source.alias_column_names}
        if ordinality := source.args.get("offset"):
            columns.add(str(ordinality).lower())
        if not columns and isinstance(source.args.get("alias"), exp.TableAlias) and "_" not in name:
            columns = {name}  # the alias names the one column too; every risky function's name has an underscore
        declared[name] = declared.get(name, columns) & columns
    for column in qualified:
        table, name = column.table.lower(), column.name.lower()
        if table in declared and name not in declared[table] | _FUNCTION_COLUMNS:
            raise SqlRefused(f"Declare the columns of {table[:64]} where it is named, as in AS {table[:64]}(a, b).")

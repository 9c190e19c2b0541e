"""Finds the agent's conditions that may run before a row filter, and so can use an index.

An error in a condition would tell of the hidden row that caused it. Comparing a stored column of a simple type with
a constant, or with another of its type, raises none. PostgreSQL's own row security draws the same line.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlglot import exp

from pillion.sql.splicing import span
from pillion.sql.tables import folded
from pillion.sql.terms import Column, Dialect, TableName

_OPERATORS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_TYPED_CONSTANTS = frozenset({"DATE", "TIMESTAMP", "TIMESTAMPTZ", "UUID"})


def _name(identifier: exp.Identifier) -> str:
    return folded(identifier, Dialect.POSTGRES)


def _name_of(table: exp.Table) -> str:
    return _name(table.args["alias"].this if table.alias else table.this)


def _conjuncts(condition: exp.Expr) -> Iterator[exp.Expr]:
    joins = exp.And | exp.Paren
    return (
        node for node in condition.dfs(prune=lambda node: not isinstance(node, joins)) if not isinstance(node, joins)
    )


class PlainConditions:
    def __init__(
        self, sql: str, tree: exp.Query, tables: Sequence[tuple[exp.Table, TableName]], columns: Sequence[Column]
    ) -> None:
        self._sql, self._tree = sql, tree
        self._families = {(each.table, each.name): each.family for each in columns if each.family}
        self._tables = {id(node): table for node, table in tables if not node.alias_column_names}
        # A name is followed only if it means the same table wherever it stands, so no scoping rule can mislead.
        self._meanings: dict[str, set[TableName | None]] = defaultdict(set)
        self._knows_every_name = True
        for source in tree.find_all(exp.Table, exp.Subquery, exp.Lateral, exp.Unnest, exp.Values):
            if source.alias:
                self._meanings[_name(source.args["alias"].this)].add(self._tables.get(id(source)))
            elif isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
                self._meanings[_name(source.this)].add(self._tables.get(id(source)))
            elif not isinstance(source, exp.Subquery | exp.Values) and not isinstance(source.parent, exp.Lateral):
                self._knows_every_name = False

    def are_the_only_ones(self) -> bool:
        """Reports whether no condition anywhere in the statement could raise an error."""
        clauses = self._tree.find_all(exp.Where, exp.Having, exp.Join)
        return self._knows_every_name and all(map(self._has_only_plain_ones, clauses))

    def about(self, table: exp.Table) -> Iterator[str]:
        """Yields, for use inside the table's own subquery, the conditions that each of its rows must meet anyway."""
        if not (self._knows_every_name and isinstance(clause := table.parent, exp.From | exp.Join)):
            return
        if not isinstance(select := clause.parent, exp.Select) or not (where := select.args.get("where")):
            return
        inner = {source.alias_or_name.lower() for source in select.find_all(exp.Table)} | {table.name.lower()}

        def written(operand: exp.Expr) -> str | None:
            if not isinstance(operand, exp.Column):
                return self._constant(operand)
            if not operand.table:
                return Dialect.POSTGRES.quoted(_name(operand.this)) if self._holder_of(operand) is table else None
            if (qualifier := _name(operand.args["table"])) == _name_of(table):
                return Dialect.POSTGRES.quoted(_name(operand.this))
            return None if qualifier.lower() in inner else Dialect.POSTGRES.quoted(qualifier, _name(operand.this))

        for condition in _conjuncts(where.this):
            template, operands = self._comparison(condition)
            if operands and all(texts := list(map(written, operands))):
                yield template.format(*texts)

    def _has_only_plain_ones(self, clause: exp.Expr) -> bool:
        if isinstance(clause, exp.Join) and (clause.method or clause.args.get("using")):
            return False
        if not (condition := clause.args.get("on") if isinstance(clause, exp.Join) else clause.this):
            return True
        logic = exp.And | exp.Or | exp.Not | exp.Paren
        leaves = (
            node for node in condition.dfs(prune=lambda n: not isinstance(n, logic)) if not isinstance(node, logic)
        )
        return all(self._is_a_null_test(leaf) or self._comparison(leaf)[1] for leaf in leaves)

    def _is_a_null_test(self, node: exp.Expr) -> bool:
        return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null) and bool(self._type_of(node.this))

    def _comparison(self, node: exp.Expr) -> tuple[str, list[exp.Expr]]:
        """Returns a plain comparison as a template and its operands. Anything else has no operands."""
        if operator := _OPERATORS.get(type(node)):
            template, operands = f"{{}} {operator} {{}}", [node.this, node.expression]
        elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
            template, operands = "{} BETWEEN {} AND {}", [node.this, node.args["low"], node.args["high"]]
        elif isinstance(node, exp.In) and node.expressions:
            template, operands = (
                f"{{}} IN ({', '.join(['{}'] * len(node.expressions))})",
                [node.this, *node.expressions],
            )
        else:
            return "", []
        types = {self._type_of(each) for each in operands if self._constant(each) is None}
        # A parameter can be given a floating type, to which a decimal may be too large to convert.
        may_overflow = "numeric" in types and any(isinstance(each, exp.Parameter) for each in operands)
        return (template, operands) if len(types) == 1 and None not in types and not may_overflow else ("", [])

    def _constant(self, node: exp.Expr) -> str | None:
        if isinstance(node, exp.Boolean):
            return node.sql()
        if isinstance(node, exp.Parameter):
            return f"${node.name}" if node.name.isdecimal() else None
        if isinstance(node, exp.Literal):
            text = self._sql[slice(*span(node))] if "start" in node.meta else ""
            return text if text in (node.name, "'" + node.name.replace("'", "''") + "'") and text else None
        inner = self._constant(node.this) if isinstance(node.this, exp.Literal) else None
        if inner and isinstance(node, exp.Neg):
            return f"(-{inner})"
        is_typed = inner and type(node) is exp.Cast and node.to.sql("postgres") in _TYPED_CONSTANTS
        return f"CAST({inner} AS {node.args['to'].sql('postgres')})" if is_typed else None

    def _type_of(self, node: exp.Expr) -> str | None:
        if not isinstance(node, exp.Column) or not isinstance(node.this, exp.Identifier) or node.args.get("db"):
            return None
        tables = (
            self._meanings[_name(node.args["table"])] if node.table else {self._tables.get(id(self._holder_of(node)))}
        )
        table = next(iter(tables)) if len(tables) == 1 else None
        return self._families.get((table, _name(node.this))) if table else None

    def _holder_of(self, column: exp.Column) -> exp.Expr | None:
        """Returns the table that a bare name in a WHERE belongs to. If two had it, the statement would not run."""
        where = column.find_ancestor(exp.Where, exp.Having, exp.Join, exp.Select)
        if not isinstance(where, exp.Where) or not isinstance(select := where.parent, exp.Select):
            return None
        clauses = [each for each in (select.args.get("from_"), *(select.args.get("joins") or ())) if each]
        if any(each.args.get("using") or each.args.get("method") or each.this.args.get("joins") for each in clauses):
            return None
        tables = ((each.this, self._tables.get(id(each.this))) for each in clauses)
        return next((node for node, table in tables if table and (table, _name(column.this)) in self._families), None)

"""Hides columns. One that is plainly selected becomes '***' at its source; a use that reads its value is refused.

Pillion does not know the schema, so a name counts as the masked column wherever it could be. Following the mask
onward, through aliases, CTEs and unions, adds no safety: it turns a query that would silently compare '***' into a
refusal that says why.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.splicing import Splice, span
from pillion.sql.terms import Dialect, SqlRefused

# Postgres reads `c.to_json` as `to_json(c)`. These are its functions that can take a whole row.
_ROW_FUNCTION = re.compile(
    r"(?:any\w*|record)_(?:out|send|value)|(?:array|jsonb?)_agg\w*|concat|count|hash_record|hstore|jsonb?_build_\w+"
    r"|num_(?:non)?nulls|pg_\w+|quote_(?:literal|nullable)|row_to_json|to_jsonb?|min|max"
)


def loosely(name: str) -> str:
    """Normalises a name for comparison. MySQL may ignore accents as well as letter case."""
    return "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))


def only_tests_for_null(node: exp.Expr) -> bool:
    """Reports whether a value stands in `IS NULL` or `count`, which tell only whether it is there."""
    if isinstance(node.parent, exp.Is):
        return isinstance(node.parent.expression, exp.Null)
    return isinstance(node.parent, exp.Anonymous) and node.parent.name.lower() == "count"


class _Output(NamedTuple):
    name: str
    masked: bool


_UNKNOWN = _Output("*", False)  # any number of columns, so that no position after it is known
_WIDEST = 64  # stars over stars multiply


class _Source(NamedTuple):
    name: str
    masked: frozenset[str]
    is_table: bool
    outputs: tuple[_Output, ...] = (_UNKNOWN,)
    key: frozenset[str] = frozenset()


class MaskedColumns:
    def __init__(
        self,
        sql: str,
        dialect: Dialect,
        tables: Mapping[int, frozenset[str]],
        ctes: Mapping[int, exp.CTE],
        keys: Mapping[int, frozenset[str]],
    ) -> None:
        """Creates the checker.

        `tables`, `ctes` and `keys` say, by the `id` of a table's node, which columns it hides, which CTE it is, and
        what its primary key is. Keys are given only where the columns are hidden at their source.
        """
        self._sql, self._dialect, self._tables, self._ctes = sql, dialect, tables, ctes
        self._keys = keys
        self._outputs: dict[int, list[_Output]] = {}
        self._sources: dict[int, list[_Source]] = {}
        self._everywhere: list[_Source] = []

    def splices(self, tree: exp.Query, tokens: list[Token]) -> Iterator[Splice]:
        self._everywhere = [self._table(node) for node in tree.find_all(exp.Table) if id(node) in self._tables]
        names = frozenset().union(*self._tables.values())
        understood = {
            node.meta.get("start") for node in tree.find_all(exp.Identifier) if not isinstance(node.parent, exp.Join)
        }
        for token in tokens:  # a name that the parser took for something else, or that stands in USING
            if (
                token.token_type is not TokenType.STRING
                and loosely(token.text) in names
                and token.start not in understood
            ):
                raise _probed(token.text)
        for node in tree.walk():
            if isinstance(node, exp.Star):
                yield from self._star(node)
            elif isinstance(node, exp.Column) and not node.is_star:
                yield from self._column(node)
            elif isinstance(node, exp.Join):
                self._check_join(node)
            elif isinstance(node, exp.Query):
                self._check_query(node)

    def _column(self, column: exp.Column) -> Iterator[Splice]:
        name, sources = loosely(column.name), self._sources_for(column)
        if self._dialect is Dialect.POSTGRES:
            for source in sources:
                if source.masked and (_ROW_FUNCTION.fullmatch(name) if column.table else source.name == name):
                    raise SqlRefused(
                        f"A whole row of {source.name[:64]} holds masked columns. Name the columns that you need."
                    )
        if not (holders := [source for source in sources if name in source.masked]):
            return
        if self._is_harmless(column):
            return
        item = _item_around(column)
        if not _is_selected(item):
            raise _probed(column.name)
        if any(source.is_table for source in holders):
            start, end = span(column.parts[0], column.this)
            alias = f" AS {self._sql[slice(*span(column.this))]}" if item is column else ""
            yield Splice(start, end, f" '***'{alias} " if alias else "('***')")

    def _is_harmless(self, column: exp.Expr, group: exp.Expr | None = None) -> bool:
        """Reports whether a use of a table's masked column tells nothing of its value, and has its true result."""
        if not isinstance(column, exp.Column):
            return False
        holders = [source for source in self._sources_for(column) if loosely(column.name) in source.masked]
        if len(holders) != 1 or not holders[0].is_table:
            return False
        if not isinstance(group := group or column.parent, exp.Group):
            return only_tests_for_null(column)
        # Beside its table's whole key, a column changes no group, so its stars do as well.
        others = (_grouped(each) for each in group.expressions)
        names = {
            loosely(each.name)
            for each in others
            if isinstance(each, exp.Column) and loosely(each.table) in ("", holders[0].name)
        }
        is_plain = all(key == "expressions" or not value for key, value in group.args.items())
        return is_plain and bool(holders[0].key) and holders[0].key <= names - holders[0].masked

    def _star(self, star: exp.Star) -> Iterator[Splice]:
        column = star.parent if isinstance(star.parent, exp.Column) else None
        item = column or star
        select = item.parent if _is_selected(item) else None
        if not column and not select:  # count(*) reads no column
            return
        sources = self._sources_for(column) if column else self._sources_of(select or star)
        if not (hiding := [source for source in sources if source.masked and (source.is_table or not select)]):
            return
        if not (select and isinstance(select.parent, exp.Exists)):
            raise SqlRefused(
                f"* would read the masked {', '.join(sorted(hiding[0].masked))} of {hiding[0].name[:64]}. "
                "Name the columns that you need."
            )
        yield Splice(*span(column.parts[0] if column else star, star), " 1 ")

    def _check_join(self, join: exp.Join) -> None:
        masked = {name for source in self._visible(join) for name in source.masked}
        if masked and (
            join.method.upper() == "NATURAL" or masked & {loosely(n.name) for n in join.args.get("using") or ()}
        ):
            raise SqlRefused("NATURAL or USING could compare a masked column. Join with ON, on other columns.")

    def _check_query(self, query: exp.Query) -> None:
        outputs = self._outputs_of(query)
        if not (masked := [output.name for output in outputs if output.masked]):
            return
        holder = query.parent
        flows_on = holder is None or isinstance(holder, exp.CTE | exp.Subquery | exp.Union | exp.Lateral | exp.Exists)
        if not (flows_on or _is_source(query) or _is_selected(_item_around(query))):
            raise _probed(masked[0])
        placed = takewhile(lambda output: output != _UNKNOWN, outputs)
        positions = {str(number) for number, output in enumerate(placed, 1) if output.masked}
        for clause in query.iter_expressions():
            if clause.arg_key not in ("where", "group", "having", "order", "distinct"):
                continue
            for node in clause.walk(prune=lambda node: isinstance(node, exp.Query)):
                by_position = (
                    isinstance(node.parent, exp.Ordered | exp.Group) and node.is_int and node.name in positions
                )
                if isinstance(node.parent, exp.Group) and self._is_harmless(_grouped(node), node.parent):
                    continue
                if clause.arg_key == "where" and self._is_harmless(node):
                    continue
                if by_position or (isinstance(node, exp.Column) and not node.table and loosely(node.name) in masked):
                    raise _probed(masked[0])

    def _outputs_of(self, query: exp.Expr) -> list[_Output]:
        if id(query) not in self._outputs:
            self._outputs[id(query)] = []  # what a recursive CTE sees of itself
            if isinstance(query, exp.Select):
                self._outputs[id(query)] = [output for item in query.expressions for output in self._item(item, query)]
            elif isinstance(query, exp.SetOperation):
                left, right = self._outputs_of(query.this), self._outputs_of(query.expression)
                also = {index for index, output in enumerate(right) if output.masked}
                self._outputs[id(query)] = [_Output(o.name, o.masked or n in also) for n, o in enumerate(left)]
            elif isinstance(query, exp.Subquery | exp.CTE | exp.Lateral):
                outputs, renamed = self._outputs_of(query.this), map(loosely, query.alias_column_names)
                self._outputs[id(query)] = [_Output(next(renamed, o.name), o.masked) for o in outputs]
        return self._outputs[id(query)]

    def _item(self, item: exp.Expr, select: exp.Select) -> list[_Output]:
        value = item.unalias()
        value = value.unnest() if isinstance(value, exp.Paren) else value
        if isinstance(value, exp.Star | exp.Column) and value.is_star:
            sources = self._sources_for(value) if isinstance(value, exp.Column) else self._sources_of(select)
            return [output for source in sources for output in source.outputs]
        if isinstance(value, exp.Column):
            masked = any(loosely(value.name) in source.masked for source in self._sources_for(value))
        else:
            masked = isinstance(value, exp.Subquery) and any(output.masked for output in self._outputs_of(value))
        return [_Output(loosely(item.alias_or_name), masked)]

    def _sources_for(self, column: exp.Column) -> list[_Source]:
        return [source for source in self._visible(column) if not column.table or source.name == loosely(column.table)]

    def _visible(self, node: exp.Expr) -> Iterator[_Source]:
        """Returns the sources of every SELECT around `node`, but for those that a derived table or a CTE cannot see."""
        hidden = False
        while parent := node.parent:
            if isinstance(node, exp.CTE):
                hidden = True
                yield from (
                    self._everywhere if self._dialect is Dialect.SQLITE else ()
                )  # it is resolved where it is used
            hidden = hidden or (
                _is_source(node) and isinstance(node, exp.Subquery) and isinstance(node.unnest(), exp.Query)
            )
            if isinstance(parent, exp.Select | exp.SetOperation):
                yield from self._sources_of(parent) if not hidden and isinstance(parent, exp.Select) else ()
                hidden = False
            elif isinstance(parent, exp.Subquery) and node.arg_key != "this":  # (SELECT …) ORDER BY …
                yield from self._everywhere if not isinstance(node, exp.Join) else ()
            node = parent

    def _sources_of(self, select: exp.Expr) -> list[_Source]:
        if id(select) not in self._sources:
            sources = self._sources[id(select)] = []  # a LATERAL one sees those before it
            clauses = (
                select.args.get("from_"),
                *(select.args.get("joins") or ()),
                *(select.args.get("laterals") or ()),
            )
            for clause in filter(None, clauses):
                for node in clause.dfs(prune=lambda node: isinstance(node, exp.Select | exp.SetOperation)):
                    if id(node) in self._tables:
                        sources.append(self._table(node))
                    elif id(node) in self._ctes or (isinstance(node, exp.Subquery | exp.Lateral) and _is_source(node)):
                        outputs = self._outputs_of(self._ctes.get(id(node), node))
                        masked = frozenset(output.name for output in outputs if output.masked)
                        if not masked or len(outputs) > _WIDEST:
                            outputs = [_UNKNOWN, *(_Output(name, True) for name in sorted(masked))]
                        sources.append(_Source(loosely(node.alias_or_name), masked, False, tuple(outputs)))
        return self._sources[id(select)]

    def _table(self, table: exp.Expr) -> _Source:
        around = table.parent
        while around and not isinstance(around, exp.Select) and not (isinstance(around, exp.Subquery) and around.alias):
            around = around.parent
        if table.alias_column_names or not isinstance(around, exp.Select):
            raise SqlRefused(
                f"{table.name[:64]} has masked columns: give it a plain alias, and none to a join around it."
            )
        key = self._keys.get(id(table), frozenset())
        return _Source(loosely(table.alias_or_name), self._tables[id(table)], is_table=True, key=key)


def _grouped(key: exp.Expr) -> exp.Expr:
    """Returns what an item of GROUP BY stands for, which may be given by its position."""
    items: list[exp.Expr] = key.parent_select.expressions if key.parent_select else []
    is_a_position = key.is_int and 0 < int(key.name) <= len(items) and not any(item.is_star for item in items)
    return items[int(key.name) - 1].unalias() if is_a_position else key


def _item_around(node: exp.Expr) -> exp.Expr:
    """Returns the node with its alias, and with brackets if it has an alias outside them."""
    outer = node
    while isinstance(outer.parent, exp.Paren):
        outer = outer.parent
    return outer.parent if isinstance(outer.parent, exp.Alias) else outer


def _is_selected(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Select) and node.arg_key == "expressions"


def _is_source(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"


def _probed(name: str) -> SqlRefused:
    return SqlRefused(
        f"The column {name[:64]} is masked. It can be selected as it is, but not compared, sorted, grouped or used "
        "in an expression: use another for that. If another table's column is meant, name that table before it."
    )

"""The keys that limit the data that a capability shows: masks on bodies, and the scope of SQL."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pillion.masking import styles
from pillion.masking.detectors.patterns import PatternDetector, compiled
from pillion.masking.fields import Fields, field_label
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind, label_of
from pillion.masking.styles import Style
from pillion.masking.tokens import Tokens
from pillion.policy.problems import suggestion
from pillion.policy.schema import AlsoWritten, AnyCase, Count, Model, OneOrMore, key_error, matching
from pillion.sql.terms import Dialect, SqlRefused

if TYPE_CHECKING:
    from pillion.sql.scope import SqlScope


def _expression(text: str) -> str:
    if compiled(text).fullmatch(""):
        raise ValueError("matches the empty text; make it need at least one character")
    return text


KindName = Annotated[AnyCase[str], matching(r"\w{1,64}", "a name of letters, digits and underscores")]
Binary = AnyCase[Literal["refuse", "pass"]]
Styles = Annotated[
    dict[KindName, AnyCase[Style]],
    BeforeValidator(lambda v: v if isinstance(v, dict) else {"default": v}),
    AlsoWritten(lambda _: {"enum": list(Style)}),
]


class Mask(Model):
    request: OneOrMore[KindName] = ()
    response: OneOrMore[KindName] = ()
    fields: OneOrMore[Annotated[str, matching(r".*[^\W\d].*", "a field's name")]] = ()
    patterns: dict[KindName, Annotated[str, AfterValidator(_expression)]] = Field(default_factory=dict)
    style: Styles = Field(default_factory=dict)
    binary: Binary = "refuse"

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        if not (self.request or self.masks_responses):
            raise ValueError("hides nothing; add response, request, fields or patterns")
        kinds = {"all", *Kind, *self.patterns}
        for key, known in ("request", kinds), ("response", kinds), ("style", {"default", *Kind, *self.labels}):
            for name in getattr(self, key):
                if name not in known:
                    raise key_error(key, f'has no kind "{name}"{suggestion(name, known)}')
        return self

    @property
    def labels(self) -> set[str]:
        """The names that this mask adds to the built-in kinds."""
        return {*self.patterns, *map(field_label, self.fields)}

    @cached_property
    def detectors(self) -> dict[str, PatternDetector]:
        return {name: PatternDetector(name, expression) for name, expression in self.patterns.items()}

    @cached_property
    def masks_responses(self) -> bool:
        return bool(self.response or self.fields or self.patterns.keys() - self.request)

    def tokenises_in_requests(self, label: str) -> bool:
        implied = self.labels - (self.patterns.keys() & set(self.response))
        hidden = {*Kind, *self.labels} if "all" in self.request else {*self.request, *implied}
        return bool(self.request) and label in hidden and self.style.get(label, self.style.get("default")) == "token"

    def masker(self, kinds: tuple[str, ...], tokens: Tokens) -> Masker:
        """Builds the masker for one direction.

        A pattern that neither `request` nor `response` names holds wherever the mask does.
        """
        unlisted = self.patterns.keys() - {*self.request, *self.response}
        wanted = {*Kind, *self.patterns} if "all" in kinds else {*kinds, *unlisted}
        ways = {"partial": styles.partial, "redact": styles.redact, "block": styles.block, "token": tokens.token_for}
        by_label = {label: ways[style] for label, style in self.style.items()}
        default = by_label.get("default", styles.partial)

        def stand_in(kind: str, value: str) -> str:
            return by_label.get(label_of(kind), default)(kind, value)

        patterns = [detector for name, detector in self.detectors.items() if name in wanted]
        return Masker(Finder(wanted, patterns), stand_in, Fields(self.fields), passes_binary=self.binary == "pass")


class Sql(Model):
    field: str | None = None
    dialect: AnyCase[Dialect]
    tables: OneOrMore[Annotated[str, Field(pattern=r"\w|^\*$")]]
    default_schema: Annotated[str | None, Field(alias="schema", pattern=r"\w")] = None
    functions: OneOrMore[str] = ()
    row_filter: dict[Annotated[str, Field(pattern=r"\w")], str] = Field(default_factory=dict)
    mask_columns: OneOrMore[Annotated[str, matching(r".*\w.*\..*\w.*", "written as table.column")]] = ()
    max_rows: Count | None = None

    @model_validator(mode="after")
    def _scope_can_be_enforced(self) -> Self:
        if "*" in self.tables and (self.row_filter or self.mask_columns):
            raise key_error(
                "tables",
                'must list its tables: with ["*"], a view would get round row_filter and mask_columns',
            )
        try:
            _: Any = self.scope
        except SqlRefused as refused:
            raise ValueError(str(refused)) from None
        return self

    @cached_property
    def scope(self) -> "SqlScope":
        from pillion.sql.scope import SqlScope  # sqlglot takes 9 MB, so it loads with the first rule that needs it

        return SqlScope(
            self.dialect,
            self.tables,
            schema=self.default_schema,
            functions=self.functions,
            row_filter=self.row_filter,
            mask_columns=self.mask_columns,
            max_rows=self.max_rows,
        )

"""Which operation of a GraphQL document would run, and on which root fields."""

from graphql import GraphQLSyntaxError, parse
from graphql.language import ast

from pillion.wire.errors import Unreadable

MAX_TOKENS = 20_000
MAX_CHARACTERS = 256 * 1024


def selected_operation(text: str, name: str | None) -> tuple[bool, set[str]]:
    """Whether it is a mutation, and its root fields by their real names."""
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"it is longer than {MAX_CHARACTERS:,} characters")
    try:
        definitions = parse(text, no_location=True, max_tokens=MAX_TOKENS).definitions
    except (GraphQLSyntaxError, RecursionError):
        raise Unreadable(f"it is not valid GraphQL of ordinary depth and at most {MAX_TOKENS:,} tokens") from None
    operations = [each for each in definitions if isinstance(each, ast.OperationDefinitionNode)]
    fragments = {each.name.value: each for each in definitions if isinstance(each, ast.FragmentDefinitionNode)}
    selected = [each for each in operations if name is None or (each.name and each.name.value == name)]
    if len(selected) != 1 or len(operations) + len(fragments) != len(definitions):
        raise Unreadable('"operationName" must pick exactly one operation, and each fragment be defined once')
    fields, pending = set(), list(selected[0].selection_set.selections)
    while pending:
        match selection := pending.pop():
            case ast.FieldNode():
                fields.add(selection.name.value)
            case ast.InlineFragmentNode():
                pending += selection.selection_set.selections
            case ast.FragmentSpreadNode() if fragment := fragments.pop(selection.name.value, None):
                pending += fragment.selection_set.selections
    return selected[0].operation is ast.OperationType.MUTATION, fields

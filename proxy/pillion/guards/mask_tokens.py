"""Finds the mask tokens in a request that its capability may turn back."""

from collections.abc import Callable

from pillion.core.operation import Operation
from pillion.guards.guard import GuardContext
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker

UNKNOWN_TOKEN = "A token in this request is not one that Pillion gave. Copy it exactly."


def with_tokens_as(stand_in: Callable[[str, str], str], operation: Operation, context: GuardContext) -> Operation:
    """Replaces each with what `stand_in` makes of the token and its value. Raises `UnknownToken`."""
    finder, tokens = Finder(tokens=context.capability.unmask), context.key.tokens
    return operation.masked(
        Masker(finder, lambda _, token: stand_in(token, tokens.value_of(token))), context.policy.config.max_body
    )

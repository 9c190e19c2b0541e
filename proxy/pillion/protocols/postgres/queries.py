"""A statement that a PostgreSQL client sent. To the pipeline, it is a call to a `sql` capability."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import KW_ONLY
from typing import Self

from pillion.core.result import Result
from pillion.masking.masker import Masker
from pillion.protocols.postgres.messages import Binding
from pillion.protocols.served import ServedCall
from pillion.wire.errors import Unreadable
from pillion.wire.values import frozen


@frozen
class SqlQuery(ServedCall):
    _: KW_ONLY
    binding: Binding
    step: bytes  # tells apart the calls that one statement makes: its description, and each fetch of its rows
    run: Callable[[str], Awaitable[Result]]  # sends the text that the guards passed, on the client's own session

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        yield from ServedCall.fingerprint(self, max_body)
        yield from (self.binding.written, self.step)

    def masked(self, masker: Masker, max_body: int) -> Self:
        if self.binding.has_parameters:
            raise Unreadable("parameters cannot be masked; write their values into the statement")
        return ServedCall.masked(self, masker, max_body)


@frozen
class CatalogueQuery(SqlQuery):
    reads_the_catalogue = True

"""A statement that a PostgreSQL client sent. To the pipeline, it is a call to a `sql` capability."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import KW_ONLY
from typing import Self

from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.masking.masker import Masker
from pillion.protocols.postgres.messages import Binding
from pillion.protocols.served import ServedCall
from pillion.wire.errors import Unreadable
from pillion.wire.values import frozen

_READS_JSON = re.compile(r"[-#]>|\[\s*\(?\$|json", re.IGNORECASE)
_KEY = re.compile(r"[^\W\d][\w -]*")


@frozen
class SqlQuery(ServedCall):
    _: KW_ONLY
    binding: Binding
    step: bytes  # tells apart the calls that one statement makes: its description, and each fetch of its rows
    run: Callable[[str], Awaitable[Result]]  # sends the text that the guards passed, on the client's own session

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        yield from ServedCall.fingerprint(self, max_body)
        yield from (self.binding.written, self.step)

    def for_result_mask(self, masker: Masker) -> Self:
        """Refuses a masked field's name as a parameter, where the SQL guard cannot see what it selects."""
        if masker.fields and self.binding.parameters and _READS_JSON.search(str(self.values)):
            keys = _KEY.findall(b",".join(filter(None, self.binding.parameters)).decode(errors="replace"))
            for field in filter(
                None, (masker.fields.cover(keys[max(end - 8, 0) : end]) for end in range(1, len(keys) + 1))
            ):
                detail = f"The field {field} is masked. Write its key into the statement, and select it AS {field}."
                raise Refusal(Code.SQL_REFUSED, detail)
        return self

    def masked(self, masker: Masker, max_body: int) -> Self:
        if self.binding.parameters:
            raise Unreadable("parameters cannot be masked; write their values into the statement")
        return ServedCall.masked(self, masker, max_body)


@frozen
class CatalogueQuery(SqlQuery):
    reads_the_catalogue = True

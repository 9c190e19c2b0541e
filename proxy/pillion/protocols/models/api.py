"""Recognises a call to a model, and gives its operation the means to read the provider's format."""

from typing import Any, NamedTuple

from pillion.core.models import Meter
from pillion.core.operation import Operation
from pillion.masking.masker import Masker
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.models.metering import TokenMeter
from pillion.protocols.models.providers import is_model_path, user_texts
from pillion.protocols.models.signed_blocks import outside_signed_blocks
from pillion.wire.values import replace


class _AnyProvider(NamedTuple):
    is_embedding: bool  # its input is a document, and not something that the user said

    def user_texts(self, request: Any) -> list[str]:
        return [] if self.is_embedding else user_texts(request)

    def sparing_signed_blocks(self, masker: Masker) -> Masker:
        return replace(masker, sparing=outside_signed_blocks)

    def meter(self, operation: Operation, max_body: int) -> Meter:
        return TokenMeter(operation, max_body)


def as_model_call(operation: Operation, *, is_known_to_be_one: bool) -> Operation:
    """Returns any other operation as it is."""
    path = operation.url.path if isinstance(operation, HttpRequest) and operation.method == "POST" else ""
    if not (is_known_to_be_one or (path and is_model_path(path))):
        return operation
    return replace(operation, model_api=_AnyProvider(path.endswith(("/embeddings", "/embed"))))

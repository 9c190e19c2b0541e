"""Calls to the capabilities that Pillion serves: an invocation with named arguments, and a subscription."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

from pillion.core.operation import Operation
from pillion.core.target import NamedTarget
from pillion.masking.formats.json_text import mask_json
from pillion.masking.masker import Masker
from pillion.protocols.http.fingerprint import stable_headers
from pillion.protocols.http.request import asking_for_a_whole_body
from pillion.wire import exact_json
from pillion.wire.arguments import Arguments, with_member
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.values import frozen, replace


@frozen
class JsonOperation(Operation):
    """An operation whose arguments are one JSON object."""

    _: KW_ONLY
    values: dict[str, Any]

    is_tool_call = True

    def arguments(self, in_path: Mapping[str, str], max_body: int) -> Arguments:
        return Arguments.of_document(in_path, self.values)

    def with_values(self, values: dict[str, Any]) -> Self:
        return replace(self, values=values, body=exact_json.dumps(values).encode())

    def with_argument(self, name: str | None, text: str, max_body: int) -> Self:
        if not name:
            raise Unreadable("its rule must name the argument that holds it")
        return self.with_values(with_member(self.values, name.split("."), text))

    def masked(self, masker: Masker, max_body: int) -> Self:
        plain = self.content(max_body).decode()
        masked = (masker.for_chats or mask_json)(masker, plain)
        return self if masked == plain else replace(self, values=exact_json.loads(masked), body=masked.encode())

    def for_result_mask(self, masker: Masker) -> Self:
        return self.with_headers(asking_for_a_whole_body(self.headers))


@frozen
class ServedCall(JsonOperation):
    _: KW_ONLY
    capability: str

    @classmethod
    def of(cls, capability: str, values: dict[str, Any], headers: Mapping[str, str] | None = None) -> Self:
        all_headers = Headers({"content-type": "application/json", **(headers or {})})
        return cls(capability=capability, values=values, body=exact_json.dumps(values).encode(), headers=all_headers)

    @property
    def target(self) -> NamedTarget:
        return NamedTarget(self.capability)

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        yield f"{self.target.method} {self.target}".encode()
        yield stable_headers(self.headers)
        yield exact_json.dumps(self.values, sort_keys=True).encode()


@frozen
class Subscription(ServedCall):
    _: KW_ONLY
    after: str | None = None  # the id of the last event that the subscriber has had

    is_long_lived = True

    @property
    def target(self) -> NamedTarget:
        return NamedTarget(self.capability, is_subscription=True)

"""A statement's result as the database's own messages, and how its rows are masked without changing their types."""

from functools import partial

from pillion.core.errors import unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.result import Result, ResultMask
from pillion.masking.masker import Masker
from pillion.protocols.postgres.messages import Body, ColumnType, columns_in, data_row, message, split
from pillion.protocols.postgres.queries import CatalogueQuery
from pillion.wire.errors import Unreadable
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import frozen, replace

# The types' numbers are fixed, in pg_type.dat.
_BYTES, _JSON, _JSONB, _NUMERIC = 17, 114, 3802, 1700
_TEXTS = frozenset({19, 25, 142, 705, 1042, 1043})
_TEXT_ARRAYS = frozenset({199, 1003, 1009, 1014, 1015, 3807})
_INTEGERS = frozenset({20, 23})
_HOLD_NOTHING = frozenset({16, 21, 26, 700, 1082, 1083, 1114, 1184, 1186, 1266, 2950})  # booleans, times, UUIDs
_NUMBER_ARRAYS = frozenset({1016, 1231})
_RECORDS, _FIRST_OWN_TYPE = frozenset({2249, 2287}), 16384
_COST_PER_BYTE = 8


@frozen
class Rows(Result):
    """Its body is whole messages. Rows come after their description, and each chunk ends with a message."""

    async def masked(self, mask: ResultMask) -> Result:
        if isinstance(mask.operation, CatalogueQuery):  # it holds names, and no data
            return self
        rows = _RowMasker(mask.masker)

        async def masked(data: bytes) -> bytes:
            with unmaskable_as_refusal("The result", sent=True):
                return await offload_if_large(len(data) * _COST_PER_BYTE, partial(rows.mask, data))

        async def each_masked(chunks: Stream) -> Chunks:
            async for chunk in chunks:
                yield await masked(chunk)

        return replace(
            self, body=self.body.through(each_masked) if isinstance(self.body, Stream) else await masked(self.body)
        )


class _RowMasker:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._columns: list[ColumnType] = []

    def mask(self, data: bytes) -> bytes:
        written = []
        for kind, body in split(data)[0]:
            if kind == b"T":
                self._columns = columns_in(body)
            if kind == b"D":
                values = Body(body).values()
                cells = zip(self._named_by_a_key(values), values, strict=True)
                written.append(data_row([value and self._cell(column, value) for column, value in cells]))
            else:
                written.append(message(kind, body))
        return b"".join(written)

    def _named_by_a_key(self, values: list[bytes | None]) -> list[ColumnType]:
        """Gives a column called `value` the name in the column `key`, as `jsonb_each` pairs them."""
        if not (
            key := next((value for each, value in zip(self._columns, values, strict=True) if each.name == "key"), None)
        ):
            return self._columns
        name = key[:128].decode(errors="replace")
        is_renamed = "value" if not self._masker.fields.cover(["value"]) else None
        return [each._replace(name=name) if each.name == is_renamed else each for each in self._columns]

    def _cell(self, column: ColumnType, value: bytes) -> bytes | None:
        """Masks text in place. Stars would not fit any other type, so a hidden value of one is NULL."""
        if column.oid in _TEXTS:
            return self._text(column, value.decode()).encode()
        if self._masker.fields.cover([column.name]):
            self._masker.under(column.name, "value")  # which refuses it, where the style is `block`
            return None
        if column.oid in _HOLD_NOTHING:
            return value
        if column.oid in (_JSON, _JSONB):
            version = value[:1] if column.is_binary and column.oid == _JSONB else b""
            return version + self._masker.nested(f"[{value[len(version) :].decode()}]")[1:-1].encode()
        return value if all(self._text(column, text) == text for text in self._texts_in(column, value)) else None

    def _text(self, column: ColumnType, text: str) -> str:
        if self._masker.fields.cover([column.name]):
            return self._masker.under(column.name, text)
        return self._masker.under(column.name, self._masker.nested(text))

    def _texts_in(self, column: ColumnType, value: bytes) -> list[str]:
        is_composite = column.oid >= _FIRST_OWN_TYPE and (b"\0" in value or value.startswith((b"(", b'{"(')))
        if (column.oid in _RECORDS or is_composite) and (self._masker.fields or column.is_binary):
            raise Unreadable(f"the column {column.name} has a composite type; select its fields, or to_jsonb() of it")
        if column.oid == _BYTES and not column.is_binary:
            value = bytes.fromhex(value[2:].decode())
        elif column.is_binary and column.oid in _INTEGERS:
            return [str(int.from_bytes(value, signed=True))]
        elif column.is_binary and column.oid == _NUMERIC:
            return [_whole_part(value)]
        elif column.is_binary and column.oid in _NUMBER_ARRAYS:
            raise Unreadable(f"the column {column.name} is a binary array of numbers; cast it to text")
        elif column.oid in _TEXT_ARRAYS:
            return [part.decode(errors="replace") for part in value.replace(b'\\"', b'"').split(b"\0") if part]
        return [value.decode(errors="replace")]


def _whole_part(numeric: bytes) -> str:
    """Reads a binary decimal: a count, a weight, a sign, a scale, and then digits to the base 10,000."""
    groups = int.from_bytes(numeric[2:4], signed=True) + 1
    digits = "".join(f"{int.from_bytes(numeric[at : at + 2]):04}" for at in range(8, len(numeric), 2))
    return digits.ljust(4 * groups, "0")[: max(4 * groups, 0)].lstrip("0")

"""Converts a connector's result to JSON without losing precision."""

import base64
import dataclasses
import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pillion.core.result import Result
from pillion.protocols.http.response import HttpResponse
from pillion.wire.exact_json import Number


def as_result(result: Any) -> Result:
    return result if isinstance(result, Result) else HttpResponse.of_json(jsonable(result))


def jsonable(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            return Number(format(value, "f")) if value.is_finite() and abs(value.adjusted()) < 1000 else str(value)
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case Mapping():
            return {str(key): jsonable(item) for key, item in value.items()}
        case _ if hasattr(value, "items") and hasattr(value, "keys"):  # a driver's record, for a composite value
            return jsonable(dict(value.items()))
        case list() | tuple() | set() | frozenset():
            return list(map(jsonable, value))
        case BaseModel():
            return jsonable(value.model_dump())
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return jsonable(dataclasses.asdict(value))
    return to_jsonable_python(value, fallback=str)

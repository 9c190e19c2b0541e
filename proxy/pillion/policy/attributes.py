"""An agent's attributes, which conditions and row filters read."""

import math
from typing import Annotated, Any

from pydantic import PlainValidator

from pillion.policy.schema import Name
from pillion.wire.exact_json import Number


def _attribute(value: Any) -> Any:
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return [_attribute(item) for item in value]
    if isinstance(value, Number):
        if repr(float(value)) != value.text or not math.isfinite(value):
            raise ValueError(f'would be read as the number {float(value)}; write that, or "{value.text}" in quotes')
        return float(value)
    if not isinstance(value, str | int):
        raise ValueError("must be text, a number, true, false or a list of those")
    return value


Attributes = dict[Name, Annotated[Any, PlainValidator(_attribute)]]

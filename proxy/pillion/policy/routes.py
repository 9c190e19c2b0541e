"""The connectors that serve a capability, each with its share of the calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import PlainValidator, ValidationInfo

from pillion.policy.connectors import DIALECTS
from pillion.policy.problems import suggestion
from pillion.sql.terms import Dialect


@dataclass(frozen=True)
class Routes:
    weights: Mapping[str, int]
    kind: str  # their type, which they share

    @classmethod
    def parse(cls, written: Any, info: ValidationInfo) -> Self:
        names = [written] if isinstance(written, str) else written
        weights = dict.fromkeys(map(str, names), 1) if isinstance(names, list) else names
        if not isinstance(weights, dict) or not all(type(w) is int and w >= 0 for w in weights.values()):
            raise ValueError("must be a connector's name, or names with whole weights, like {new: 10, old: 90}")
        if not any(weights.values()):
            raise ValueError("needs a connector with a weight above zero")
        known = (info.context or {})["connectors"]
        for name in weights:
            if name not in known:
                fix = suggestion(name, known)
                raise ValueError(f'names "{name}", which is not among the connectors of the config{fix}')
        if len(kinds := {known[name].type for name in weights}) > 1:
            raise ValueError(f"names connectors of different types ({', '.join(sorted(kinds))}); they must be alike")
        return cls(weights, kinds.pop())

    @property
    def dialect(self) -> Dialect | None:
        return DIALECTS.get(self.kind)

    @property
    def only_reads(self) -> bool:
        return self.is_a_model or self.kind == "knowledge"

    @property
    def is_a_model(self) -> bool:
        return self.kind in ("model", "embedding")

    @property
    def first(self) -> str:
        return max(self.weights, key=self.weights.__getitem__)

    def __str__(self) -> str:
        return ", ".join(self.weights)


Routed = Annotated[Routes, PlainValidator(Routes.parse, json_schema_input_type=str | list[str] | dict[str, int])]

"""A budget for calls to a model: in tokens, in money, or in both."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pillion.policy.arguments import Window
from pillion.policy.match import glob
from pillion.policy.schema import Model

_Amount = Annotated[float, Field(strict=True, gt=0, le=1e12)]
_Rate = Annotated[float, Field(strict=True, ge=0, le=1e6)]


class Price(Model):
    """What a million tokens cost."""

    input: _Rate
    output: _Rate


class Allowance(Window):
    max: _Amount | None = None
    max_cost: _Amount | None = None
    prices: dict[str, Price] = Field(default_factory=dict)  # by the model's name, in which * is any text

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.max or self.max_cost):
            raise ValueError("needs max, in tokens, or max_cost, in money")
        if bool(self.max_cost) != bool(self.prices):
            raise ValueError("needs both max_cost and prices, or neither")
        return self

    def price_of(self, model: str) -> Price | None:
        """Returns the price under the longest name that fits."""
        names = (name for name in self.prices if glob(name).values(model or " ") is not None)
        return self.prices.get(max(names, key=len, default=""))

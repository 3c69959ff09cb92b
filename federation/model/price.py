"""The types of the prices in a Cluster's spec, by which tenants' usage is charged back.

A price is for an hour of one quota resource, such as `requests.cpu`. It is kept as decimal text, so
that no sum is rounded in binary.
"""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from federation.errors import quoted
from federation.model.base import FieldError
from federation.model.quota_names import canonical, check_resource


def _price(value: Any) -> str:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    text = f"{Decimal(str(value)):f}" if is_number else str(value)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text):
        advice = 'write a number of 0 or more, such as "0.04"'
        raise ValueError(f"{quoted(text)} is not a price; {advice}")
    return text


Price = Annotated[
    str,
    BeforeValidator(_price),
    WithJsonSchema({"oneOf": [{"type": "string"}, {"type": "number"}]}),
]


def _check_resource_names(prices: dict[str, str]) -> dict[str, str]:
    for resource in prices:
        check_resource(resource)
        if (name := canonical(resource)) != resource and name in prices:
            raise FieldError(resource, message=f"is another name for {name}; give one")
    return prices


Prices = Annotated[dict[str, Price], AfterValidator(_check_resource_names)]

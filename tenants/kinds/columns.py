"""The usage columns that `kubectl get` shows for tenants and for their reports."""

from collections.abc import Callable
from typing import Any

from federation.model.quantity import ZERO, Amounts
from federation.model.resource import Column

_HEADLINES = {
    "CPU": ("requests.cpu", "cpu", "limits.cpu"),
    "Memory": ("requests.memory", "memory", "limits.memory"),
    "Pods": ("pods", "count/pods"),
}


def usage_columns(used_and_allowed: Callable[[Any], tuple[Amounts, Amounts]]) -> list[Column]:
    def column(title: str) -> Column:
        def cell(resource: Any) -> str:
            used, allowed = used_and_allowed(resource)
            name = next((each for each in _HEADLINES[title] if each in allowed), None)
            return f"{used.get(name, ZERO)}/{allowed[name]}" if name else "-"

        return Column(title, cell)

    return [column(title) for title in _HEADLINES]

"""The usage columns that `kubectl get` shows for tenants and for their reports."""

from collections.abc import Callable
from functools import partial
from typing import Any

from federation.model.quantity import ZERO, Amounts
from federation.model.resource import Column

_RESOURCES_BY_TITLE = {
    "CPU": ("requests.cpu", "cpu", "limits.cpu"),
    "Memory": ("requests.memory", "memory", "limits.memory"),
    "Pods": ("pods", "count/pods"),
}


def usage_columns(used_and_allowed: Callable[[Any], tuple[Amounts, Amounts]]) -> list[Column]:
    def cell(names: tuple[str, ...], resource: Any) -> str:
        used, allowed = used_and_allowed(resource)
        name = next((name for name in names if name in allowed), None)
        return f"{used.get(name, ZERO)}/{allowed[name]}" if name else "-"

    return [Column(title, partial(cell, names)) for title, names in _RESOURCES_BY_TITLE.items()]

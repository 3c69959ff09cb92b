"""Views of objects that were read once, for deciding away from the hub."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic

from federation.model.resource import R, Resource


class FixedView(Generic[R]):
    def __init__(self, resources: Iterable[R]) -> None:
        self._by_key = {(each.metadata.namespace, each.name): each for each in resources}

    def get(self, name: str, namespace: str = "") -> R | None:
        return self._by_key.get((namespace, name))

    def list(self, namespace: str | None = None) -> Sequence[R]:
        return [each for key, each in self._by_key.items() if namespace in (None, key[0])]

    def subscribed(
        self, callback: Callable[[R | None, R | None], None]
    ) -> AbstractContextManager[None]:
        return nullcontext()


class FixedViews:
    """Of two objects with the same name, the later one counts."""

    def __init__(self, resources: Iterable[Resource] = ()) -> None:
        self.resources = list(resources)
        self._views: dict[type[Resource], FixedView[Any]] = {}

    def view(self, model: type[R]) -> FixedView[R]:
        if model not in self._views:
            self._views[model] = FixedView(each for each in self.resources if type(each) is model)
        return self._views[model]

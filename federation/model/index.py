"""An index over cached objects, so that a lookup by some field needs no scan."""

from collections.abc import Collection, Iterable

Key = tuple[str, str]
"""The namespace and the name of an object. The namespace is empty for a cluster-scoped kind."""


class Index:
    """Maps a value, such as a cluster's name, to the keys of the objects that have it."""

    def __init__(self) -> None:
        self._keys_by_value: dict[str, dict[Key, None]] = {}
        self._values_by_key: dict[Key, tuple[str, ...]] = {}

    def lookup(self, value: str) -> Collection[Key]:
        return self._keys_by_value.get(value, {}).keys()

    def values(self) -> Collection[str]:
        """Every value that at least one object has."""
        return self._keys_by_value.keys()

    def update(self, key: Key, values: Iterable[str]) -> None:
        """Replace the values of one object. A deleted object has none."""
        new = tuple(dict.fromkeys(values))
        for value in self._values_by_key.pop(key, ()):
            del self._keys_by_value[value][key]
            if not self._keys_by_value[value]:
                del self._keys_by_value[value]
        if new:
            self._values_by_key[key] = new
        for value in new:
            self._keys_by_value.setdefault(value, {})[key] = None

"""Keeping the values of a Workload's Secrets out of its spec.

When a Workload is written to the hub's API, each value is replaced by a random token, and is kept
in the "vault": `status.secrets`, which the API never returns. So revisions, plans and kubectl's
last-applied annotation hold only tokens. The deployer, in a member's worker, puts the values back
just before it applies a Secret.
"""

import base64
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence

from pydantic import Field

from federation.model.base import Document, Model
from federation.model.paths import assigned
from federation.model.redaction import LAST_APPLIED
from sync.kube.objects import SECRET

PREFIX = "hidden:"

_GENERATIONS_KEPT = 20
_BYTES_KEPT = 400 * 1024
_VALUES_KEPT = 2000


class Hidden(Model):
    value: str = Field(repr=False)
    """In base64."""
    generation: int
    """The last generation that used it. An unused value is kept a while, for rollouts and undo."""


Vault = Mapping[str, Hidden]


def hide(
    manifests: Sequence[Document], vault: Vault, generation: int
) -> tuple[list[Document], dict[str, Hidden]]:
    """Replace values with tokens. A known value keeps its token, so a re-apply changes nothing."""
    kept, tokens = dict(vault), {entry.value: token for token, entry in vault.items()}

    def token_for(value: str) -> str:
        if not value.startswith(PREFIX) and _is_base64(value):
            if value not in tokens:
                tokens[value] = f"{PREFIX}{secrets.token_hex(8)}"
                kept[tokens[value]] = Hidden(value=value, generation=generation)
            return tokens[value]
        return value

    return [_with_values(manifest, token_for) for manifest in manifests], kept


def pruned(vault: Vault, manifests: Sequence[Document], generation: int) -> dict[str, Hidden]:
    """The values that the manifests use, and as many recently used ones as there is room for."""
    used = {value for _, _, value in values_in(manifests)}
    dated = {
        token: entry.but(generation=generation) if token in used else entry
        for token, entry in vault.items()
    }
    kept: dict[str, Hidden] = {}
    size = 0
    for token, entry in sorted(dated.items(), key=lambda pair: -pair[1].generation):
        size += len(entry.value)
        has_room = size < _BYTES_KEPT and len(kept) < _VALUES_KEPT
        if token in used or (has_room and generation - entry.generation < _GENERATIONS_KEPT):
            kept[token] = entry
    return kept


def values_in(manifests: Sequence[Document]) -> Iterator[tuple[int, str, str]]:
    """The index of each Secret, with each of its keys and what stands there."""
    for index, manifest in enumerate(manifests):
        if _is_secret(manifest):
            yield from ((index, key, value) for key, value in manifest.get("data", {}).items())


def revealed(manifest: Document, vault: Vault) -> Document:
    """Raises `KeyError` for a value that is no longer kept."""
    return _with_values(manifest, lambda token: vault[token].value)


def _is_secret(manifest: Document) -> bool:
    return bool(manifest["kind"] == SECRET.kind)


def _is_base64(value: str) -> bool:
    try:
        base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        return False
    return True


def _with_values(manifest: Document, replacement: Callable[[str], str]) -> Document:
    """Replace each value of a Secret, with `stringData` merged into `data`. Other kinds pass."""
    if not _is_secret(manifest):
        return manifest
    texts = manifest.get("stringData", {}).items()
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts}
    data = {key: replacement(value) for key, value in (manifest.get("data", {}) | encoded).items()}
    # The last-applied annotation would repeat the values.
    bare = assigned(assigned(manifest, LAST_APPLIED, None), ("stringData",), None)
    return bare | {"data": data}

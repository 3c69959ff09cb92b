"""Encryption at rest in the hub's etcd, for objects with secrets. To seal is to encrypt."""

import hashlib
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from federation.errors import TenantryError

_SEALED_PREFIX = b"aesgcm:"
_NONCE_SIZE = 12


def key_id(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:12]


def sealed_with(value: bytes) -> str | None:
    """The ID of the key, or None for a value that is not sealed."""
    return (
        value.split(b":", 2)[1].decode(errors="replace")
        if value.startswith(_SEALED_PREFIX)
        else None
    )


class Sealer:
    """Seals values as `aesgcm:<key id>:<nonce><ciphertext>`, each bound to its etcd key."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        """The newest key comes first. It seals with the oldest until `key_id` is set."""
        self._ciphers: dict[str, AESGCM] = {}
        self.key_ids: list[str] = []
        self.key_id = key_id(keys[-1])
        """The ID of the key that new values are sealed with."""
        self.learn(keys)

    def learn(self, keys: Sequence[bytes]) -> None:
        """Use these keys. One that was removed by mistake still decrypts until the next restart."""
        self._ciphers |= {key_id(key): AESGCM(key) for key in keys}
        self.key_ids = [*map(key_id, keys)]

    def seal(self, location: str, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        sealed = self._ciphers[self.key_id].encrypt(nonce, value, location.encode())
        return b"%s%s:%s%s" % (_SEALED_PREFIX, self.key_id.encode(), nonce, sealed)

    def unseal(self, location: str, value: bytes) -> bytes:
        """Decrypt a sealed value. Any other is returned as it is."""
        if (name := sealed_with(value)) is None:
            return value
        try:
            sealed = value.split(b":", 2)[2]
            nonce, ciphertext = sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:]
            return self._ciphers[name].decrypt(nonce, ciphertext, location.encode())
        except (InvalidTag, LookupError, ValueError):
            raise TenantryError(
                f"cannot decrypt {location} in etcd: it is damaged, or sealed with another key"
            ) from None

"""Encryption at rest."""

import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from federation.errors import TenantryError

_MARK = b"aesgcm:"
_NONCE_SIZE = 12


class Sealer:
    """Seals values as `aesgcm:<key id>:<nonce><ciphertext>`, each bound to its etcd key."""

    def __init__(self, key: bytes) -> None:
        self.key_id = hashlib.sha256(key).hexdigest()[:12]
        self._cipher = AESGCM(key)
        self._header = b"%s%s:" % (_MARK, self.key_id.encode())

    def seal(self, location: str, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_SIZE)
        return self._header + nonce + self._cipher.encrypt(nonce, value, location.encode())

    def unseal(self, location: str, value: bytes) -> bytes:
        """Decrypt a sealed value. Any other is returned as it is."""
        if not value.startswith(_MARK):
            return value
        sealed = value.removeprefix(self._header)
        try:
            nonce, ciphertext = sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:]
            return self._cipher.decrypt(nonce, ciphertext, location.encode())
        except (InvalidTag, ValueError):
            raise TenantryError(
                f"cannot decrypt {location} in etcd: it is damaged, or sealed with another key"
            ) from None

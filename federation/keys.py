"""The hub's key directory: its CA, its encryption and audit keys, and the first admin's token.

The hub generates them on its first start. All replicas that use one etcd need the same keys.
"""

import base64
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from federation.errors import TenantryError, some
from federation.pki import KeyPair
from federation.runtime.files import write_private

T = TypeVar("T")

_ENCRYPTION_FILE = "encryption.key"
_SHARED_BY_REPLICAS = ("ca.crt", "ca.key", "audit.key", _ENCRYPTION_FILE)


@dataclass(frozen=True)
class Keys:
    authority: KeyPair
    encryption_keys: list[bytes] = field(repr=False)
    audit_key: bytes = field(repr=False)
    admin_token: str = field(repr=False)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the keys, or generate all of them. A directory with only some of them is refused."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        missing = [name for name in _SHARED_BY_REPLICAS if not (directory / name).exists()]
        if missing and _ENCRYPTION_FILE not in missing:
            raise TenantryError(f"{directory} lacks {some(missing)}; copy all of the hub's keys")
        if "ca.crt" in missing:
            authority = KeyPair.authority("hub-ca")
            write_private(directory / "ca.key", authority.key_pem)
            write_private(directory / "ca.crt", authority.certificate_pem)
        certificate = (directory / "ca.crt").read_bytes()
        # The encryption key comes last, so a first start that was cut short can be finished.
        for name in ("admin.token", "audit.key", _ENCRYPTION_FILE):
            if not (directory / name).exists():
                write_private(directory / name, _new_key())
        return cls(
            _read(directory / "ca.key", lambda key: KeyPair.from_pem(certificate + key)),
            read_encryption_keys(directory),
            _read(directory / "audit.key", _parse_key),
            _read(directory / "admin.token", _parse_token),
        )


def read_encryption_keys(directory: Path) -> list[bytes]:
    """The keys that encrypt secrets in etcd. The file has one on each line, the newest first."""
    return _read(
        directory / _ENCRYPTION_FILE, lambda text: [*map(_parse_key, text.split() or [b""])]
    )


def add_encryption_key(directory: Path) -> bytes:
    """Put a new key first in the file, and return it. A damaged file is refused."""
    read_encryption_keys(directory)
    path = directory / _ENCRYPTION_FILE
    write_private(path, _new_key() + b"\n" + path.read_bytes())
    return read_encryption_keys(directory)[0]


def _new_key() -> bytes:
    return base64.urlsafe_b64encode(secrets.token_bytes(32))


def _read(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except ValueError as error:
        raise TenantryError(f"{path} is damaged: {error}") from error


def _parse_key(text: bytes) -> bytes:
    key = base64.urlsafe_b64decode(text)
    if len(key) != 32:
        raise ValueError("it must hold 32 bytes in base64")
    return key


def _parse_token(text: bytes) -> str:
    token = text.decode("ascii").strip()
    if len(token) < 16:
        raise ValueError("a token must have at least 16 characters")
    return token

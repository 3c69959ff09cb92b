"""Just enough protobuf for what Go clients send in it: access reviews, and Helm's Secrets."""

import base64
from collections.abc import Iterator
from itertools import islice

from federation.errors import BadRequest, TooLarge
from federation.model.base import Document

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_MAX_FIELDS = 1000
_RESOURCE_ATTRIBUTES = {
    1: "namespace",
    2: "verb",
    3: "group",
    5: "resource",
    6: "subresource",
    7: "name",
}
_PATH_ATTRIBUTES = {1: "path", 2: "verb"}
_METADATA = {1: "name", 3: "namespace", 5: "uid", 6: "resourceVersion"}


def document(body: bytes) -> Document:
    envelope = _envelope(body)
    kind, message = _strings(envelope.get(1, b""), {2: "kind"})["kind"], envelope.get(2, b"")
    if kind == "DeleteOptions":
        fields = _fields(message)
        return {
            "preconditions": _strings(fields.get(2, b""), {1: "uid", 2: "resourceVersion"}),
            "propagationPolicy": _text(fields.get(4, b"")) or None,
            "dryRun": [_text(it) for number, it in _repeated(message) if number == 5],
        }
    if kind != "Secret":
        raise BadRequest("only a Secret can be sent as protobuf; send JSON")
    metadata = _fields(message).get(1, b"")
    maps = {
        name: {key: _text(it) for key, it in _map(metadata, number).items()}
        for number, name in ((11, "labels"), (12, "annotations"))
    }
    return {
        "kind": kind,
        "metadata": _strings(metadata, _METADATA) | maps,
        "data": {key: base64.b64encode(it).decode() for key, it in _map(message, 2).items()},
        "type": _text(_fields(message).get(3, b"")) or None,
    }


def access_review_spec(body: bytes) -> Document:
    spec = _fields(_spec(body))
    if 1 in spec:
        return {"resourceAttributes": _strings(spec[1], _RESOURCE_ATTRIBUTES)}
    return {"nonResourceAttributes": _strings(spec.get(2, b""), _PATH_ATTRIBUTES)}


def rules_review_spec(body: bytes) -> Document:
    return _strings(_spec(body), {1: "namespace"})


def _envelope(body: bytes) -> dict[int, bytes]:
    """Its field 1 is the type, and 2 the object."""
    if not body.startswith(_MAGIC):
        raise BadRequest("the body is not a Kubernetes protobuf message")
    return _fields(body.removeprefix(_MAGIC))


def _spec(body: bytes) -> bytes:
    return _fields(_envelope(body).get(2, b"")).get(2, b"")


def _text(field: bytes) -> str:
    return field.decode(errors="replace")


def _strings(message: bytes, names: dict[int, str]) -> Document:
    fields = _fields(message)
    return {name: _text(fields.get(number, b"")) for number, name in names.items()}


def _map(message: bytes, number: int) -> dict[str, bytes]:
    # An entry has a key and a value.
    entries = (dict(islice(_repeated(it), 2)) for at, it in _repeated(message) if at == number)
    return {_text(entry.get(1, b"")): entry.get(2, b"") for entry in entries}


def _fields(message: bytes) -> dict[int, bytes]:
    return dict(_repeated(message))


def _repeated(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The strings and nested messages, each with its field number. Numbers are skipped."""
    at = count = 0
    while at < len(message):
        if (count := count + 1) > _MAX_FIELDS:
            raise TooLarge(f"a protobuf message may have at most {_MAX_FIELDS:,} fields; send JSON")
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        if tag & 7 == 2 and at + value <= len(message):
            yield tag >> 3, message[at : at + value]
            at += value
        elif tag & 7 != 0:
            raise BadRequest("the protobuf message is malformed")


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << (7 * length)
        if byte < 0x80:
            return value, at + length + 1
    raise BadRequest("the protobuf message is cut short")

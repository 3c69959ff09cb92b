"""Just enough protobuf to read the access reviews that kubectl sends in it."""

from federation.errors import BadRequest
from federation.model.base import Document

_MAGIC = b"k8s\0"
_RESOURCE_ATTRIBUTES = {
    1: "namespace",
    2: "verb",
    3: "group",
    5: "resource",
    6: "subresource",
    7: "name",
}
_PATH_ATTRIBUTES = {1: "path", 2: "verb"}


def access_review_spec(body: bytes) -> Document:
    spec = _fields(_spec(body))
    if 1 in spec:
        return {"resourceAttributes": _strings(spec[1], _RESOURCE_ATTRIBUTES)}
    return {"nonResourceAttributes": _strings(spec.get(2, b""), _PATH_ATTRIBUTES)}


def rules_review_spec(body: bytes) -> Document:
    return _strings(_spec(body), {1: "namespace"})


def _spec(body: bytes) -> bytes:
    """Field 2 of the envelope is the object, and field 2 of that is its spec."""
    if not body.startswith(_MAGIC):
        raise BadRequest("the body is not a Kubernetes protobuf message")
    return _fields(_fields(body.removeprefix(_MAGIC)).get(2, b"")).get(2, b"")


def _strings(message: bytes, names: dict[int, str]) -> Document:
    fields = _fields(message)
    return {
        name: fields.get(number, b"").decode(errors="replace") for number, name in names.items()
    }


def _fields(message: bytes) -> dict[int, bytes]:
    """The strings and nested messages, by field number. Numbers are skipped."""
    fields, at = {}, 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        if tag & 7 == 2 and at + value <= len(message):
            fields[tag >> 3], at = message[at : at + value], at + value
        elif tag & 7 != 0:
            raise BadRequest("the protobuf message is malformed")
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << (7 * length)
        if byte < 0x80:
            return value, at + length + 1
    raise BadRequest("the protobuf message is cut short")

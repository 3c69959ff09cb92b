"""Decodes the few requests that Go clients send as protobuf: access reviews, and Helm's Secrets.

The hub turns each into the document that the client would have sent as JSON. The message types
are built here from the field numbers in Kubernetes' generated.proto files.

Every field is declared as repeated bytes, and a nested message is decoded only when it is needed.
That lets the hub count a message's fields, and refuse a huge one, before Python visits any of them.
"""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from federation.errors import BadRequest, TooLarge
from federation.model.base import Document

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_MAX_FIELDS = 1000
_MAX_INTEGER_FIELD_BYTES = 15
_FIELD_NUMBERS = range(1, 32)
"""Every number that Kubernetes uses in these messages, whether or not the hub reads the field."""
_WIRE_TYPES = (0, 2)
"""Integers, and length-delimited fields. Kubernetes uses no other type in these messages."""
_MESSAGES = {
    "Envelope": {1: "typeMeta", 2: "raw"},
    "TypeMeta": {2: "kind"},
    "MapEntry": {1: "key", 2: "value"},
    "ObjectMeta": {1: "name", 3: "namespace", 5: "uid", 6: "resourceVersion"},
    "ObjectMetaMaps": {11: "labels", 12: "annotations"},
    "Secret": {1: "metadata", 2: "data", 3: "type"},
    "DeleteOptions": {2: "preconditions", 4: "propagationPolicy", 5: "dryRun"},
    "Preconditions": {1: "uid", 2: "resourceVersion"},
    "Review": {2: "spec"},
    "RulesReviewSpec": {1: "namespace"},
    "AccessReviewSpec": {1: "resourceAttributes", 2: "nonResourceAttributes"},
    "ResourceAttributes": {1: "namespace", 2: "verb", 3: "group"}
    | {5: "resource", 6: "subresource", 7: "name"},
    "NonResourceAttributes": {1: "path", 2: "verb"},
}

_Values = Sequence[bytes]
"""Each occurrence of one field. For a field that is not a list or a map, the last one counts."""


def document(body: bytes) -> Document:
    """The Secret or the DeleteOptions in a request's body."""
    envelope = _envelope(body)
    kind = _decode_strings("TypeMeta", envelope["typeMeta"])["kind"]
    if kind not in ("Secret", "DeleteOptions"):
        raise BadRequest("only a Secret can be sent as protobuf; send JSON")
    fields = _decode(kind, envelope["raw"])
    if kind == "DeleteOptions":
        return {
            "preconditions": _decode_strings("Preconditions", fields["preconditions"]),
            "propagationPolicy": _text(fields["propagationPolicy"]) or None,
            "dryRun": [_text([stage]) for stage in fields["dryRun"]],
        }
    metadata = _decode_strings("ObjectMeta", fields["metadata"])
    for name, entries in _decode("ObjectMetaMaps", fields["metadata"]).items():
        metadata[name] = {key: _text(value) for key, value in _decode_map(entries).items()}
    data = {
        key: _text([base64.b64encode(_last(raw))])
        for key, raw in _decode_map(fields["data"]).items()
    }
    return {"kind": kind, "metadata": metadata, "data": data, "type": _text(fields["type"]) or None}


def access_review_spec(body: bytes) -> Document:
    spec = _decode("AccessReviewSpec", _review_spec(body))
    if attributes := spec["resourceAttributes"]:
        return {"resourceAttributes": _decode_strings("ResourceAttributes", attributes)}
    attributes = spec["nonResourceAttributes"]
    return {"nonResourceAttributes": _decode_strings("NonResourceAttributes", attributes)}


def rules_review_spec(body: bytes) -> Document:
    return _decode_strings("RulesReviewSpec", _review_spec(body))


def _envelope(body: bytes) -> dict[str, _Values]:
    if not body.startswith(_MAGIC):
        raise BadRequest("the body is not a Kubernetes protobuf message")
    return _decode("Envelope", [body.removeprefix(_MAGIC)])


def _review_spec(body: bytes) -> _Values:
    return _decode("Review", _envelope(body)["raw"])["spec"]


def _last(values: _Values) -> bytes:
    return values[-1] if values else b""


def _text(values: _Values) -> str:
    return _last(values).decode(errors="replace")


def _decode_strings(type_name: str, encoded: _Values) -> Document:
    return {name: _text(values) for name, values in _decode(type_name, encoded).items()}


def _decode_map(entries: _Values) -> dict[str, _Values]:
    decoded = (_decode("MapEntry", [entry]) for entry in entries)
    return {_text(entry["key"]): entry["value"] for entry in decoded}


def _decode(type_name: str, encoded: _Values) -> dict[str, _Values]:
    """The fields of a message that `_MESSAGES` names."""
    try:
        message = _message_class(type_name).FromString(_last(encoded))
    except DecodeError as error:
        raise BadRequest("the protobuf message is malformed or cut short") from error
    fields = {field.name: values[: _MAX_FIELDS + 1] for field, values in message.ListFields()}
    for name in fields:
        message.ClearField(name)
    # Only the integers are left. Listing them is slow, so their size is checked first.
    is_huge = message.ByteSize() > _MAX_FIELDS * _MAX_INTEGER_FIELD_BYTES
    others = () if is_huge else UnknownFieldSet(message)
    if is_huge or len(others) + sum(map(len, fields.values())) > _MAX_FIELDS:
        raise TooLarge(f"a protobuf message may have at most {_MAX_FIELDS:,} fields; send JSON")
    if any(field.wire_type not in _WIRE_TYPES for field in others):
        raise BadRequest("the protobuf message is malformed")
    return {name: fields.get(name, []) for name in _MESSAGES[type_name].values()}


@cache
def _message_class(type_name: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=type_name)
    message = file.message_type.add(name=type_name)
    for number in _FIELD_NUMBERS:
        name = _MESSAGES[type_name].get(number, f"unused{number}")
        message.field.add(name=name, number=number, type="TYPE_BYTES", label="LABEL_REPEATED")
    return message_factory.GetMessages([file])[type_name]

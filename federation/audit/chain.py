"""The chain's arithmetic. It works on stored documents, which may have been tampered with."""

import hmac
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from federation.kinds.audit import AuditChain, Link
from federation.model.base import Document
from federation.model.paths import assigned, lookup


@dataclass(frozen=True)
class Chain:
    key: bytes = field(repr=False)

    def link(self, previous: Link, record: Document) -> Link:
        content = assigned(assigned(record, ("seal",), None), ("metadata", "resourceVersion"), None)
        sequence = previous.sequence + 1
        return Link(sequence=sequence, mac=self._mac(["record", sequence, previous.mac, content]))

    def signed(self, ends: AuditChain) -> AuditChain:
        content = ends.model_dump(mode="json", exclude={"metadata", "mac"}, exclude_none=True)
        return ends.but(mac=self._mac(["ends", content]))

    def problems(self, ends: AuditChain | None, records: Iterable[Document]) -> Iterator[str]:
        """Everything that is wrong with the sealed records, in their order."""
        sealed = sorted(filter(sequence_of, records), key=sequence_of)
        if ends is None or ends != self.signed(ends):
            yield "the record of the chain's two ends is missing or was altered"
            return
        if ends.lost_at:
            yield f"the chain was found to be gone at {ends.lost_at:%FT%TZ}, and begins there"
        previous = ends.dropped
        for record in sealed:
            name = lookup(record, ("metadata", "name"))
            found = Link(sequence=sequence_of(record), mac=str(lookup(record, ("seal", "mac"))))
            if found.sequence <= previous.sequence or found.sequence > ends.newest.sequence:
                yield f"record {name} is out of place: it claims the number {found.sequence}"
                continue
            if found.sequence > previous.sequence + 1:
                yield _missing(previous.sequence + 1, found.sequence - 1)
            elif found != self.link(previous, record):
                yield f"record {found.sequence} ({name}) was altered, or moved in the order"
            previous = found
        if previous.sequence < ends.newest.sequence:
            yield _missing(previous.sequence + 1, ends.newest.sequence)

    def _mac(self, content: Any) -> str:
        encoded = orjson.dumps(content, option=orjson.OPT_SORT_KEYS)
        return hmac.new(self.key, encoded, "sha256").hexdigest()


def sequence_of(record: Document) -> int:
    """0 for a record that has no seal."""
    sequence = lookup(record, ("seal", "sequence"))
    return sequence if type(sequence) is int else 0


def _missing(first: int, last: int) -> str:
    return (
        f"record {first} is missing" if first == last else f"records {first} to {last} are missing"
    )

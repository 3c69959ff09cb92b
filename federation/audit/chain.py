"""Computes and verifies the hash chain that makes the hub's audit log tamper-evident.

Each record gets a seal: its number in the chain, and an HMAC of its content and of the previous
seal. A `Link` is that pair. One signed AuditChain object holds both ends of the chain, so that
deleting the oldest or the newest records is detected too. Where the hub has removed expired records
from the middle, the next record carries a signed `Gap`, which says which numbers are gone.

The functions take raw documents, since a record that was tampered with may not parse.
"""

import hmac
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from federation.kinds.audit import AuditChain, Gap, Link
from federation.model.base import Document
from federation.model.paths import FieldPath, assigned, lookup


@dataclass(frozen=True)
class Chain:
    key: bytes = field(repr=False)

    def link(self, previous: Link, record: Document) -> Link:
        """The seal that a record must have if it comes right after `previous`."""
        content = {key: value for key, value in record.items() if key not in ("seal", "gap")}
        content = assigned(content, ("metadata", "resourceVersion"), None)
        sequence = previous.sequence + 1
        return Link(sequence=sequence, mac=self._mac(["record", sequence, previous.mac, content]))

    def gap(self, first: int, last: Link) -> Gap:
        return Gap(first=first, last=last, mac=self._mac(["gap", first, last.sequence, last.mac]))

    def follows(self, previous: Link, record: Document) -> bool:
        """Whether the record is unaltered, and comes right after `previous` or a signed gap."""
        return _seal_of(record) == self.link(self._past_gap(previous, record), record)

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
        previous = ends.dropped  # The last record that has expired from the start.
        for record in sealed:
            name = lookup(record, ("metadata", "name"))
            found, previous = _seal_of(record), self._past_gap(previous, record)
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

    def _past_gap(self, previous: Link, record: Document) -> Link:
        """The end of the record's gap, if that is genuine and starts right after `previous`."""
        if "gap" not in record:
            return previous
        last = _link_at(record, ("gap", "last"))
        is_genuine = record["gap"] == self.gap(previous.sequence + 1, last).document()
        return last if is_genuine else previous

    def _mac(self, content: Any) -> str:
        encoded = orjson.dumps(content, option=orjson.OPT_SORT_KEYS)
        return hmac.new(self.key, encoded, "sha256").hexdigest()


def sequence_of(record: Document) -> int:
    """0 for a record that has no seal."""
    return _seal_of(record).sequence


def _seal_of(record: Document) -> Link:
    return _link_at(record, ("seal",))


def _link_at(record: Document, path: FieldPath) -> Link:
    sequence, mac = (lookup(record, (*path, field)) for field in ("sequence", "mac"))
    return Link(sequence=sequence if type(sequence) is int else 0, mac=str(mac))


def _missing(first: int, last: int) -> str:
    if first == last:
        return f"record {first} is missing"
    return f"records {first} to {last} are missing"

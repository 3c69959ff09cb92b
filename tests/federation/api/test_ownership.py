from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.api import ownership
from federation.api.ownership import FieldManager
from federation.errors import Conflict


class Subject:
    """A document under server-side apply, without the store or a model."""

    def __init__(self):
        self.live, self.owners = {}, []

    def apply(self, manager, spec, *, force=False):
        writer = FieldManager(manager, "Apply", fields=ownership.fields_of({"spec": spec}))
        new = ownership.applied(self.live, {"spec": spec}, writer, self.owners)
        changed = ownership.changed_fields(self.live, new)
        if not force:
            ownership.refuse_conflicts(changed, writer, self.owners)
        self.live, self.owners = new, ownership.after_write(self.owners, writer, changed)
        return new["spec"]


def test_an_omitted_field_is_removed_with_its_emptied_section():
    subject = Subject()
    subject.apply("a", {"x": 1, "section": {"inner": {"y": 2}}})
    assert subject.apply("a", {"x": 1}) == {"x": 1}


def test_managers_share_a_map_key_by_key():
    subject = Subject()
    subject.apply("a", {"map": {"x": 1}})
    assert subject.apply("b", {"map": {"y": 2}}) == {"map": {"x": 1, "y": 2}}
    assert subject.apply("a", {}) == {"map": {"y": 2}}


def test_changing_anothers_field_is_a_conflict_until_forced():
    subject = Subject()
    subject.apply("a", {"x": 1})
    with pytest.raises(Conflict, match=r'conflict with "a": \.spec\.x'):
        subject.apply("b", {"x": 2})
    assert subject.apply("b", {"x": 2}, force=True) == {"x": 2}
    assert [owner.manager for owner in subject.owners] == ["b"]


def test_a_field_applied_alike_by_two_stays_until_both_let_go():
    subject = Subject()
    subject.apply("a", {"x": [1]})
    subject.apply("b", {"x": [1]})
    assert subject.apply("a", {}) == {"x": [1]}
    assert subject.apply("b", {}) == {}


def test_an_empty_map_that_replaces_keys_is_empty():
    subject = Subject()
    subject.apply("a", {"selector": {"labels": {"x": "1"}}})
    assert subject.apply("a", {"selector": {}}) == {"selector": {}}


def test_owners_survive_their_encoding():
    owner = FieldManager(
        "a", "Apply", fields=frozenset({("spec", "hard", "requests.cpu"), ("spec", "x")})
    )
    assert FieldManager.decode(owner.encode("v1")) == owner


KEYS = st.sampled_from("abc")
SPECS = st.dictionaries(KEYS, st.dictionaries(KEYS, st.integers(0, 2), min_size=1))


@given(st.lists(st.tuples(st.sampled_from("xyz"), SPECS, st.booleans()), max_size=8))
def test_any_applies_leave_what_was_asked_for_and_nothing_that_is_unowned(applies):
    subject = Subject()
    for manager, spec, force in applies:
        with suppress(Conflict):
            result = subject.apply(manager, spec, force=force)
            assert all(result[key].items() >= section.items() for key, section in spec.items())
            assert subject.apply(manager, spec) == result
        owned = {path for owner in subject.owners for path in owner.fields}
        assert ownership.fields_of(subject.live) == owned

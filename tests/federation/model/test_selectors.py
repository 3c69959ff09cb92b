from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.model.selectors import FieldSelector, LabelSelector, field_selector

LABELS = {"env": "prod", "tier": "web", "blank": ""}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("env=prod", True),
        ("env == prod , tier", True),
        ("env=prod,tier=db", False),
        ("env!=prod", False),
        ("missing!=x", True),
        ("tier in (db, web),env", True),
        ("tier notin (db,web)", False),
        ("missing notin (a)", True),
        ("!env", False),
        ("!missing", True),
        ("blank=", True),
        ("missing=", False),
    ],
)
def test_label_selectors_match_as_in_kubernetes(text, matches):
    assert LabelSelector.parse(text).matches(LABELS) is matches


@pytest.mark.parametrize("text", ["a=b=c", "a in b", "a in (b", "a,", "=b", "a b", "-a=b", "a=-"])
def test_a_malformed_label_selector_is_refused(text):
    with pytest.raises(ValueError, match="is not a"):
        LabelSelector.parse(text)


def test_field_selectors_test_equality_and_inequality():
    selector = FieldSelector.parse(r"a=x\,y,b!=z", ["a", "b"])
    assert selector.matches({"a": "x,y", "b": ""})
    assert not selector.matches({"a": "x,y", "b": "z"})


def test_an_unsupported_field_is_refused_with_those_that_are_supported():
    with pytest.raises(ValueError, match='cannot select by "c"; use a, b'):
        FieldSelector.parse("c=1", ["a", "b"])


WORDS = ["a", "b", "1", ",", "=", "==", "!=", "!", " in ", " notin ", "(", ")", " ", "/", "\n"]


@given(st.lists(st.sampled_from(WORDS), max_size=8).map("".join))
def test_any_text_is_refused_or_gives_a_selector_that_can_be_stored(text):
    with suppress(ValueError):
        selector = LabelSelector.parse(text)
        assert LabelSelector.model_validate(selector.document()) == selector


@given(st.text("a,=!\\", max_size=6), st.text("a,=!\\", max_size=6))
def test_any_values_survive_the_query_form_of_a_field_selector(first, second):
    wanted = {"x": first, "y": second}
    parsed = FieldSelector.parse(field_selector(wanted), wanted)
    assert parsed.terms == (("x", first, True), ("y", second, True))

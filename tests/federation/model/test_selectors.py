import pytest

from federation.model.selectors import FieldSelector, LabelSelector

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

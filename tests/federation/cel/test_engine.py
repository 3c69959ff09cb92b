import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.cel.engine import CelError, Evaluation, Expression, check
from federation.cel.text import literal, substituted


def outcome(source, **roots):
    return Evaluation(roots).outcome(Expression(source))


@pytest.mark.parametrize(
    "source",
    [
        "quantity('1Gi').isGreaterThan(quantity('1G'))",
        "!isQuantity('1GB')",
        "url('https://example.com:8443/a').getPort() == '8443'",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3')",
        "[1, 2, 3].sum() == 6 && [1, 2].isSorted()",
        "sets.contains([1, 2], [2])",
        "'a1b22'.findAll('[0-9]+') == ['1', '22']",
        "{'a': 1}.all(key, value, key == 'a' && value == 1)",
        "1 < 1.5",
        "[{'a': 1}].all(it, it.a.orValue(2) == 1 && it.?b.orValue(2) == 2)",
    ],
)
def test_the_libraries_of_kubernetes_are_there(source):
    assert outcome(source) is True


@given(st.text(st.characters(codec="utf-8", min_codepoint=1)))
def test_a_literal_is_its_text_whatever_it_holds(text):
    assert outcome(f"{literal(text)} == object", object=text) is True


def test_substitution_leaves_strings_and_fields_alone():
    source = "params.a + 'params' + object.params"
    assert substituted(source, {"params": "it"}) == "it.a + 'params' + object.params"


def test_a_mistake_has_a_position_and_a_wrong_type_is_named():
    with pytest.raises(CelError, match="line 2, column 3"):
        check("true &&\n  )")
    with pytest.raises(CelError, match="must give a bool"):
        check("'text'", "bool")


def test_a_long_rule_is_cut_off():
    long = "object.all(a, object.all(b, object.all(c, a + b + c >= 0)))"
    assert "cut off" in str(outcome(long, object=[*range(1000)]))

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.model.quantity import Quantity, total


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("0.5", "500m"),
        (".5", "500m"),
        ("1000m", "1"),
        ("1000", "1k"),
        ("1e3", "1k"),
        ("1E", "1E"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("0.5Ki", "512"),
        ("0Gi", "0"),
        ("100u", "1m"),
        ("+2", "2"),
    ],
)
def test_is_written_in_canonical_form(text, canonical):
    assert str(Quantity.parse(text)) == canonical


def test_compares_by_value_whatever_the_spelling():
    assert Quantity.parse("1Ki") == Quantity.parse("1024") == Quantity.parse("1024000m")
    assert Quantity.parse("1G") < Quantity.parse("1Gi")


def test_sums_exactly():
    tenth = {"cpu": Quantity.parse("0.1")}
    assert total([tenth] * 10) == {"cpu": Quantity.parse("1")}


@pytest.mark.parametrize(
    ("text", "advice"),
    [("4GB", '"4G" or "4Gi"'), ("4 GiB", '"4Gi"'), ("2K", '"2k" or "2Ki"'), ("lots", '"500m"')],
)
def test_a_near_miss_gets_advice(text, advice):
    with pytest.raises(ValueError, match="is not a quantity") as error:
        Quantity.parse(text)
    assert advice in str(error.value)


@pytest.mark.parametrize("text", ["", "1,5", "1e", "1e9999", "٣", "1\n", "0x10", "9" * 5000])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        Quantity.parse(text)


@given(st.integers(0, 2**70), st.booleans())
def test_writing_and_reading_again_changes_nothing(milli, binary):
    written = str(Quantity(milli, binary))
    assert Quantity.parse(written).milli == milli
    assert str(Quantity.parse(written)) == written


@given(st.text("0123456789.+-eEimnukKMGTP \n", max_size=8))
def test_any_text_is_refused_or_reads_back_from_its_canonical_form(text):
    try:
        quantity = Quantity.parse(text)
    except ValueError:
        return
    assert Quantity.parse(str(quantity)) == quantity

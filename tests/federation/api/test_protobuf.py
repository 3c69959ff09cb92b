from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.api.protobuf import access_review_spec, document
from federation.errors import BadRequest, TooLarge


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


REVIEW = b"k8s\0" + field(2, field(2, field(1, field(2, b"get") + field(5, b"tenants"))))


def test_a_review_is_read_by_field_number():
    attributes = access_review_spec(REVIEW)["resourceAttributes"]
    assert (attributes["verb"], attributes["resource"], attributes["name"]) == (
        "get",
        "tenants",
        "",
    )


@pytest.mark.parametrize("body", [REVIEW[1:], REVIEW[:-1], REVIEW[:5]])
def test_a_broken_message_is_a_bad_request(body):
    with pytest.raises(BadRequest):
        access_review_spec(body)


@given(st.binary(max_size=40))
def test_any_bytes_give_a_review_or_a_bad_request(junk):
    with suppress(BadRequest):
        assert len(access_review_spec(b"k8s\0" + junk)) == 1


SECRET = field(1, field(2, b"Secret")) + field(
    2, field(1, field(1, b"name")) + field(2, field(1, b"key") + field(2, b"\xff"))
)


def test_a_secret_keeps_its_bytes():
    secret = document(b"k8s\0" + SECRET)
    assert (secret["metadata"]["name"], secret["data"]) == ("name", {"key": "/w=="})


@given(st.integers(0, len(SECRET) - 1), st.binary(max_size=3))
def test_a_damaged_secret_is_a_secret_or_a_bad_request(at, junk):
    with suppress(BadRequest):
        assert document(b"k8s\0" + SECRET[:at] + junk + SECRET[at + 1 :])["kind"] == "Secret"


@pytest.mark.parametrize("padding", [field(3, b""), b"\x18\x01", b"\xc2\x3e\x00"])
def test_a_message_may_have_a_thousand_fields_of_any_type(padding):
    assert access_review_spec(REVIEW + padding * 999) == access_review_spec(REVIEW)
    for count in (1000, 300_000):
        with pytest.raises(TooLarge):
            access_review_spec(REVIEW + padding * count)


def test_delete_options_keep_their_preconditions_and_dry_run():
    options = b"\x08\x00" + field(2, field(1, b"uid")) + field(5, b"All")
    assert document(b"k8s\0" + field(1, field(2, b"DeleteOptions")) + field(2, options)) == {
        "preconditions": {"uid": "uid", "resourceVersion": ""},
        "propagationPolicy": None,
        "dryRun": ["All"],
    }

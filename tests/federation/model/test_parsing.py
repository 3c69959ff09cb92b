import pytest

from federation.errors import BadRequest
from federation.model.parsing import parse_json, parse_yaml

CLEAN = "a:\n  b: [1, é]\n"


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# a comment\n---\n{CLEAN}---\n".encode(),
        b'{\n\t"a": {"b": [1, "\\u00e9"]}}',
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(raw):
    assert parse_yaml(raw) == [{"a": {"b": [1, "é"]}}]


def test_keys_and_dates_stay_text():
    assert parse_yaml(b"on: 2026-01-02\n1: x") == [{"on": "2026-01-02", "1": "x"}]


def test_a_merge_key_may_be_overridden():
    assert parse_yaml(b"a: &a {x: 1}\nb: {<<: *a, x: 2}")[0]["b"] == {"x": 2}


def billion_laughs():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 10)]
    return "\n".join(["l0: &l0 ha", *levels]).encode()


@pytest.mark.parametrize(
    ("parse", "raw", "cause"),
    [
        (parse_yaml, b"a:\n  b: 1\n  b: 2", 'line 3, column 3: duplicate key "b"'),
        (parse_json, b'{"a": [{"b": 1, "b": 2}]}', "a[0].b: duplicate key"),
        (parse_yaml, b"a:\n\tb: 1", "line 2"),
        (parse_json, b'{"a": }', "line 1 column 7"),
        (parse_json, b"[" * 100_000, "nested more than 64"),
        (parse_json, b"[" * 65 + b"]" * 65, "nested more than 64"),
        (parse_yaml, b"[" * 65 + b"]" * 65, "nested more than 64"),
        (parse_yaml, b"a: &a [*a]", "nested more than 64"),
        (parse_yaml, billion_laughs(), "expands to more than"),
        (parse_yaml, b"a: !!python/name:os.system", "could not determine a constructor"),
        (parse_yaml, b"a: !!bool maybe", "not valid YAML"),
        (parse_yaml, b"a: 1" + b":1" * 1000, "the number is too long"),
        (parse_yaml, b"%TAG ! tag:" + b"x" * 9999 + b"\n---\n" + b"- !a b\n" * 300, "expands to"),
        (parse_yaml, b"a: .nan", "a: the number is not finite"),
        (parse_json, b'{"a": 99999999999999999999}', "does not fit in 64 bits"),
        (parse_json, b'{"a": "\\ud800"}', "not valid Unicode"),
        (parse_yaml, "a: é".encode("latin-1"), "save the file as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_safely_is_refused_with_the_cause(parse, raw, cause):
    with pytest.raises(BadRequest) as error:
        parse(raw)
    assert cause in str(error.value)

"""Random values for property tests."""

from hypothesis import strategies as st

_LIKELY = st.sampled_from(["", "a", "eu", "0", "-1", "1e999", "5Gi", "10s", "*", "::/0", "a/b"])
_SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | _LIKELY
)
JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_LIKELY, inner, max_size=3),
    max_leaves=6,
)

import weakref

from hypothesis import given
from hypothesis import strategies as st

from federation.runtime.cache import Cache

KEYS = st.tuples(st.sampled_from(["", "a"]), st.sampled_from("xyz"))
PUTS = st.lists(st.tuples(KEYS, st.none() | st.lists(st.sampled_from("pqr"))))


@given(PUTS, PUTS)
def test_an_index_gives_what_a_scan_would_whenever_it_was_made(before, after):
    cache = Cache()
    for key, values in before:
        cache.put(key, values)
    index = cache.index("letters", lambda values: values)
    for key, values in after:
        cache.put(key, values)

    stored = {key: values for key, values in dict(before + after).items() if values is not None}
    assert set(cache.list_keys()) == stored.keys()
    assert set(index.values()) == {value for values in stored.values() for value in values}
    for value in "pqr":
        assert set(index.lookup(value)) == {key for key in stored if value in stored[key]}


def test_an_index_does_not_keep_an_earlier_controller_alive():
    class Indexer:
        def values_of(self, values):
            return values

    cache, earlier = Cache(), Indexer()
    index, alive = cache.index("letters", earlier.values_of), weakref.ref(earlier)
    assert cache.index("letters", Indexer().values_of) is index
    del earlier
    cache.put(("", "x"), ["p"])
    assert (alive(), list(index.lookup("p"))) == (None, [("", "x")])

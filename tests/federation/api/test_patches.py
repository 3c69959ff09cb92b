import pytest

from federation.api.patches import json_patched
from federation.errors import Invalid, TooLarge
from federation.model.paths import merge_patched

TARGET = {"kind": "Thing", "metadata": {"name": "t"}, "spec": {"a": [1, 2], "b": "x" * 100}}


def test_a_merge_patch_merges_maps_replaces_lists_and_removes_nulls():
    patched = merge_patched(TARGET, {"spec": {"a": [3], "b": None, "c": {"d": 1, "e": None}}})
    assert patched["spec"] == {"a": [3], "c": {"d": 1}}
    assert "b" in TARGET["spec"]


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "test", "path": "/spec/a/0", "value": 9},
        {"op": "remove", "path": "/spec/missing"},
        {"op": "add", "path": "/spec/a/7", "value": 1},
        {"op": "copy", "path": "/spec/c"},
        {"op": "explode", "path": "/spec"},
        {"op": "add", "path": 7, "value": 1},
    ],
)
def test_a_failing_operation_is_named(operation):
    with pytest.raises(Invalid, match="operation 1 of the patch failed"):
        json_patched(TARGET, [{"op": "add", "path": "/spec/z", "value": 1}, operation])


def test_a_patch_cannot_double_a_value_without_end():
    doubling = [{"op": "copy", "from": "/spec", "path": f"/spec/c{n}"} for n in range(60)]
    with pytest.raises(TooLarge, match="at most 1 MiB"):
        json_patched(TARGET, doubling)

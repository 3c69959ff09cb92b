"""Applies a JSON patch (RFC 6902) for the hub's API, with limits on the work that it can cause."""

from typing import Any

import jsonpatch
import jsonpointer
import orjson

from federation.errors import BadRequest, Cause, Invalid, TooLarge, shortened
from federation.model.base import Document
from federation.model.limits import count_values
from federation.model.parsing import check_depth

_MAX_OPERATIONS = 1000
_MAX_COPIED_BYTES = 1024 * 1024
_MAX_COPIED_VALUES = 5000


def json_patched(target: Document, operations: Any) -> Any:
    if not isinstance(operations, list) or not all(isinstance(op, dict) for op in operations):
        raise BadRequest("a JSON patch must be a list of operations")
    if len(operations) > _MAX_OPERATIONS:
        raise TooLarge(f"a JSON patch may have at most {_MAX_OPERATIONS} operations")
    result, operations = orjson.loads(orjson.dumps([target, operations]))  # Copy both.
    copied_bytes = copied_values = 0
    for index, operation in enumerate(operations):
        try:
            if operation.get("op") in ("copy", "move"):
                source = jsonpointer.resolve_pointer(result, operation["from"])
                copied_bytes += len(orjson.dumps(source))
                copied_values += count_values(source)
            # Copying a value into itself doubles it, so a short patch could fill the memory.
            if copied_bytes > _MAX_COPIED_BYTES or copied_values > _MAX_COPIED_VALUES:
                limits = f"1 MiB and {_MAX_COPIED_VALUES:,} values"
                raise TooLarge(f"a JSON patch may copy or move at most {limits}")
            result = jsonpatch.apply_patch(result, [operation], in_place=True)
        except (
            jsonpatch.JsonPatchException,
            jsonpointer.JsonPointerException,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            problem = f"operation {index} of the patch failed: {shortened(str(error), 160)}"
            cause = Cause(shortened(str(operation.get("path", "")), 160), problem)
            raise Invalid(target["kind"], target["metadata"]["name"], [cause]) from error
    check_depth(result)
    return result

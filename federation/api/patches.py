"""JSON patch (RFC 6902), within bounds."""

import copy
from typing import Any

import jsonpatch
import jsonpointer
import orjson

from federation.errors import BadRequest, Cause, Invalid, TooLarge, shortened
from federation.model.base import Document
from federation.model.parsing import check_depth

_MAX_OPERATIONS = 1000
_MAX_COPIED_BYTES = 1024 * 1024


def json_patched(target: Document, operations: Any) -> Any:
    if not isinstance(operations, list) or not all(isinstance(op, dict) for op in operations):
        raise BadRequest("a JSON patch must be a list of operations")
    if len(operations) > _MAX_OPERATIONS:
        raise TooLarge(f"a JSON patch may have at most {_MAX_OPERATIONS} operations")
    result, copied = copy.deepcopy(target), 0
    for index, operation in enumerate(copy.deepcopy(operations)):
        try:
            if operation.get("op") in ("copy", "move"):
                source = jsonpointer.resolve_pointer(result, operation["from"])
                copied += len(orjson.dumps(source))
            # Copying a value into itself doubles it, so a short patch could fill the memory.
            if copied > _MAX_COPIED_BYTES:
                raise TooLarge("a JSON patch may copy or move at most 1 MiB")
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

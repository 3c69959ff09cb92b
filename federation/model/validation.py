"""Validates what a user wrote, and turns pydantic's errors into the causes of a `Status`."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from federation.errors import Cause, Invalid, quoted, shortened, suggestion
from federation.model.base import USER_INPUT, Document, FieldError, UnknownField
from federation.model.paths import FormattedPath, format_path, lookup
from federation.model.resource import R

MAX_CAUSES = 20
_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a map",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "an object",
    "string_type": "a string",
}
_FOUND = {
    bool: "a boolean",
    dict: "a map",
    float: "a decimal number",
    int: "a number",
    list: "a list",
    str: "a string",
    type(None): "empty",
}


def validated(model: type[R], document: Document) -> R:
    try:
        return model.from_document(document, context=USER_INPUT)
    except ValidationError as error:
        name = shortened(str(lookup(document, ("metadata", "name")) or ""), 80)
        causes = [_cause(detail) for detail in error.errors(include_url=False)[:MAX_CAUSES]]
        # Not chained: pydantic's own message quotes the input, which may hold a credential.
        raise Invalid(model.kind.name, name, causes) from None


def as_field_error(error: ValidationError) -> FieldError:
    """The first error of a nested model, in a form that the outer model's validator can raise."""
    cause = _cause(error.errors(include_url=False)[0])
    return FieldError(FormattedPath(cause.field), message=cause.message)


def _hint(error: Exception) -> str:
    """Finding a similar name is slow, so it is done only for the causes that are shown."""
    if not isinstance(error, UnknownField):
        return ""
    known = error.known
    return suggestion(str(error.path[-1]), known) or f"; the fields here are {', '.join(known)}"


def _cause(error: ErrorDetails) -> Cause:
    # pydantic adds steps of its own for a map's key and for the branch of a union.
    path = [step for step in error["loc"] if step not in ("[key]", "[string]", "[object]")]
    context = error.get("ctx", {})
    match error["type"]:
        case "value_error":
            if isinstance(context["error"], FieldError):
                path.extend(context["error"].path)
            return Cause(format_path(path), f"{context['error']}{_hint(context['error'])}")
        case "extra_forbidden":
            return Cause(format_path(path), "is not allowed here")
        case "missing":
            return Cause(format_path(path), "is required", "FieldValueRequired")
        case "literal_error":
            allowed = context["expected"].replace("'", '"')
            message = f"{quoted(error['input'])} is not supported; use {allowed}"
            return Cause(format_path(path), message, "FieldValueNotSupported")
        case mismatch if mismatch in _EXPECTED:
            found = type(error["input"])
            message = f"must be {_EXPECTED[mismatch]}, but is {_FOUND.get(found, 'not')}"
            if mismatch == "string_type" and found in (bool, int, float):
                message += "; put it in quotes"
            return Cause(format_path(path), message, "FieldValueTypeInvalid")
        case _:
            return Cause(format_path(path), error["msg"].replace("Input should", "must"))

"""The pydantic base class of everything that appears in an API object.

A model is read in one of two ways. What a user wrote is validated in the context `USER_INPUT`, and
an unknown field is an error. What the hub stored is read with `from_stored`, which keeps unknown
fields, since a later release may have written them.
"""

import hashlib
import operator
from collections.abc import Collection, Hashable, Iterable
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from federation.errors import quoted
from federation.model import unknown_fields

Document = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""

T = TypeVar("T")

OmitEmpty = Annotated[T, Field(exclude_if=operator.not_)]
"""A field that is left out of the JSON while it is empty, zero or false."""

USER_INPUT = "user input"
"""The validation context of a document that a person wrote, as opposed to one that we stored."""


class FieldError(ValueError):
    """Raised by a validator to blame a place below the value that it was given."""

    def __init__(self, *path: str | int, message: str) -> None:
        super().__init__(message)
        self.path = path


class UnknownField(FieldError):
    """Carries the known names, so that the slow search for a similar one can wait until needed."""

    def __init__(self, name: str, known: Collection[str]) -> None:
        super().__init__(name, message="unknown field")
        self.known = known


class Model(BaseModel):
    """Immutable, strictly typed, camelCase in JSON, and closed to unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        extra="forbid",
        frozen=True,
        serialize_by_alias=True,
        strict=True,
        validate_by_name=True,
    )

    schema_name: ClassVar[str]
    """The name that OpenAPI shows, if not that of the class. Generated clients depend on it."""

    @model_validator(mode="before")
    @classmethod
    def _tidy_user_input(cls, data: Any, info: ValidationInfo) -> Any:
        if info.context != USER_INPUT or not isinstance(data, dict):
            return data
        known = _json_names(cls)
        for key in data:
            if key not in known:
                raise UnknownField(key, known)
        # In Kubernetes a null field is an absent one.
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def from_stored(cls, document: Any) -> Self:
        """Read what a hub stored or sent. Fields from a later release are kept, not refused."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            if not any(problem["type"] == "extra_forbidden" for problem in error.errors()):
                raise
        model = cls.model_validate(document, extra="allow")
        unknown_fields.mark(model)
        return model

    def document(self) -> Document:
        document = self.model_dump(mode="json", exclude_none=True)
        for path, value in unknown_fields.found_in(self):
            unknown_fields.put(document, path, value)
        return document

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)

    def under(self, layer: "Model | None") -> Self:
        """A copy in which each field that `layer` sets overrides this model's."""
        return self.but(**{field: value for field, value in layer or () if value is not None})


@cache
def _json_names(model: type[Model]) -> Collection[str]:
    return dict.fromkeys(field.alias or name for name, field in model.model_fields.items())


def digest(content: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    encoded = orjson.dumps(content, option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()


def require_unique(keys: Iterable[Hashable], *path: str) -> None:
    """Refuse the first list item whose key was seen before."""
    seen: set[Hashable] = set()
    for index, key in enumerate(keys):
        if key in seen:
            raise FieldError(*path, index, message=f"{quoted(key)} is listed twice")
        seen.add(key)

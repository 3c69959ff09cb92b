"""Generates the API and command reference pages from the code. `make docs` runs this."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App

from federation.api.openapi import openapi_document
from federation.model.base import Document
from tenantry.cli import app
from tenantry.server.hub import KINDS

_MADE_BY_COMMANDS = ("AccessToken", "PolicyPreview", "Restoration", "Verification", "WorkloadMove")
"""Kinds that the API reference leaves out, since commands create them and people do not."""
_NOTICE = "`make docs` makes this page from the code."


def pages() -> dict[str, str]:
    generated = {"reference-api.md": _api_page(), "reference-cli.md": _cli_page()}
    return {name: "\n".join(lines).rstrip() + "\n" for name, lines in generated.items()}


def commands(group: App = app, prefix: str = "tenantry") -> Iterator[tuple[str, App]]:
    if group.default_command:
        yield prefix, group
    for name in group:
        if not name.startswith("-"):
            yield from commands(group[name], f"{prefix} {name}")


def description(command: App) -> str:
    return str(inspect.getdoc(command.default_command)).partition("Parameters")[0].strip()


def _cli_page() -> Iterator[str]:
    yield f"# Command reference\n\n{_NOTICE} See [the CLI](cli.md) for what all commands share.\n"
    for title, command in sorted(commands(), key=lambda entry: entry[0]):
        yield f"## {title}\n\n{description(command)}\n"
        rows = []
        for argument in command.assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        ):
            if argument.show and not argument.children:
                default = argument.field_info.default
                has_default = isinstance(default, str | int | Path) and default is not False
                shown_default = f"`{default}`" if has_default else ""
                shown_default = "required" if argument.required else shown_default
                choices = ", ".join(argument.get_choices() or ())
                meaning = f"{argument.parameter.help or ''} {choices and f'One of {choices}.'}"
                rows.append(_row(f"`{', '.join(argument.names)}`", shown_default, meaning))
        yield from ["| Argument | Default | Meaning |\n|---|---|---|", *rows, ""] if rows else ()


def _api_page() -> Iterator[str]:
    """The kinds that people write, and then the types that they are made of."""
    writable = (model for model in KINDS if not model.kind.read_only)
    ours = (model for model in writable if model.kind.group == "tenantry.io")
    models = [model for model in ours if model.kind.name not in _MADE_BY_COMMANDS]
    schemas = openapi_document(models)["components"]["schemas"]
    kinds = {model.__name__: model.kind for model in models}
    yield f"# API reference\n\n{_NOTICE} `kubectl explain` has the other kinds too.\n"
    yield ", ".join(f"[{name}](#{name.lower()})" for name in sorted(kinds)) + "\n"
    for name in sorted(schemas, key=lambda name: (name not in kinds, _title(name))):
        schema = schemas[name]
        yield f"## {_title(name)}\n\n{schema.get('description', '')}".rstrip() + "\n"
        if kind := kinds.get(name):
            yield f"`{kind.path('NAME', 'TENANT' if kind.namespaced else '')}`\n"
        yield "| Field | Type | Default | Meaning |\n|---|---|---|---|"
        for field, value in schema["properties"].items():
            if not (kind and field in ("apiVersion", "kind")):
                shown_default = f"`{value['default']}`" if value.get("default") else ""
                shown_default = "required" if field in schema.get("required", ()) else shown_default
                yield _row(
                    f"`{field}`", _type_text(value), shown_default, value.get("description", "")
                )
        yield ""


def _type_text(schema: Document) -> str:
    if reference := schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref"):
        title = _title(reference.rpartition("/")[2])
        return f"[{title}](#{title.lower().replace(' ', '-')})"
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return " or ".join(map(_type_text, choices))
    if "items" in schema:
        return f"list of {_type_text(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map of {_type_text(values)}"
    return str(schema.get("type") or f"string, or {', '.join(schema.get('properties', ()))}")


def _title(name: str) -> str:
    """A schema's heading. Pydantic names clashing types `a__b__Name`, shown as `Name in a`."""
    package, *rest = name.split("__")
    return f"{rest[-1]} in {package}" if rest else name


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    for file, text in pages().items():
        Path("docs", file).write_text(text, encoding="utf-8")

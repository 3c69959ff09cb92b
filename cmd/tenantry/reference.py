"""The two reference pages, made from the code. Run as a program, this writes them into docs/."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App

from federation.api.openapi import openapi_document
from federation.model.base import Document
from tenantry.cli import app
from tenantry.server.hub import KINDS

_BY_COMMANDS = ("AccessToken", "PolicyPreview", "Restoration", "Verification", "WorkloadMove")
_NOTICE = "`make docs` makes this page from the code."


def pages() -> dict[str, str]:
    made = {"reference-api.md": _api(), "reference-cli.md": _cli()}
    return {name: "\n".join(lines).rstrip() + "\n" for name, lines in made.items()}


def commands(group: App = app, prefix: str = "tenantry") -> Iterator[tuple[str, App]]:
    if group.default_command:
        yield prefix, group
    for name in group:
        if not name.startswith("-"):
            yield from commands(group[name], f"{prefix} {name}")


def description(command: App) -> str:
    return str(inspect.getdoc(command.default_command)).partition("Parameters")[0].strip()


def _cli() -> Iterator[str]:
    yield f"# Command reference\n\n{_NOTICE} See [the CLI](cli.md) for what all commands share.\n"
    for title, command in sorted(commands(), key=lambda each: each[0]):
        yield f"## {title}\n\n{description(command)}\n"
        rows = []
        for argument in command.assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        ):
            if argument.show and not argument.children:
                default = argument.field_info.default
                has_one = isinstance(default, str | int | Path) and default is not False
                usual = "required" if argument.required else f"`{default}`" if has_one else ""
                choices = ", ".join(argument.get_choices() or ())
                meaning = f"{argument.parameter.help or ''} {choices and f'One of {choices}.'}"
                rows.append(_row(f"`{', '.join(argument.names)}`", usual, meaning))
        yield from ["| Argument | Default | Meaning |\n|---|---|---|", *rows, ""] if rows else ()


def _api() -> Iterator[str]:
    """The kinds that people write, and then the types that they are made of."""
    written = [it for it in KINDS if it.kind.group == "tenantry.io" and not it.kind.read_only]
    written = [it for it in written if it.kind.name not in _BY_COMMANDS]
    schemas = openapi_document(written)["components"]["schemas"]
    kinds = {each.__name__: each.kind for each in written}
    yield f"# API reference\n\n{_NOTICE} `kubectl explain` has the other kinds too.\n"
    yield ", ".join(f"[{name}](#{name.lower()})" for name in sorted(kinds)) + "\n"
    for name in sorted(schemas, key=lambda each: (each not in kinds, _title(each))):
        schema = schemas[name]
        yield f"## {_title(name)}\n\n{schema.get('description', '')}".rstrip() + "\n"
        if kind := kinds.get(name):
            yield f"`{kind.path('NAME', 'TENANT' if kind.namespaced else '')}`\n"
        yield "| Field | Type | Default | Meaning |\n|---|---|---|---|"
        for field, it in schema["properties"].items():
            if not (kind and field in ("apiVersion", "kind")):
                usual = f"`{it['default']}`" if it.get("default") else ""
                usual = "required" if field in schema.get("required", ()) else usual
                yield _row(f"`{field}`", _type(it), usual, it.get("description", ""))
        yield ""


def _type(schema: Document) -> str:
    if reference := schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref"):
        title = _title(reference.rpartition("/")[2])
        return f"[{title}](#{title.lower().replace(' ', '-')})"
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return " or ".join(map(_type, choices))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map of {_type(values)}"
    return str(schema.get("type") or f"string, or {', '.join(schema.get('properties', ()))}")


def _title(name: str) -> str:
    """Types of one name come with their modules, of which the package tells them apart."""
    package, *rest = name.split("__")
    return f"{rest[-1]} in {package}" if rest else name


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(each.split()).replace("|", "\\|") for each in cells) + " |"


if __name__ == "__main__":
    for file, text in pages().items():
        Path("docs", file).write_text(text, encoding="utf-8")

"""Breaking long CEL into indented lines."""

import re

from admission.cel.logic import outermost, outline

_WIDTH = 88
_STEP = "  "


def laid_out(expression: str, indent: str = "") -> str:
    if len(indent + expression) <= _WIDTH or "\n" in expression:
        return expression
    found = outermost(expression)
    for operator in ("?", "||", "&&"):
        if cuts := [each.start() for each in found if each[1] == operator]:
            if operator == "?":
                cuts = [it.start() for it in re.finditer(" : ", outline(expression))] or cuts
            parts = [expression[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            rest = (part[1:].split(" ", 1) for part in parts[1:])
            lines = [
                laid_out(parts[0], indent),
                *(f"{it} {laid_out(more, indent)}" for it, more in rest),
            ]
            return f"\n{indent}".join(lines)
    # What is left to open is a macro's body, or a pair of parentheses.
    last = re.search(r"(^!?|\.(all|exists))\((_+)\)$", outline(expression))
    if last is None:
        return expression
    start, inner = last.start(3), expression[last.start(3) : -1]
    name, _, body = inner.partition(" ") if last[2] else ("", "", inner)
    return f"{expression[:start]}{name}\n{indent}{_STEP}{laid_out(body, indent + _STEP)}\n{indent})"

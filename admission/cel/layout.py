"""Breaks long generated CEL into indented lines, so that an imported policy can be reviewed.

`tenantry policy import` uses it on the CEL that it makes from Kyverno rules. A line is broken at
its loosest top-level operator, and else inside a final macro or parentheses.
"""

import re

from admission.cel.logic import masked, top_level_operators

_WIDTH = 88
_STEP = "  "


def wrapped(expression: str, indent: str = "") -> str:
    """The expression with line breaks. It is unchanged if it fits, or cannot be broken."""
    if len(indent + expression) <= _WIDTH or "\n" in expression:
        return expression
    found = top_level_operators(expression)
    for operator in ("?", "||", "&&"):
        if cuts := [match.start() for match in found if match[1] == operator]:
            if operator == "?":
                cuts = [colon.start() for colon in re.finditer(" : ", masked(expression))] or cuts
            parts = [expression[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            rest = (part[1:].split(" ", 1) for part in parts[1:])
            lines = [wrapped(parts[0], indent)]
            lines += [f"{keyword} {wrapped(more, indent)}" for keyword, more in rest]
            return f"\n{indent}".join(lines)
    # No operator to break at. Indent a final macro's body, or what is in enclosing parentheses.
    # `masked` replaces strings, and all that is in brackets, with underscores.
    last = re.search(r"(^!?|\.(all|exists))\((_+)\)$", masked(expression))
    if last is None:
        return expression
    start, inner = last.start(3), expression[last.start(3) : -1]
    name, _, body = inner.partition(" ") if last[2] else ("", "", inner)
    return f"{expression[:start]}{name}\n{indent}{_STEP}{wrapped(body, indent + _STEP)}\n{indent})"

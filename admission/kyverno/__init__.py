"""Translates Kyverno's validate rules to CEL, or says why that cannot be done. No I/O.

Start with rules.py. It uses selection.py for match and exclude, and checks.py for the body, which
is a pattern (patterns.py) or conditions (conditions.py). Those work on symbolic values (values.py,
lists.py), which expressions.py makes from `{{ }}` variables.
"""

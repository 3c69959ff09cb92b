"""Kyverno's validate rules, ported to CEL or refused with the reason. No I/O, but for suites."""

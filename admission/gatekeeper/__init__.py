"""Gatekeeper's dialect: its parameters, its matching, and its test suites."""

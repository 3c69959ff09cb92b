"""Rego, checked and run by a real OPA."""

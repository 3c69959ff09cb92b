"""Helpers that build the CEL text of admission policies."""

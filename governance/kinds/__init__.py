"""The kinds of runtime governance."""

"""The kinds that every hub serves, whatever its features."""

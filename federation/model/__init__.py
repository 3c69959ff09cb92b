"""The object model: the value types and conventions that every kind is made of. No I/O."""

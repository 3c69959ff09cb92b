"""Sealing audit records into a keyed hash chain, bounding it, and checking it."""

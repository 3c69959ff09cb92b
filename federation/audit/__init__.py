"""The hub's audit log: it seals records into a keyed hash chain, trims it, and verifies it."""

"""The wiring of the long-running processes."""

"""The `tenantry` command, and the wiring of the processes that it starts."""

"""The `tenantry` command.

commands/ declares the flags, client/ does the work of the short-lived commands, and server/ wires
up the long-running processes.
"""

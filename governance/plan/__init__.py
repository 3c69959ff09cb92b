"""Pure decisions about pod isolation. Nothing in this package does I/O."""

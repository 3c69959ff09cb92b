"""Pure decisions about admission policies. Nothing in this package does I/O."""

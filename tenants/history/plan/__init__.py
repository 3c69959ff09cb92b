"""Pure decisions about usage history. Nothing in this package does I/O."""

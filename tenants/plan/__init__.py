"""Pure decisions about tenants. Nothing in this package does I/O."""

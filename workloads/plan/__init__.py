"""Pure decisions about Workloads. Nothing in this package does I/O."""

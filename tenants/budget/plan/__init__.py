"""Pure decisions about tenant budgets. Nothing in this package does I/O."""

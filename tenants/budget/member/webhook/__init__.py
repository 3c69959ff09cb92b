"""The webhook by which directly created objects ask for quota."""

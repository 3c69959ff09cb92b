"""The Tenant that a user writes, the plan that the hub makes of it, and what members report."""

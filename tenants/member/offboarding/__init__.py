"""Taking namespaces in a member from a tenant, and giving them back or to another tenant."""

"""Taking namespaces from a team, and giving them back or to another."""

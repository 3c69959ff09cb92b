"""Authentication and authorization for the hub's API."""
